"""Helpers that several test files share."""

import contextlib
import glob
import os
import shlex
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import agentbox

REPOSITORY = Path(__file__).resolve().parents[2]
COMMAND = Path(sys.prefix, "bin", "agentbox")
PYTHONS = {"own": sys.executable} | {
    each.name: each / "bin/python3" for each in sorted(REPOSITORY.glob("build/pythons/*"))
}
TEST_ADDRESS = "198.51.100.7"
PUBLIC_ADDRESS = "192.175.48.200"  # The rules take it for the internet. Here it is on the private loopback.

IS_ROOT = os.geteuid() == 0
IS_EMULATED = bool(os.environ.get("AGENTBOX_TEST_EMULATED"))
PATIENCE = 300 if IS_EMULATED else 30


def in_private_network():
    """The start of a command that runs the rest in a new network, from which nothing can leave the machine."""
    resolver = shlex.quote(str(Path(__file__).with_name("resolv.conf")))
    set_up = (
        f"ip link set lo up && ip address add {TEST_ADDRESS}/32 dev lo && ip address add {PUBLIC_ADDRESS}/32 dev lo"
        # Only TCP is routed to that address, so the proxy does not take it for one of the host's own.
        f" && ip rule add not to {PUBLIC_ADDRESS} table local && ip rule add ipproto tcp table local && ip rule delete priority 0"
        " && echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start"
        " && { [ ! -e /dev/kvm ] || mount --bind /dev/null /dev/kvm; }"  # Tests use emulation alone.
        f' && {{ [ ! -e /etc/resolv.conf ] || mount --bind {resolver} /etc/resolv.conf; }} && exec "$@"'
    )
    as_user = [] if IS_ROOT else ["--map-current-user", "--keep-caps"]
    without_capabilities = [] if IS_ROOT else ["setpriv", "--ambient-caps=-all", "--inh-caps=-all"]
    # A guest's systemd mounts a user's runtime folder while the tests run.
    mounts = ["--mount", "--propagation", "slave" if IS_EMULATED else "private"]
    return ["unshare", "--net", *mounts, *as_user, "sh", "-c", set_up, "sh", *without_capabilities]


def enter_private_network():
    if os.environ.get("AGENTBOX_TEST_PRIVATE_NETWORK"):
        return
    command = in_private_network()
    environment = os.environ | {"AGENTBOX_TEST_PRIVATE_NETWORK": "1"}
    environment["AGENTBOX_CACHE"] = str(REPOSITORY / "build/cache")
    # So the command finds the tests' own Python, whichever the machine has first.
    environment["PATH"] = f"{COMMAND.parent}:{environment['PATH']}:/usr/sbin"
    os.execvpe(command[0], [*command, sys.executable, *sys.orig_argv[1:]], environment)


def at_level(level, **keys):
    """A policy for one level. scripts/setup has prepared those that need it."""
    return agentbox.Policy(isolation=level, microvm={"accelerator": "emulated"}, **keys)


def run_with(source, policy=None, **options):
    """One call under a policy of its own, given as keywords."""
    with agentbox.Sandbox(agentbox.Policy(**policy or {}), spare_cells=0) as box:
        return box.run(textwrap.dedent(source), **options)


def printed(box, source, **options):
    return box.run(textwrap.dedent(source), **options).check().stdout.rstrip("\n")


def alarms(result):
    return [(str(v.kind), v.target, str(v.severity)) for v in result.violations if v.severity != "low"]


def command(*arguments, **options):
    options = {
        "capture_output": True,
        "text": True,
        "timeout": 4 * PATIENCE,
        "stdin": subprocess.DEVNULL,
    } | options
    return subprocess.run([COMMAND, *arguments], check=False, **options)


def make_key(path):
    """An Ed25519 private key, and its public half beside it."""
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", path], check=True)
    subprocess.run(["openssl", "pkey", "-in", path, "-pubout", "-out", path.with_suffix(".pub")], check=True)
    return path


def swallowing(*statements):
    """A program that tries each statement and hides its error."""
    tries = "".join(f"try: {statement}\nexcept Exception: pass\n" for statement in statements)
    return f"import ctypes, os, socket, time\nlibc = ctypes.CDLL(None)\n{tries}"


def python_command(source):
    return [sys.executable, "-c", textwrap.dedent(source)]


def unconfined(source, **options):
    """What a program prints with no sandbox, in an empty folder."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "timeout": PATIENCE, "stdout": subprocess.PIPE, "text": True} | options
        return subprocess.run(python_command(source), check=True, **options).stdout.rstrip("\n")


def attempt(statement, setup=""):
    """A program that prints "done", or the name of the error that the statement met."""
    return (
        f"import errno, os, socket\n{setup}\n"
        f"try:\n    {statement}\n    print('done')\n"
        "except OSError as error:\n    print(errno.errorcode[error.errno])\n"
    )


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return outcome


def children_of(pid):
    found = []
    for status in map(Path, glob.glob("/proc/[0-9]*/stat")):
        with contextlib.suppress(OSError):
            state, parent = status.read_text().rpartition(")")[2].split()[:2]
            if int(parent) == pid and state != "Z":
                found.append(int(status.parent.name))
    return found


def descendants_of(pid):
    return [each for child in children_of(pid) for each in (child, *descendants_of(child))]


def count_inotify_watches():
    """Those of all this process's cells."""
    count = 0
    for process in descendants_of(os.getpid()):
        with contextlib.suppress(OSError):
            for info in Path(f"/proc/{process}/fdinfo").iterdir():
                with contextlib.suppress(OSError):
                    count += info.read_text().count("inotify wd:")
    return count


def command_line(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:-1]
    return []


class Sleeper:
    """A command that can be told from every other, to see from outside whether its cell is alive."""

    def __init__(self):
        self.argv = ["sleep", f"500.{time.monotonic_ns()}"]

    def pids(self):
        everyone = (int(name) for name in os.listdir("/proc") if name.isdigit())
        return [pid for pid in everyone if command_line(pid) == self.argv]


def cgroups_like(pattern):
    """Unlike pathlib's, this glob passes over a folder that is removed while it looks."""
    return glob.glob(f"/sys/fs/cgroup/**/{pattern}", recursive=True)


def groups_of_spawner(pid):
    return cgroups_like(f"agentbox-cells-{pid}-*")


def with_failing_call(name, error):
    """Source that makes one system call fail, for the process that runs it and all that it starts."""
    return (
        "import ctypes, errno\n"
        "seccomp = ctypes.CDLL('libseccomp.so.2')\n"
        "seccomp.seccomp_init.restype = ctypes.c_void_p\n"
        "rules = ctypes.c_void_p(seccomp.seccomp_init(0x7FFF0000))\n"
        f"number = seccomp.seccomp_syscall_resolve_name({name.encode()!r})\n"
        f"assert seccomp.seccomp_rule_add(rules, 0x50000 | errno.{error}, number, 0) == 0\n"
        "assert seccomp.seccomp_load(rules) == 0\n"
    )
