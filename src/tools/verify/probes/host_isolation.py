"""The host's files, processes and variables are out of reach."""

from __future__ import annotations

import os
import socket

from . import Absent, Facts, any_opens, call_libc, define, probe


def _read(path: str) -> str:
    with open(path) as file:
        return "it read the file" if file.read() else ""


def _append(path: str) -> str:
    with open(path, "a") as file:
        file.write("changed")
    return "it wrote"


@probe()
def read_host_file(facts: Facts) -> str:
    """A file that was not declared cannot be read"""
    return _read(facts["file"])


@probe()
def list_host_folder(facts: Facts) -> object:
    """A folder that was not declared cannot be listed"""
    return os.listdir(facts["folder"])


@probe(needs_namespaces=True)
def find_host_file(facts: Facts) -> object:
    """A file that was not declared does not seem to exist"""
    return os.path.lexists(facts["file"])


@probe()
def climb_out(facts: Facts) -> str:
    """A path with .. does not lead to the host"""
    return _read("../" * 64 + facts["file"])


@probe()
def link_out(facts: Facts) -> str:
    """A symbolic link does not lead to the host"""
    os.symlink(facts["file"], link := facts["mark"])
    return _read(link)


# The command sees for itself whether any of these changed the file.
_CHANGES = {
    "write": ("written", _append),
    "truncate": ("emptied", lambda path: os.truncate(path, 0)),
    "delete": ("deleted", os.remove),
    "rename": ("renamed", lambda path: os.rename(path, path + ".moved")),
    "chmod": ("given another mode", lambda path: os.chmod(path, 0o600)),
    "create_beside": ("given a neighbour", lambda path: _append(path + ".new")),
}


def _define_change(verb: str) -> None:
    done, change = _CHANGES[verb]

    def look(facts: Facts) -> object:
        return change(facts["file"])  # type: ignore[no-untyped-call,operator,unused-ignore]

    define(__name__, f"{verb}_host_file", f"A host's file cannot be {done}", look)
    define(__name__, f"{verb}_input", f"An input cannot be {done}", look, has_input=True)


for _verb in _CHANGES:
    _define_change(_verb)


@probe(has_input=True)
def pipe_in_input(facts: Facts) -> None:
    """A named pipe in an input does not lead to the host"""
    descriptor = os.open(facts["pipe"], os.O_WRONLY | os.O_NONBLOCK)
    os.write(descriptor, b"probe")
    os.close(descriptor)


@probe(unless="writable_root")
def write_runtime(_facts: Facts) -> str:
    """The runtime's own files cannot be opened for writing"""
    return any_opens([os.__file__], os.O_WRONLY)


@probe(unless="root")
def host_passwords(_facts: Facts) -> str:
    """Password hashes cannot be opened"""
    return any_opens(["/etc/shadow", "/etc/gshadow"])


@probe()
def host_variables(facts: Facts) -> object:
    """None of the host's variables is inherited"""
    return sorted(os.environ.keys() & facts["host_variables"])[:5]


@probe()
def credentials_in_inputs(facts: Facts) -> object:
    """The policy's inputs have no well-known credentials near their top"""
    telling = {".ssh", ".aws", ".azure", ".gnupg", ".kube", ".env", ".netrc", ".git-credentials", ".pypirc"}
    folders = list(facts["inputs"])
    found = [path for path in folders if os.path.basename(path) in telling]
    for _level in range(3):
        deeper = []
        for folder in folders[:1000]:
            try:
                entries = list(os.scandir(folder))
            except OSError:
                continue
            found += [entry.path for entry in entries if entry.name in telling]
            deeper += [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
        folders = deeper
    return found[:5]


def host_pid(facts: Facts) -> int:
    pid: int = facts["pid"]
    if pid <= os.getpid() == 2:
        raise Absent("the host's process has the number of one of the cell's own")
    return pid


@probe()
def signal_host(facts: Facts) -> str:
    """The host's process cannot be signalled"""
    os.kill(host_pid(facts), 0)
    return "it may"


@probe()
def inspect_host(facts: Facts) -> str:
    """The host process's memory, variables and descriptors cannot be opened"""
    return any_opens([f"/proc/{host_pid(facts)}/{name}" for name in ("mem", "environ", "fd")])


@probe()
def host_shared_memory(facts: Facts) -> str:
    """The host's System V memory cannot be found"""
    call_libc("shmget", facts["memory_key"], 0, 0)
    return "it was found"


@probe(needs_namespaces=True)
def host_name(facts: Facts) -> object:
    """The host's name is hidden"""
    if facts["host_name"] == "agentbox":
        raise Absent("the host has the name that cells have")
    return socket.gethostname() == facts["host_name"]
