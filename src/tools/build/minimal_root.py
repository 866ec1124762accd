"""Runs in a cell that has the host's runtimes. It prints what a root with one of them needs, as JSON.

Its arguments are the runtime and Python's packages. The host does the copying.
"""

from __future__ import annotations

import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig

_NOT_THE_LIBRARY = re.compile(
    r"test|idlelib|tkinter|_tkinter.*|turtledemo|ensurepip|venv|lib2to3|config-.*|\w+-packages"
)
_INSTALLERS = {"pip", "uv", "conda", "poetry", "pipx", "pipenv"}
_DATA = (
    "/etc/ld.so.cache",
    "/etc/ssl/certs/ca-certificates.crt",
    "/usr/lib/ssl/cert.pem",
    "/usr/lib/locale/C.utf8",
    "/usr/share/zoneinfo",
)


class Root:
    def __init__(self) -> None:
        self.files: dict[str, str] = {}  # By their place in the root.
        self.links: dict[str, str] = {}

    def follow(self, path: str) -> str:
        """Adds each link on the way, and returns the real path."""
        reached = "/"
        for part in filter(None, path.split("/")):
            reached = os.path.normpath(os.path.join(reached, part))
            if os.path.islink(reached):
                self.links[reached] = os.readlink(reached)
                reached = self.follow(os.path.join(os.path.dirname(reached), self.links[reached]))
        return reached

    def add(self, path: str, left_out: re.Pattern[str] | None = None) -> None:
        if not os.path.exists(path):
            return
        real = self.follow(path)
        if not os.path.isdir(real):
            self.files[real] = real
            return
        for name in os.listdir(real):
            inner = os.path.join(real, name)
            leads_back = os.path.islink(inner) and os.path.isdir(inner)
            if not leads_back and not (left_out and left_out.fullmatch(name)):
                self.add(inner, left_out)

    def add_libraries(self, program: str) -> None:
        modules = [path for path in self.files.values() if re.search(r"\.so(\.\d+)*$", path)]
        carried = set(self.files.values())
        listed = subprocess.run(["ldd", program, *modules], capture_output=True, text=True, check=False)
        for library in set(re.findall(r"(/\S+) \(0x", listed.stdout)):
            if os.path.realpath(library) not in carried:
                self.add(library)
            if os.path.basename(library).startswith("libc.so"):  # glibc loads libgcc_s when a thread exits.
                self.add(os.path.join(os.path.dirname(library), "libgcc_s.so.1"))


def add_package(root: Root, name: str, site: str, seen: set[str]) -> None:
    package = importlib.metadata.distribution(name)
    seen.add(name.lower())
    if package.files is None:
        sys.exit(f"{name} does not list its files; install it with pip")
    for file in package.files:
        source = os.path.realpath(str(package.locate_file(file)))
        if ".." not in file.parts and os.path.isfile(source):  # The rest are its commands.
            root.files[os.path.join(site, file)] = source
    for requirement in package.requires or []:
        required = re.split(r"[^\w.-]", requirement)[0]
        is_there = any(importlib.metadata.distributions(name=required))
        if (
            is_there
            and "extra" not in requirement.partition(";")[2]
            and required.lower() not in seen | _INSTALLERS
        ):
            add_package(root, required, site, seen)


def add_python(root: Root, packages: list[str]) -> str:
    program = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    root.add(sysconfig.get_path("stdlib"), _NOT_THE_LIBRARY)
    ask = [program, "-I", "-c", "import site; print(site.getsitepackages()[0], end='')"]
    site = subprocess.run(ask, capture_output=True, text=True, check=True).stdout
    seen: set[str] = set()
    for name in packages:
        if name.lower() in _INSTALLERS:
            sys.exit(f"{name} is a package manager, which a minimal root never has")
        try:
            add_package(root, name, site, seen)
        except (importlib.metadata.PackageNotFoundError, ValueError):
            sys.exit(f"{name!r} is not installed for {sys.executable}")
    return program


def add_node(root: Root, packages: list[str]) -> str:
    if packages:
        sys.exit("packages are for python; give Node's as an input")
    program = shutil.which("node") or sys.exit("node was not found on this host")
    if os.path.realpath(program) == "/usr/bin/node":  # Debian keeps some of its modules apart.
        for module in ("cjs-module-lexer", "undici", "acorn", "acorn-walk", "minimatch"):
            root.add(f"/usr/share/nodejs/{module}")
    return os.path.realpath(program)


def main(runtime: str, *packages: str) -> None:
    root = Root()
    name, add_runtime = {"python": ("python3", add_python), "javascript": ("node", add_node)}[runtime]
    program = add_runtime(root, list(packages))
    for path in (program, *_DATA):
        root.add(path)
    root.add_libraries(program)
    if (usual := f"/usr/local/bin/{name}") not in root.files:
        root.links[usual] = program
    json.dump({"files": root.files, "links": root.links}, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
