"""Connects an installed IPython to the session. Starting its own shell would slow every step."""

import sys
from typing import Any

from . import displays, kernel

FUNCTIONS = ("display", "update_display", "publish_display_data", "clear_output", "DisplayHandle")


def get_ipython() -> object:
    """Libraries are told that there is no shell, since they would use more of it than ours has."""
    return kernel.importer.load("shell").SHELL if sys._getframe(1).f_globals is kernel.variables else None


def adjust_package(ipython: Any) -> None:
    ipython.get_ipython = get_ipython


def adjust_display(module: Any) -> None:
    vars(module).update({name: getattr(displays, name) for name in FUNCTIONS if name in vars(module)})
