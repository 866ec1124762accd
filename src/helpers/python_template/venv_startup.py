"""Lets a session's virtualenv see the caller's packages, after its own.

It is in the virtualenv as _agentbox_venv.py, and a .pth file calls `extend` as each Python starts.
"""

import os
import site
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from importlib.machinery import ModuleSpec

OWN_PACKAGES = os.path.dirname(__file__)
OWN_PREFIX, _, LIBRARY = OWN_PACKAGES.rpartition("/lib/")
packages_under = site.getsitepackages
callers_virtualenv: "str | None" = None


def extend(virtualenv: str, sees_system_packages: bool, user_base: str) -> None:
    global callers_virtualenv
    if callers_virtualenv is not None:  # A virtualenv's .pth files are read more than once.
        return
    callers_virtualenv = virtualenv
    user_packages = [f"{os.path.expanduser(user_base)}/lib/{LIBRARY}"]
    if not sees_system_packages or sys.flags.no_user_site:
        user_packages = []
    if sys.prefix != OWN_PREFIX:
        # Another Python has this folder as its user's packages, in place of those that it had.
        for folder in filter(os.path.isdir, user_packages):
            site.addsitedir(folder)
        return

    folders = [OWN_PACKAGES, *(packages_under([virtualenv]) if virtualenv else []), *user_packages]
    if sees_system_packages:
        folders += packages_under([sys.base_prefix, sys.base_exec_prefix])

    def getsitepackages(prefixes: "Iterable[str] | None" = None) -> "list[str]":
        site.ENABLE_USER_SITE = (
            not sys.flags.no_user_site
        )  # For pip's --user. site turns it off after `extend`.
        return folders[:] if prefixes is None else packages_under(prefixes)

    # site goes on to add these to sys.path, and pip takes the same ones out to isolate a build.
    site.getsitepackages = getsitepackages
    if sys.version_info >= (3, 15):  # It has added all its folders before it runs a .pth file.
        for folder in filter(os.path.isdir, getsitepackages()[1:]):
            site.addsitedir(folder)
    sys.meta_path.append(PipFinder)


class PipFinder:
    """For a virtualenv with no pip, finds the base Python's, or else the one that ensurepip installs."""

    @staticmethod
    def find_spec(name: str, _path: object = None, _target: object = None) -> "ModuleSpec | None":
        if name != "pip":
            return None
        from glob import escape, glob
        from importlib.machinery import PathFinder

        places = packages_under([sys.base_prefix])
        for folder in (f"{os.path.dirname(os.__file__)}/ensurepip/_bundled", "/usr/share/python-wheels"):
            places += glob(f"{escape(folder)}/pip-*.whl")
        return PathFinder.find_spec(name, places)


def run_command() -> None:
    """Runs pip, or the script of the caller's virtualenv that has this command's name."""
    import runpy

    name = os.path.basename(sys.argv[0])
    if name.rstrip("0123456789.t") == "pip":
        runpy.run_module("pip", run_name="__main__", alter_sys=True)
    else:
        sys.prefix = sys.exec_prefix = callers_virtualenv or sys.prefix  # Its data files are there.
        runpy.run_path(f"{sys.prefix}/bin/{name}", run_name="__main__")
