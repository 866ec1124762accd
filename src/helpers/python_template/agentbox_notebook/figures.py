"""matplotlib, as in Jupyter: open figures are shown at show() and at the end of a step, and then closed.

They stay open if the code has chosen a backend, as with use("Agg"), or has called ioff(). Then a figure is
shown again only once it has changed.
"""

import contextlib
import io
import os
import sys
import weakref

from . import displays, kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

INLINE = "module://matplotlib.backends.backend_agg"  # Agg, by a name that no code chooses.
INLINE_NAMES = (INLINE, "inline", "module://matplotlib_inline.backend_inline")
SAVED_BLANK = (
    "savefig saved a blank picture, since show() and the end of a step close every figure. "
    "Call it before show(), in the step that draws, or use fig.savefig."
)


class LastShown:
    """Takes the place of a figure's stale_callback, to learn when it changes."""

    def __init__(self, figure: "Any") -> None:
        self.callback, figure.stale_callback = figure.stale_callback, self
        self.image_hash = 0
        self.step = 0
        self.may_have_changed = False

    def __call__(self, figure: object, is_stale: bool) -> None:
        self.may_have_changed = True
        if self.callback:
            self.callback(figure, is_stale)


class State:
    closes_after_step = True
    has_closed_a_figure = False
    must_report_blank = False


saved_blank: "weakref.WeakSet[Any]" = weakref.WeakSet()


def last_shown(figure: "Any") -> LastShown | None:
    return figure.stale_callback if isinstance(figure.stale_callback, LastShown) else None


def has_no_data(figure: "Any") -> bool:
    """Titles and labels do not count, since they are what a later step adds before it saves."""
    if any(
        each.has_data() or each.texts or each.tables or each.artists or each.child_axes
        for each in figure.axes
    ):
        return False
    return all(each in figure.axes or each is figure._suptitle for each in figure.get_children()[1:])


def forms_of(figure: "Any") -> "dict[str, str | bytes]":
    forms: dict[str, str | bytes] = {"text/plain": repr(figure)}
    if figure.get_children()[1:]:  # The first is its background.
        type(figure).savefig(figure, image := io.BytesIO(), format="png", bbox_inches="tight", dpi="figure")
        forms["image/png"] = image.getvalue()
    if figure in saved_blank and has_no_data(figure):
        forms["text/plain"] = f"{figure!r}\n{SAVED_BLANK}"
        State.must_report_blank = False
    shown = last_shown(figure) or LastShown(figure)
    shown.image_hash, shown.step, shown.may_have_changed = hash(forms.get("image/png")), kernel.steps, False
    return forms


def show_if_new(figure: "Any", is_asked_for: bool) -> None:
    shown = last_shown(figure)
    if shown is None or (is_asked_for and shown.step != kernel.steps):
        displays.publish(forms_of(figure))
    elif shown.may_have_changed:  # Saving it sets that too.
        before, forms = shown.image_hash, forms_of(figure)
        if shown.image_hash != before:
            displays.publish(forms)


def show_open_figures(is_asked_for: bool, closes: bool) -> None:
    managers = sys.modules["matplotlib._pylab_helpers"].Gcf
    if not managers.get_num_fig_managers():
        return
    try:
        for manager in managers.get_all_fig_managers():
            show_if_new(manager.canvas.figure, is_asked_for and manager is managers.get_active())
    except BaseException:
        closes = True  # Otherwise a figure that cannot be drawn would fail every later step.
        raise
    finally:
        if closes:
            managers.destroy_all()
            State.has_closed_a_figure = True


def is_inline() -> bool:
    return sys.modules["matplotlib"].get_backend() in INLINE_NAMES


def choose_backend(is_inline: bool) -> None:
    import matplotlib

    matplotlib.use(INLINE if is_inline else "agg")
    State.closes_after_step = True


def adjust_matplotlib(matplotlib: "Any") -> None:
    """An image or a policy may set MPLBACKEND, but a model that expects a notebook cannot know that."""
    if os.environ.get("MPLBACKEND") == kernel.first_environment.get("MPLBACKEND"):
        matplotlib.rcParams["backend"] = INLINE


def adjust_figure(module: "Any") -> None:
    def show(figure: object, warn: bool = True) -> None:
        show_if_new(figure, True)

    module.Figure.show = show


def adjust_pyplot(pyplot: "Any") -> None:
    def show(*_arguments: object, close: bool = True, **_keywords: object) -> None:
        show_open_figures(True, close and is_inline())

    def show_after_step() -> None:
        if pyplot.get_fignums():
            show_open_figures(False, State.closes_after_step and is_inline())
        if State.must_report_blank:  # The code has closed the figure, so no display said it.
            State.must_report_blank = False
            print(SAVED_BLANK, file=sys.stderr)

    def savefig(*arguments: object, **keywords: object) -> object:
        if not pyplot.get_fignums() or (State.has_closed_a_figure and has_no_data(pyplot.gcf())):
            saved_blank.add(pyplot.gcf())
            State.must_report_blank = True
        return real_savefig(*arguments, **keywords)

    def close_after_step(closes: bool) -> contextlib.ExitStack:
        """For ion and ioff. The real interactive mode would draw a figure again at each change."""
        undo = contextlib.ExitStack()
        undo.callback(setattr, State, "closes_after_step", State.closes_after_step)
        State.closes_after_step = closes
        return undo

    real_savefig = pyplot.savefig
    for name, function in {
        "show": show,
        "savefig": savefig,
        "ion": lambda: close_after_step(True),
        "ioff": lambda: close_after_step(False),
    }.items():
        function.__doc__ = getattr(pyplot, name).__doc__
        function.__module__, function.__name__, function.__qualname__ = pyplot.__name__, name, name
        setattr(pyplot, name, function)
    kernel.show_figures = show_after_step


def adjust_inline_backend(backend: "Any") -> None:
    """A figure is always a PNG, and this function would start a real IPython, which replaces __main__."""
    backend.set_matplotlib_formats = lambda *_formats, **_options: None
