"""What a session's interpreter shows, and how a result looks in a notebook."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

# With no allow-scripts, nothing in such a frame runs. The policy keeps it from loading anything.
_FRAME = '<iframe sandbox="" style="width:100%;height:20em;border:0" srcdoc="{}"></iframe>'
_POLICY = (
    '<meta http-equiv="Content-Security-Policy" '
    """content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">"""
)
_IMAGES = ("image/png", "image/jpeg", "image/svg+xml")


class Display(Mapping[str, bytes]):
    """One rich output, such as a plot: its bytes for each MIME type. The code chose both."""

    def __init__(self, forms: Mapping[str, bytes]) -> None:
        self._forms = dict(forms)

    @property
    def text(self) -> str | None:
        return self._decoded("text/plain")

    @property
    def html(self) -> str | None:
        return self._decoded("text/html")

    @property
    def png(self) -> bytes | None:
        return self.get("image/png")

    def __getitem__(self, mime_type: str) -> bytes:
        return self._forms[mime_type]

    def __iter__(self) -> Iterator[str]:
        return iter(self._forms)

    def __len__(self) -> int:
        return len(self._forms)

    def __repr__(self) -> str:
        return f"<Display of {list(self)!r}>"

    def _repr_html_(self) -> str:
        import base64
        import html

        for kind in _IMAGES:
            if kind in self:
                return f'<img alt="" src="data:{kind};base64,{base64.b64encode(self[kind]).decode()}">'
        if self.html is not None:
            return _FRAME.format(html.escape(_POLICY + self.html))
        return as_html(self.text or "")

    def _decoded(self, mime_type: str) -> str | None:
        return self[mime_type].decode(errors="replace") if mime_type in self else None


def as_html(text: str) -> str:
    import html

    # A notebook typesets what is between dollar signs, unless it is told not to.
    return f'<pre class="tex2jax_ignore mathjax_ignore">{html.escape(text)}</pre>' if text else ""
