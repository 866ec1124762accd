"""What the command lets through to a terminal."""

import contextlib
import os
import random
import re
import subprocess
import tty

import pytest
from support import COMMAND, PATIENCE

HARMLESS = (
    b"\x1b[1;31mred\x1b[38:2:1:2:3m\x1b[0m \x1b[2J\x1b[3;4H\x1b[2K\x1b[5A\x1b7\x1b8\x1b(0q\x1b(B\r\t\b"
    b"\x1b[?1049h\x1b[?25l\x1b[?25h\x1b[?1049l" + "é€😀Û\n".encode()
)
DROPPED = [
    b"\x1b]0;title\x07",
    b"\x1b]52;c;aGk=\x1b\\",
    b"\x1b]8;;file:///x\x1b\\",
    b"\x1bP$qm\x1b\\",
    b"\x1b_Ga=q\x1b\\",
    b"\x1bkname\x1b\\",
    "\x9d0;title\x9c".encode(),
    "\x9b6n".encode(),
    b"\x1b[6n",
    b"\x1b[6\0n",
    b"\x1b[c",
    b"\x1b[>c",
    b"\x1b[>q",
    b"\x1b[?u",
    b"\x1b[?4m",
    b"\x1b[?1;1S",
    b"\x1b[21t",
    b"\x1b[?2026$p",
    b"\x1b[?1004h",
    b"\x1b[?1000h",
    b"\x1b[3J",
    b"\x1b[5i",
    b"\x1bZ",
    b"\x1bc",
    b"\x1b%@",
    b"\x05",
]
ECHO = "import os, sys, time\nfor piece in {!r}: os.write({}, piece); time.sleep({})"


def shown_by(*arguments, typed=b""):
    controller, terminal = os.openpty()
    tty.setraw(terminal)
    with subprocess.Popen(
        [COMMAND, *arguments], stdin=subprocess.PIPE, stdout=terminal, stderr=terminal
    ) as process:
        os.close(terminal)
        process.stdin.write(typed)
        process.stdin.close()
        shown = b""
        with contextlib.suppress(OSError):
            while piece := os.read(controller, 65536):
                shown += piece
        process.wait(PATIENCE)
    os.close(controller)
    return shown


@pytest.mark.parametrize("stream", [1, 2])
@pytest.mark.parametrize("byte_by_byte", [False, True])
def test_only_colour_and_drawing_pass(stream, byte_by_byte):
    data = HARMLESS + b".".join(DROPPED)
    source = ECHO.format([bytes([byte]) for byte in data] if byte_by_byte else [data], stream, 0.001)
    assert shown_by("run", "-c", source) == HARMLESS + b"." * (len(DROPPED) - 1)
    piped = subprocess.run(
        [COMMAND, "run", "-c", source], stdin=subprocess.DEVNULL, capture_output=True, check=True
    )
    assert piped.stdout + piped.stderr == data


def test_random_bytes_make_no_other_sequence():
    chance = random.Random(1)
    pieces = [
        *(bytes([byte]) for byte in b"\x1b\x1b\x1b[[]P\\?>;06ncmthq$ \n\x07\x18\x9b\xc2\xe2\x80"),
        b"\xc2\x9b",
        b"\x1b[",
    ]
    shown = shown_by("exec", "--", "cat", typed=b"".join(chance.choices(pieces, k=40_000))).decode()
    rest = re.sub(r"\x1b(\[[\d;]*[mP]|\[\?6[hl]|\[[06] q|>)", "", shown)
    assert (len(rest) > 5000, re.findall(r"[\x00-\x06\x10-\x1f\x7f-\x9f].{,9}", rest)) == (True, [])


def test_the_terminal_is_left_readable_and_a_stray_introducer_costs_one_line():
    shown = shown_by("exec", "--", "printf", r"\033]lost\nkept\033[?1049h\033[?25l\033[8m\033(0\033]0;")
    assert shown == b"\nkept\x1b[?1049h\x1b[?25l\x1b[8m\x1b(0" + b"\x1b[?1049l\x1b(B\x1b[?25h\x1b[m"


def test_a_shell_is_filtered_too():
    assert shown_by("shell", typed=rb"printf '\033]0;title\007\033[6nout'") == b"out"
