"""What makes a session's interpreter a notebook. Each module is compiled when a step first needs it."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

kernel: "Any"
"""The Kernel of kernel.py, which imports.py sets. The scan has none, and uses only syntax.py."""


class UsageError(Exception):
    """A magic does not exist, or was given the wrong arguments."""
