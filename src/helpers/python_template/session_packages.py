"""Lets the interpreter import what pip installs in the session's virtualenv."""

import os
import sys


class SessionPackages:
    def __init__(self) -> None:
        self.folder = os.environ.pop("AGENTBOX_PACKAGES", "")
        self.modified = 0
        self.seen: dict[str, int] = {}
        if not os.path.isdir(self.folder):
            self.folder = ""
            return
        # sys.prefix stays, since the caller's packages look for their data files under it.
        sys.executable = self.folder.rpartition("/lib/")[0] + "/bin/python3"
        path = [each for each in sys.path if each != self.folder]
        standard = [
            at
            for at, each in enumerate(path)
            if each.endswith("/lib-dynload") or os.__file__ == f"{each}/os.py"
        ]
        path.insert(standard[-1] + 1 if standard else 0, self.folder)
        sys.path[:] = path

    def refresh(self) -> None:
        """Call it before each step, and after a command that may have installed something."""
        try:
            if self.folder and self.modified != (modified := os.stat(self.folder).st_mtime_ns):
                self.modified = modified
                if any(not name.startswith(("_agentbox", "__pycache__")) for name in os.listdir(self.folder)):
                    from agentbox_notebook.installed_packages import load_new

                    load_new(self.folder, self.seen)
        except Exception:
            pass  # The code may have removed the virtualenv, which must not fail a step.
