"""Awkward hosts, each as a command that runs its arguments there. All changes end with the command."""

import json
import subprocess
import sys

from support import COMMAND, PATIENCE

# The capabilities that Docker leaves to a container's root.
AS_CONTAINER_ROOT = [
    "setpriv",
    "--bounding-set=-all,+chown,+dac_override,+fowner,+fsetid,+kill,+setgid,+setuid,+setpcap,+net_bind_service,"
    "+net_raw,+sys_chroot,+mknod,+audit_write,+setfcap",
]


def after(set_up):
    return ["unshare", "--mount", "sh", "-ec", f'{set_up}; exec "$@"', "sh"]


def under_filter(refusals, argument=0):
    """`refusals` has (call, errno, flags): with flags, only where that argument has one of them."""
    source = f"""
import ctypes, errno, os, sys
seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(0x7FFF0000))
for name, error, flag in {refusals!r}:
    number = seccomp.seccomp_syscall_resolve_name(name.encode())
    has_flag = (ctypes.c_uint64 * 3)(7 << 32 | {argument}, flag, flag)
    assert seccomp.seccomp_rule_add_array(rules, 0x50000 | getattr(errno, error), number, bool(flag), has_flag) == 0
assert seccomp.seccomp_load(rules) == 0
os.execvp(sys.argv[1], sys.argv[1:])
"""
    return [sys.executable, "-c", source]


MASKED_PROC = after("mount --bind /dev/null /proc/interrupts; mount --bind -o ro /proc/sys /proc/sys")
READ_ONLY_CGROUPS = [
    *after("findmnt -nlo TARGET -t cgroup,cgroup2 | xargs -n1 mount -o remount,bind,ro"),
    *("env", "-u", "AGENTBOX_CGROUP"),
]
NO_CLONE3 = under_filter([("clone3", "ENOSYS", 0)])
DOCKERS_FILTER = under_filter(
    [("clone3", "ENOSYS", 0)]
    + [(name, "EPERM", 0) for name in ("unshare", "setns", "mount", "umount2", "pivot_root", "open_tree")]
    + [("clone", "EPERM", flag) for flag in (0x20000, 0x10000000, 0x20000000, 0x40000000)]
)


def run_on(host, *command, timeout=PATIENCE):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": timeout}
    return subprocess.run([*host, *command], check=False, **options)


def diagnose(host, *flags):
    """The doctor's checks by name, once it is seen that a real call agrees with them, word for word."""
    report = run_on(host, COMMAND, "doctor", "--json", *flags)
    diagnosis = json.loads(report.stdout)
    call = run_on(host, COMMAND, "exec", *flags, "--", "echo", "ran")
    assert (report.returncode, call.returncode, call.stdout) == (
        (0, 0, "ran\n") if diagnosis["ok"] else (1, 125, "")
    )
    checks = {check["name"]: check for check in diagnosis["checks"]}
    for check in (checks[name] for name in ("container", "limits") if name in checks):
        assert all(line in call.stderr for line in check["fix"].splitlines())
    return checks
