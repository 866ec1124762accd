"""Makes libraries act as they do in a notebook. imports.py says which module each function gets."""

import os

from . import kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Result.for_model cuts a table that is too long, so a library need not guess at the room.
MOST_COLUMNS = 200
PLOTLY_PICTURES = ("png", "jpg", "jpeg", "svg", "pdf")


def adjust_multiprocessing(context: "Any") -> None:
    """From 3.14 a pool's workers are new interpreters, which could not find a step's functions."""
    context._default_context._default_context = context._concrete_contexts["fork"]


def adjust_loky(context: "Any") -> None:
    """It would ask lscpu, which needs the /sys that a cell lacks, and then print a long warning."""
    context.physical_cores_cache = os.cpu_count()


def adjust_pandas(pandas: "Any") -> None:
    pandas.set_option("display.max_columns", MOST_COLUMNS)


def adjust_polars(polars: "Any") -> None:
    polars.Config.set_tbl_cols(MOST_COLUMNS)
    polars.Config.set_tbl_width_chars(MOST_COLUMNS * 30)


def adjust_pillow(module: "Any") -> None:
    def show(image: object, title: object = None) -> None:
        kernel.importer.load("displays").display(image)

    module.Image.show = show


def describe_plotly(figure: "dict[str, Any]") -> str:
    kinds = [trace.get("type", "scatter") for trace in figure.get("data", ())]
    traces = ", ".join(f"{kinds.count(kind)} {kind}" for kind in dict.fromkeys(kinds))
    title = figure.get("layout", {}).get("title")
    title = title.get("text") if isinstance(title, dict) else title
    return f"<plotly figure{f' {title!r}' if title else ''} with traces: {traces or 'none'}>"


def adjust_plotly(module: "Any") -> None:
    """A renderer that needs a browser, or a certain kind of notebook, gives way to plotly's own MIME type."""

    def show(fig: object, renderer: str | None = None, validate: bool = True, **options: object) -> None:
        figure = module.validate_coerce_fig_to_dict(fig, validate)
        asked = (renderer or module.renderers.default or "").split("+")
        names = [name for name in asked if name in PLOTLY_PICTURES] or ["plotly_mimetype"]
        forms = {"text/plain": describe_plotly(figure)}
        for name in names:
            chosen = module.copy(module.renderers[name])
            vars(chosen).update({key: value for key, value in options.items() if hasattr(chosen, key)})
            forms.update(chosen.to_mimebundle(figure))
        kernel.importer.load("displays").publish(forms)

    if module.renderers.default in ("", "browser"):
        module.renderers.default = "plotly_mimetype"
    module.show = show
