"""Rich output: an object's forms by MIME type, and IPython's functions that show them."""

import binascii
import json
import marshal
import os
import sys
import time

from . import kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import Any

Frame = tuple[str, bytes]

FORMS = {
    "html": "text/html",
    "markdown": "text/markdown",
    "latex": "text/latex",
    "svg": "image/svg+xml",
    "png": "image/png",
    "jpeg": "image/jpeg",
    "pdf": "application/pdf",
    "json": "application/json",
    "javascript": "application/javascript",
}
BINARY = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
NOT_IN_PNG = ("CMYK", "F", "HSV", "YCbCr")

# Hashes of the texts of the running step's rich displays, by the step's number.
rich_texts: "dict[int, set[int]]" = {}


def is_a(thing: object, module: str, name: str) -> bool:
    return isinstance(thing, getattr(sys.modules.get(module), name, ()))


def has_method(thing: object, name: str) -> bool:
    """Asks the class, since the object itself may claim every attribute."""
    return not isinstance(thing, type) and hasattr(type(thing), name) and callable(getattr(thing, name, None))


def ask(thing: object, form: str, **keywords: None) -> "Any":
    if not has_method(thing, name := f"_repr_{form}_"):
        return None
    try:
        answer = getattr(thing, name)(**keywords)
    except NotImplementedError:
        return None
    except Exception as error:
        if keywords and isinstance(error, TypeError):
            return ask(thing, form)
        print(f"{type(thing).__name__}.{name} failed: {error!r}", file=sys.stderr)
        return None
    return answer[0] if isinstance(answer, tuple) and answer else answer


def forms_of(thing: "Any") -> "dict[str, Any]":
    """Empty if the object has shown itself."""
    if has_method(thing, "_ipython_display_"):
        thing._ipython_display_()
        return {}
    if is_a(thing, "matplotlib.figure", "Figure"):
        return dict(kernel.importer.load("figures").forms_of(thing))
    bundle = ask(thing, "mimebundle", include=None, exclude=None)
    forms = dict(bundle) if isinstance(bundle, dict) else {}
    if "text/plain" not in forms:
        forms["text/plain"] = repr(thing)
    if is_a(thing, "PIL.Image", "Image") and thing.mode in NOT_IN_PNG:
        thing = thing.convert("RGB")
    for form, mime_type in FORMS.items():
        if mime_type not in forms:
            forms[mime_type] = ask(thing, form)
    return {mime_type: content for mime_type, content in forms.items() if content is not None}


def encoded(mime_type: str, content: object) -> bytes:
    if isinstance(content, bytes):
        return content
    if not isinstance(content, str):
        return json.dumps(content, default=str).encode()
    if mime_type in BINARY:
        try:
            return binascii.a2b_base64(content)
        except ValueError:
            return b""
    return content.encode(errors="backslashreplace")


def send(*frames: Frame) -> None:
    if not kernel.is_a_fork():
        send_those_of_forks()
        kernel.send(*frames)
        return
    # A worker may outlive the step whose side stream it has, and two of them would garble it.
    os.makedirs(kernel.displays_of_forks, exist_ok=True)
    path = f"{kernel.displays_of_forks}/{time.monotonic_ns():020}-{os.getpid()}"
    with open(f"{path}.part", "wb") as file:
        marshal.dump(frames, file)
    os.rename(f"{path}.part", path)


def send_those_of_forks() -> None:
    if kernel.is_a_fork() or not kernel.has_forked or not os.path.isdir(kernel.displays_of_forks):
        return
    for name in sorted(os.listdir(kernel.displays_of_forks)):
        if not name.endswith(".part"):
            with open(path := f"{kernel.displays_of_forks}/{name}", "rb") as file:
                os.unlink(path)
                kernel.send(*marshal.load(file))


def plain_text(forms: "dict[str, Any]") -> bytes:
    return encoded("text/plain", forms.get("text/plain", ""))


def is_rich(forms: "dict[str, Any]") -> bool:
    return bool(forms.keys() - {"text/plain"})


def publish(forms: "dict[str, Any]", display_id: object = None, is_update: bool = False) -> None:
    if is_rich(forms):
        if kernel.steps not in rich_texts:
            rich_texts.clear()
        rich_texts.setdefault(kernel.steps, set()).add(hash(plain_text(forms)))
    if forms:
        frames = (("form", name.encode() + b"\0" + encoded(name, each)) for name, each in forms.items())
        send(("update" if is_update else "display", str(display_id or "").encode()), *frames)


def show_value(value: object) -> None:
    forms = forms_of(value)
    if not forms:
        return
    kernel.send(("value", text := plain_text(forms)))
    # Result.for_model finds the value's display by its text, and must not take an earlier one for it.
    if is_rich(forms) or hash(text) in rich_texts.get(kernel.steps, ()):
        publish(forms)


# The rest is IPython's interface. What only a browser would use is accepted, and left out.


class DisplayHandle:
    def __init__(self, display_id: object = None) -> None:
        self.display_id = display_id or os.urandom(16).hex()

    def __repr__(self) -> str:
        return f"<DisplayHandle display_id={self.display_id}>"

    def display(self, thing: object, **options: "Any") -> None:
        display(thing, display_id=self.display_id, **options)

    def update(self, thing: object, **options: "Any") -> None:
        update_display(thing, display_id=self.display_id, **options)


def display(
    *things: "Any",
    include: "Collection[str] | None" = None,
    exclude: "Collection[str] | None" = None,
    display_id: object = None,
    raw: bool = False,
    clear: bool = False,
    update: bool = False,
    **_for_a_browser: object,
) -> DisplayHandle | None:
    handle = DisplayHandle(None if display_id is True else display_id) if display_id else None
    if clear:
        clear_output()
    for thing in things:
        forms = {
            name: content
            for name, content in (thing if raw else forms_of(thing)).items()
            if (not include or name in include) and name not in (exclude or ())
        }
        publish(forms, handle and handle.display_id, update)
    return handle


def update_display(thing: object, *, display_id: object, **options: "Any") -> None:
    display(thing, display_id=display_id, update=True, **options)


def publish_display_data(data: "dict[str, Any]", *_metadata: object, **_options: object) -> None:
    publish(data)


def clear_output(wait: bool = False) -> None:
    """Drops the step's displays so far. What was printed has already gone to the caller."""
    send(("clear", b""))
