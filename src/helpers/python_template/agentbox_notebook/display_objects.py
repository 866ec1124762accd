"""The classes of IPython.display, for where IPython is not installed."""

import base64
import functools
import html
import io
import json
import os
import wave
from typing import Any

from . import displays

IMAGE_TYPES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8": "image/jpeg",
    b"GIF8": "image/gif",
    b"RIFF": "image/webp",
}


class DisplayObject:
    """Its content is given as it is, as the name of a file, or as a URL, which is only linked to."""

    mime_type = ""
    is_binary = False

    def __init__(self, data: Any = None, url: Any = None, filename: Any = None, **_layout: object) -> None:
        if isinstance(data, str) and data.startswith(("http://", "https://")):
            data, url = None, data
        elif isinstance(data, os.PathLike) or (isinstance(data, str) and self.names_a_file(data)):
            filename = data
        if filename is not None:
            with open(filename, "rb") as file:
                data = file.read() if self.is_binary else file.read().decode()
        self.data, self.url, self.filename = data, url, filename

    def names_a_file(self, text: str) -> bool:
        return os.path.isfile(text)

    def forms(self) -> dict[str, object]:
        return {self.mime_type: self.data} if self.mime_type else {}

    def _repr_mimebundle_(self, **_wanted: object) -> dict[str, object]:
        return self.forms()

    def __repr__(self) -> str:
        return f"<{type(self).__module__}.{type(self).__name__} object>"


class Pretty(DisplayObject):
    mime_type = "text/plain"


class HTML(DisplayObject):
    mime_type = "text/html"


class Markdown(DisplayObject):
    mime_type = "text/markdown"


class Latex(DisplayObject):
    mime_type = "text/latex"


class Math(DisplayObject):
    def forms(self) -> dict[str, object]:
        return {"text/latex": f"$\\displaystyle {self.data.strip('$')}$"}


class SVG(DisplayObject):
    mime_type = "image/svg+xml"


class Javascript(DisplayObject):
    mime_type = "application/javascript"


class JSON(DisplayObject):
    def forms(self) -> dict[str, object]:
        return {"application/json": json.loads(self.data) if isinstance(self.data, str) else self.data}


class Code(DisplayObject):
    def __repr__(self) -> str:
        return str(self.data)

    def forms(self) -> dict[str, object]:
        return {"text/html": f"<pre>{html.escape(self.data)}</pre>"}


class Image(DisplayObject):
    is_binary = True

    def names_a_file(self, text: str) -> bool:
        return "." in text  # Otherwise it is base64.

    def forms(self) -> dict[str, object]:
        if self.data is None:
            return {"text/html": f'<img src="{html.escape(self.url)}"/>'}
        data = base64.b64decode(self.data) if isinstance(self.data, str) else bytes(self.data)
        kinds = (kind for start, kind in IMAGE_TYPES.items() if data.startswith(start))
        return {next(kinds, "image/png"): data}


class Video(DisplayObject):
    is_binary = True
    tag = "video"

    def names_a_file(self, text: str) -> bool:
        return True

    def forms(self) -> dict[str, object]:
        source = self.url or f"data:;base64,{base64.b64encode(self.data).decode()}"
        return {"text/html": f'<{self.tag} controls src="{html.escape(source)}"></{self.tag}>'}


class Audio(Video):
    tag = "audio"

    def __init__(self, data: Any = None, filename: Any = None, url: Any = None, **options: Any) -> None:
        if not isinstance(data, str | bytes | os.PathLike | None):
            if not options.get("rate"):
                raise ValueError(
                    "rate must be specified when data is a numpy array or list of audio samples."
                )
            data = wave_of(data, options["rate"])
        super().__init__(data, url, filename)


def wave_of(samples: Any, rate: int) -> bytes:
    import numpy

    channels = numpy.atleast_2d(numpy.array(samples, float))
    channels *= 32767 / (abs(channels).max() or 1)
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((len(channels), 2, int(rate), 0, "NONE", ""))
        sound.writeframes(channels.T.astype("<i2").tobytes())
    return file.getvalue()


class IFrame(DisplayObject):
    def __init__(self, src: object, width: object, height: object, **_parameters: object) -> None:
        self.src, self.width, self.height = src, width, height

    def forms(self) -> dict[str, object]:
        names = " ".join(f'{name}="{html.escape(str(value))}"' for name, value in vars(self).items())
        return {"text/html": f"<iframe {names}></iframe>"}


class FileLink(DisplayObject):
    def __init__(self, path: Any, **_layout: object) -> None:
        self.path = os.fspath(path)

    def __repr__(self) -> str:
        return str(os.path.abspath(self.path))

    def forms(self) -> dict[str, object]:
        return {"text/html": '<a href="{0}">{0}</a>'.format(html.escape(self.path))}


def display_as(mime_type: str, *things: object, raw: bool = False, **_metadata: object) -> None:
    for thing in things:
        displays.display({mime_type: thing} if raw else thing, raw=raw, include=[mime_type])


CLASSES: list[type] = [DisplayObject, Audio, *DisplayObject.__subclasses__()]
FUNCTIONS = {
    f"display_{form}": functools.partial(display_as, mime_type)
    for form, mime_type in {**displays.FORMS, "pretty": "text/plain"}.items()
}
