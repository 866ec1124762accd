"""Is imported as IPython where that is not installed. It has IPython.display, and get_ipython."""

import sys
import types

from agentbox_notebook import display_objects, displays, real_ipython

__version__ = "9.0.0"  # The version whose interface this follows. Libraries compare it.
version_info = (9, 0, 0, "")
get_ipython = real_ipython.get_ipython

display = types.ModuleType("IPython.display")
vars(display).update({name: getattr(displays, name) for name in real_ipython.FUNCTIONS})
vars(display).update(display_objects.FUNCTIONS)
for each in display_objects.CLASSES:
    each.__module__ = "IPython.core.display"
    setattr(display, each.__name__, each)

core = types.ModuleType("IPython.core")
vars(core).update(__path__=[], display=display, display_functions=display, getipython=real_ipython)

sys.modules.update({"IPython.core": core, "IPython.core.getipython": real_ipython})
for name in ("display", "core.display", "core.display_functions"):
    sys.modules[f"IPython.{name}"] = display
