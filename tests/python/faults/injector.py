"""Fails each system call that sets a cell up, one in each run, and looks at any program that starts regardless.

usage: injector.py SCENARIO STRIDE [CALL...]    It prints JSON.
It needs root and x86-64, and test_injection.py confines it.
"""

import contextlib
import ctypes
import errno
import json
import os
import re
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

# After a call that marks its start, it puts the Landlock layers that are left in its name, and stops.
PROBE = """
import ctypes, os, _signal
libc = ctypes.CDLL(None)
os.getpgrp()
ruleset, left = libc.syscall(444, ctypes.byref(ctypes.c_uint64(1)), 8, 0), 0
while libc.syscall(446, ruleset, 0) == 0: left += 1
os.close(ruleset)
libc.prctl(15, b"probe-%d" % left)
_signal.raise_signal(_signal.SIGURG)
print("ran")
"""
PYTHON_HOST = f"""
import agentbox, sys
try:
    with agentbox.Sandbox(agentbox.Policy(limits={{"require_cgroups": True}}), spare_cells=0) as box:
        result = (box.session() if sys.argv[1:] else box).run({PROBE!r})
except agentbox.Error as error:
    raise SystemExit(125)
print(end=result.stdout)
raise SystemExit(result.exit_status)
"""
RUN = [f"{sys.prefix}/bin/agentbox", "run", "--set", "limits.require_cgroups=true", "-c", PROBE]
SCENARIOS = {
    "container": [*RUN, "--read", "/usr/share/zoneinfo/Asia:/data"],
    "overlay": [*RUN, "--overlay", "/usr/share/zoneinfo/Asia", "--set", 'filesystem.hide=["Tokyo"]'],
    "process": [*RUN, "--isolation", "process"],
    "network": [*RUN, "--allow", "api.test"],
    "tenant": [*RUN, "--set", "tenants.acme.memory=1GiB", "--tenant", "acme"],
    "warm": [sys.executable, "-c", PYTHON_HOST],
    "session": [sys.executable, "-c", PYTHON_HOST, "session"],
}
# These cannot fail, or it is the C library, or the clearing away, that does not look.
INFALLIBLE = re.compile(
    "exit|exit_group|rt_sigreturn|get(pid|ppid|tid|e?uid|e?gid)|umask|close|futex|brk|mmap|munmap|arch_prctl"
    "|set_tid_address|set_robust_list|rseq|sched_yield|pidfd_send_signal"
)
TRACE_ME, GO_ON, GET_REGISTERS, SET_REGISTERS, TO_SYSCALL = 0, 7, 12, 13, 24
SET_OPTIONS, GET_MESSAGE = 0x4200, 0x4201
FOLLOW_AND_KILL = 0b11111 | 1 << 20
FORKED, EXECUTED = (1, 2, 3), 4
RESULT, NUMBER = 10, 15
ALL_THREADS = 0x40000000
GETPPID = 110
PF_EXITING = 4
PATIENCE = 20

libc = ctypes.CDLL(None)
libc.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_syscall_resolve_num_arch.restype = ctypes.c_char_p


def name_of(number):
    return (seccomp.seccomp_syscall_resolve_num_arch(0, ctypes.c_int(number)) or b"unknown").decode()


def describe_mount(fields):
    place, flags, kind = fields[4], fields[5], fields[-3]
    # An overlay's layer is named by a descriptor, and is a private copy where owners cannot be mapped.
    if "/layer-" in place:
        return f"layer {flags.replace(',idmapped', '')}"
    return f"{place} {flags} {kind}"


def walls_around(pid):
    """All that confines a process, with the names that differ from run to run taken out."""
    folder = Path(f"/proc/{pid}")
    fields = ("Name", "Uid", "Gid", "Groups", "Cap", "NoNewPrivs", "Seccomp")
    status = (folder / "status").read_text().splitlines()
    mounts = [line.split() for line in (folder / "mountinfo").read_text().splitlines()]
    walls = {line.partition(":")[0]: line for line in status if line.startswith(fields)}
    walls |= {name: (folder / name).read_text() for name in ("limits", "uid_map", "setgroups")}
    walls["mounts"] = sorted(describe_mount(each) for each in mounts if "/etc/ssl/" not in each[4])
    walls["namespaces"] = sorted(
        each.name
        for each in (folder / "ns").iterdir()
        if os.readlink(each) != os.readlink(f"/proc/self/ns/{each.name}")
    )
    walls["dumpable"] = (folder / "environ").stat().st_uid
    walls["session"] = os.getsid(pid) != os.getsid(0)
    for line in (folder / "cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        group = Path("/sys/fs/cgroup", controllers, path.lstrip("/"))
        for name in (
            "pids.max",
            "memory.limit_in_bytes",
            "memory.memsw.limit_in_bytes",
            "memory.max",
            "cpu.cfs_quota_us",
            "cpu.max",
        ):
            if "agentbox" in path and (group / name).exists():  # A tenant's quota is in a group above.
                ours = [each for each in (group, *group.parents) if "agentbox" in str(each)]
                walls[name] = [(each / name).read_text() for each in ours]
    return json.loads(re.sub(r"200\d{7}", "2000000000", json.dumps(walls)))  # Root's cells get a uid by pid.


def is_exiting(pid):
    try:
        flags = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[6]
    except OSError:
        return True
    return bool(int(flags) & PF_EXITING)


class Run:
    """A process is named by its place in the tree of forks, so `fault` is (process, call, which of its kind)."""

    def __init__(self, argv, fault=None):
        self.fault, self.calls, self.walls, self.was_injected = fault, [], None, False
        self.counts, self.forks, self.inside, self.unnamed = Counter(), Counter(), {}, set()
        self.last_before_exec, self.died_while_read = {}, False
        with tempfile.TemporaryFile() as output:
            if (host := os.fork()) == 0:
                for stream in (1, 2):
                    os.dup2(output.fileno(), stream)
                libc.ptrace(TRACE_ME, 0, None, None)
                os.execv(argv[0], argv)
            os.waitpid(host, 0)
            libc.ptrace(SET_OPTIONS, host, None, FOLLOW_AND_KILL)
            self.names, self.new = {host: ""}, set()
            self.resume(host)
            signal.alarm(PATIENCE)
            self.status = "hung"
            with contextlib.suppress(TimeoutError):
                self.follow(host)
            signal.alarm(0)
            self.survivors = len(self.names)
            for pid in self.names:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            with contextlib.suppress(ChildProcessError):
                while True:
                    os.waitpid(-1, ALL_THREADS)
            output.seek(0)
            self.output = output.read().decode(errors="replace")

    def resume(self, pid, passed_on=0):
        name = self.names[pid]
        is_watched = (
            self.walls is None and not self.was_injected and (self.fault[0] == name if self.fault else True)
        )
        libc.ptrace(TO_SYSCALL if is_watched or pid in self.inside else GO_ON, pid, None, passed_on)

    def follow(self, host):
        while self.names:
            try:
                pid, status = os.waitpid(-1, ALL_THREADS)
            except ChildProcessError:
                self.names.clear()
                return
            if not os.WIFSTOPPED(status):
                self.names.pop(pid, None)
                if pid == host:
                    self.status = os.waitstatus_to_exitcode(status)
            elif pid not in self.names:  # Its parent has yet to report the fork.
                self.unnamed.add(pid)
            else:
                self.resume(pid, self.on_stop(pid, os.WSTOPSIG(status), status >> 16))

    def on_stop(self, pid, number, event):
        if event in FORKED:
            libc.ptrace(GET_MESSAGE, pid, None, ctypes.byref(child := ctypes.c_ulong()))
            self.forks[pid] += 1
            self.names[child.value] = f"{self.names[pid]}.{self.forks[pid]}"
            if child.value in self.unnamed:
                self.resume(child.value)
            else:
                self.new.add(child.value)
        elif event == EXECUTED:
            self.last_before_exec[self.names[pid]] = len(self.calls)
        elif number == signal.SIGTRAP | 0x80:
            self.on_call(pid)
        elif pid in self.new and number == signal.SIGSTOP:
            self.new.remove(pid)
        elif number == signal.SIGURG:
            self.look_at(pid)
        elif not event:
            return number
        return 0

    def on_call(self, pid):
        registers = (ctypes.c_long * 27)()
        libc.ptrace(GET_REGISTERS, pid, None, registers)
        if pid in self.inside:
            if self.inside.pop(pid):
                registers[RESULT] = -errno.EIO
                libc.ptrace(SET_REGISTERS, pid, None, registers)
        elif registers[RESULT] == -errno.ENOSYS:
            kind = self.names[pid], name_of(registers[NUMBER])
            self.counts[kind] += 1
            self.calls.append((*kind, self.counts[kind]))
            self.inside[pid] = self.calls[-1] == self.fault
            if self.inside[pid]:
                self.was_injected = True
                registers[NUMBER] = GETPPID
                libc.ptrace(SET_REGISTERS, pid, None, registers)

    def look_at(self, probe):
        """At the program, and at its init and its cell's proxy."""
        own = self.names[probe]
        started = self.last_before_exec.get(own) or (
            0 if self.fault else self.calls.index((own, "getpgrp", 1))
        )
        self.calls[started:] = [call for call in self.calls[started:] if call[0] != own]  # The program's own.
        by_name = {name: pid for pid, name in self.names.items()}
        parent_of = {pid: by_name.get(name.rpartition(".")[0]) for pid, name in self.names.items()}
        seen = {"program": probe, "init": parent_of[probe]}
        for pid, parent in parent_of.items():
            with contextlib.suppress(OSError):
                if parent != pid and Path(f"/proc/{parent}/comm").read_text() == "agentbox-proxy\n":
                    seen.setdefault("cell_proxy", pid)
        self.walls = {"descriptors": sorted(os.listdir(f"/proc/{probe}/fd"))}
        for role, pid in seen.items():
            with contextlib.suppress(OSError, TypeError):
                self.walls |= {f"{role}: {name}": wall for name, wall in walls_around(pid).items()}
        self.walls.pop("init: Name", None)  # Without its warm template, a call runs cold.
        self.died_while_read = is_exiting(probe) or is_exiting(seen["init"])


def difference(whole, run):
    def unlike(one, other):
        return sorted(set(one) ^ set(other)) if isinstance(one, list) and other else [one, other]

    has_cell_proxy = "cell_proxy: Name" in run.walls  # One that has died lets nothing through.
    wanted = {
        name: wall
        for name, wall in whole.walls.items()
        if has_cell_proxy or not name.startswith("cell_proxy")
    }
    return {
        name: unlike(wall, run.walls.get(name))
        for name, wall in wanted.items()
        if run.walls.get(name) != wall
    }


def ended_badly(run):
    return run.survivors or run.status == "hung" or run.status < 0


def readable_run(argv, fault):
    """A fault can kill the cell just as it is read, and /proc hides a dying process's mounts and cgroups."""
    for _ in range(5):
        run = Run(argv, fault)
        if ended_badly(run) or not run.died_while_read:
            break
    return run


def give_up(*_):
    raise TimeoutError


def main(scenario, stride, only):
    signal.signal(signal.SIGALRM, give_up)
    whole = Run(SCENARIOS[scenario])
    assert (whole.status, whole.output) == (0, "ran\n") and whole.walls, whole.output
    faults = [call for call in sorted(whole.calls) if call[0] and not INFALLIBLE.fullmatch(call[1])]
    faults = [call for call in faults if call[1] in only or not only]
    endings, wrong = Counter(), []
    for fault in faults[::stride]:
        run = readable_run(SCENARIOS[scenario], fault)
        endings["missed" if not run.was_injected else "started" if run.walls else "refused"] += 1
        missing = difference(whole, run) if run.walls else {}
        is_honest = run.status != 0 or run.walls
        if missing or not is_honest or ended_badly(run):
            wrong.append({"fault": fault, "status": run.status, "missing": missing, "output": run.output})
            print(wrong[-1], file=sys.stderr, flush=True)
    print(json.dumps({"calls": len(faults), "endings": endings, "wrong": wrong}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3:])
