"""agentbox and its peers behind one interface. All run this interpreter, with its packages."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import importlib
import importlib.metadata
import itertools
import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workloads import Program

import agentbox

CORES = len(os.sched_getaffinity(0))
ENVIRONMENT = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
TOP_FOLDERS = [path for path in map(Path, ("/bin", "/lib", "/lib64", "/sbin")) if path.exists()]
CLONE_NEWNS, MS_RDONLY, MS_PRIVATE_TREE = 0x20000, 1, 0x44000

Runner = Callable[[], str]
"""Runs one program in a new sandbox, and returns what it printed."""


def run_command(argv: Sequence[str | Path], environment: dict[str, str] = ENVIRONMENT) -> str:
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment)
    if done.returncode != 0:
        raise RuntimeError(done.stderr.strip()[-300:] or f"exit status {done.returncode}")
    return done.stdout


class Contender:
    name: str

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.scripts = folder / "scripts"
        self.scripts.mkdir(parents=True)
        self.threads = ThreadPoolExecutor(64, initializer=self.set_up_thread)

    def version(self) -> str:
        raise NotImplementedError

    def set_up_thread(self) -> None:
        pass

    def prepare(self, program: Program) -> Runner:
        """What this does is not timed."""
        return self.prepare_command(self.argv_of(program))

    def argv_of(self, program: Program) -> list[str]:
        if program.argv:
            return list(program.argv)
        script = self.scripts / f"{hashlib.sha256(program.source.encode()).hexdigest()}.py"
        script.write_text(program.source, encoding="utf-8")
        return [sys.executable, "-u", "-B", str(script)]

    def prepare_command(self, argv: list[str]) -> Runner:
        raise NotImplementedError

    def prepare_all(self, programs: Sequence[Program], parallel: int = CORES) -> Callable[[], object]:
        runners = list(map(functools.cache(self.prepare), programs))

        def run_all() -> None:
            queue = iter(runners)
            workers = [self.threads.submit(lambda: [run() for run in queue]) for _ in range(parallel)]
            for worker in workers:
                worker.result()

        return run_all

    def close(self) -> None:
        self.threads.shutdown()

    def shown_folders(self) -> list[str]:
        runtimes = {prefix for prefix in (sys.prefix, sys.base_prefix) if not prefix.startswith("/usr")}
        return [
            "/usr",
            *(str(top) for top in TOP_FOLDERS if not top.is_symlink()),
            *runtimes,
            str(self.scripts),
        ]


class Agentbox(Contender):
    name = "agentbox"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.boxes: dict[tuple[str, ...], agentbox.Sandbox] = {}

    def version(self) -> str:
        return agentbox.__version__

    def box_for(self, program: Program) -> agentbox.Sandbox:
        if program.preload not in self.boxes:
            self.boxes[program.preload] = agentbox.Sandbox(preload=program.preload)
        return self.boxes[program.preload]

    def prepare(self, program: Program) -> Runner:
        box = self.box_for(program)
        if program.argv:
            return lambda: self.output_of(box.exec(program.argv))
        return lambda: self.output_of(box.run(program.source))

    def prepare_all(self, programs: Sequence[Program], parallel: int = CORES) -> Callable[[], object]:
        box = self.box_for(programs[0])
        jobs = [agentbox.Job(each.source, argv=each.argv or None) for each in programs]
        return lambda: list(map(self.output_of, box.map(jobs, parallel=parallel)))

    @staticmethod
    def output_of(result: agentbox.Result) -> str:
        return (result if result.ok else result.check()).stdout

    def close(self) -> None:
        for box in self.boxes.values():
            box.close()
        super().close()


class AgentboxCommand(Contender):
    name = "agentbox command"

    def prepare_command(self, argv: list[str]) -> Runner:
        # It looks for runtimes on PATH, as it would for a user.
        return lambda: run_command([Path(sys.prefix, "bin/agentbox"), "exec", "--", *argv], dict(os.environ))


class Plain(Contender):
    name = "no sandbox"

    def version(self) -> str:
        return ""

    def prepare_command(self, argv: list[str]) -> Runner:
        return lambda: run_command(argv)


class Bubblewrap(Contender):
    name = "bubblewrap"

    def version(self) -> str:
        return run_command(["bwrap", "--version"]).split()[1]

    def prepare_command(self, argv: list[str]) -> Runner:
        command = [
            "bwrap",
            "--unshare-all",
            "--die-with-parent",
            "--proc",
            "/proc",
            "--dev",
            "/dev",
            "--tmpfs",
            "/tmp",
        ]
        for folder in self.shown_folders():
            command += ["--ro-bind", folder, folder]
        for link in filter(Path.is_symlink, TOP_FOLDERS):
            command += ["--symlink", os.readlink(link), str(link)]
        return lambda: run_command([*command, *argv])


class Container(Contender):
    """A runtime that takes a root folder and a name for each container."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.numbers = itertools.count()
        self.root = folder / "root"
        for place in ("/proc", "/dev", "/tmp", "/etc", *self.shown_folders()):
            (self.root / place[1:]).mkdir(parents=True, exist_ok=True)
        for link in filter(Path.is_symlink, TOP_FOLDERS):
            (self.root / link.name).symlink_to(os.readlink(link))

    def set_up_thread(self) -> None:
        """As root, these would make groups at the top of the machine's cgroup tree. They are shown none."""
        libc = ctypes.CDLL(None, use_errno=True)
        if os.geteuid() == 0 and (
            libc.unshare(CLONE_NEWNS)
            or libc.mount(None, b"/", None, MS_PRIVATE_TREE, None)
            or libc.mount(b"tmpfs", b"/sys/fs/cgroup", b"tmpfs", MS_RDONLY, None)
        ):
            raise OSError(ctypes.get_errno(), "cannot hide the cgroups")

    def new_name(self) -> str:
        return f"benchmark-{os.getpid()}-{next(self.numbers)}"


class Crun(Container):
    name = "crun"

    def version(self) -> str:
        return run_command(["crun", "--version"]).split()[2]

    def prepare_command(self, argv: list[str]) -> Runner:
        bundle = self.folder / self.new_name()
        bundle.mkdir()
        run_command(["crun", "spec", "--bundle", bundle, *(["--rootless"] if os.geteuid() else [])])
        config = json.loads((bundle / "config.json").read_text())
        config["root"]["path"] = str(self.root)
        config["process"].update(args=argv, terminal=False, env=[f"{k}={v}" for k, v in ENVIRONMENT.items()])
        config["mounts"] = [each for each in config["mounts"] if not each["destination"].startswith("/sys")]
        config["mounts"] += [
            {"destination": folder, "source": folder, "options": ["rbind", "ro"]}
            for folder in self.shown_folders()
        ]
        config["linux"].pop("resources", None)
        (bundle / "config.json").write_text(json.dumps(config))
        command = [
            "crun",
            "--cgroup-manager=disabled",
            f"--root={self.folder}/state",
            "run",
            f"--bundle={bundle}",
        ]
        return lambda: run_command([*command, self.new_name()])


class Kern(Container):
    """Through its command: its Python API runs only an image from a registry, with another interpreter."""

    name = "kern"

    def version(self) -> str:
        return importlib.metadata.version("kern-sandbox")

    def prepare_command(self, argv: list[str]) -> Runner:
        options = [
            "--rootfs",
            str(self.root),
            "--quiet",
            "--rm",
            "--security-profile",
            "untrusted",
            "--allow-uncapped",
        ]
        for folder in self.shown_folders():
            options += ["--volume", f"{folder}:{folder}:ro"]
        own = ENVIRONMENT | {"HOME": str(self.folder / "home"), "XDG_RUNTIME_DIR": str(self.folder / "run")}
        for name in ("home", "run"):
            (self.folder / name).mkdir(mode=0o700, exist_ok=True)
        return lambda: run_command(
            [Path(sys.prefix, "bin/kern"), "box", self.new_name(), *options, "--", *argv], own
        )


class Sandlock(Contender):
    name = "sandlock"

    def version(self) -> str:
        return importlib.metadata.version("sandlock")

    def prepare(self, program: Program) -> Runner:
        # With less it kills pandas where pyarrow is installed.
        return self.prepare_command(self.argv_of(program), "8G" if program.preload else "512M")

    def prepare_command(self, argv: list[str], memory: str = "512M") -> Runner:
        sandlock = importlib.import_module("sandlock")
        readable = [*self.shown_folders(), "/etc/ld.so.cache", "/dev/urandom", "/proc"]

        def run() -> str:
            box = sandlock.Sandbox(
                fs_readable=readable, clean_env=True, env=ENVIRONMENT, max_memory=memory, max_processes=64
            )
            result = box.run(argv)
            if not result.success:
                raise RuntimeError(
                    result.error or result.stderr.decode(errors="replace")[-300:] or repr(result)
                )
            return str(result.stdout.decode())

        return run


PEERS = (Plain, Bubblewrap, Crun, Sandlock, Kern)
