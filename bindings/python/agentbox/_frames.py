"""Named frames: the line "KIND SIZE", and then SIZE bytes. named_frame.hpp is the same codec in C++.

A session's interpreter runs this source too, in front of its own. So it imports nothing.
"""

LONGEST_HEADING = 40


def encode_frame(kind: str, content: bytes) -> bytes:
    return b"%s %d\n%s" % (kind.encode(), len(content), content)


def parse_heading(line: bytes) -> "tuple[str, int]":
    """Returns a frame's kind and size. Raises ValueError if the line has none."""
    kind, _, size = line.rstrip(b"\n").partition(b" ")
    if not size.isdigit():
        raise ValueError("a frame has no size")
    return kind.decode(errors="replace"), int(size)
