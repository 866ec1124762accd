"""Task environments beside crun, on the same Debian root. It needs root, to give crun an overlay."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from comparison import say
from contenders import Container, run_command
from meters import held_bytes, seconds_for
from scale import MIB

import agentbox

REPOSITORY = Path(__file__).parents[1]
DEBIAN = REPOSITORY / "build/debian.tar"  # From scripts/debian-image.
IDLE_SESSIONS = 200
INSTALL = "pip install -q --no-index --no-deps --break-system-packages --root-user-action=ignore /in/*.whl"
TESTS = "networkx.classes networkx.algorithms.shortest_paths networkx.readwrite"
WORKLOADS = {
    "`pip install`": ("debian", INSTALL),
    "`dpkg -i`": ("debian", "dpkg -i /in/*.deb"),
    "A test suite": ("installed", f"python3 -m pytest -q --pyargs {TESTS}"),
}

Row = list[object]
Runner = Callable[[], object]


class CrunOnImage(Container):
    """Each root is a folder. As in Docker, a container that writes gets an overlay of its own."""

    def runner(self, command: Sequence[str | Path]) -> Runner:
        return lambda: self.threads.submit(run_command, command).result()

    def command(self, root: Path, argv: list[str]) -> list[str]:
        (bundle := self.folder / f"bundle{next(self.numbers)}").mkdir()
        run_command(["crun", "spec", "--bundle", bundle])
        config = json.loads((bundle / "config.json").read_text())
        config["root"] = {"path": str(root)}
        granted = ["CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID"]
        capabilities = dict.fromkeys(("bounding", "effective", "permitted"), granted)
        config["process"].update(args=argv, terminal=False, capabilities=capabilities)
        config["mounts"] = [each for each in config["mounts"] if not each["destination"].startswith("/sys")]
        config["mounts"].append(
            {"destination": "/in", "source": f"{self.folder}/in", "options": ["rbind", "ro"]}
        )
        config["linux"].pop("resources", None)
        (bundle / "config.json").write_text(json.dumps(config))
        state = f"--root={self.folder}/state"
        return ["crun", "--cgroup-manager=disabled", state, "run", f"--bundle={bundle}", bundle.name]

    def on_overlay(self, image: str, script: str) -> Runner:
        top = self.folder / f"overlay{next(self.numbers)}"
        for part in ("upper", "work", "root"):
            (top / part).mkdir(parents=True)
        options = f"lowerdir={self.folder / image},upperdir={top}/upper,workdir={top}/work"
        mount = 'mount -t overlay -o "$1" none "$2"; shift 2; exec "$@"'
        command = self.command(top / "root", ["sh", "-c", script])
        return self.runner(["unshare", "--mount", "sh", "-ec", mount, "sh", options, top / "root", *command])


def ours(image: str, *arguments: str) -> Runner:
    command = [f"{sys.prefix}/bin/agentbox", "exec", "--preset", "task", "--image", image, *arguments]
    return lambda: run_command(command, dict(os.environ))


def compare(what: str, pairs: Iterator[tuple[Runner, Runner]], target: float) -> Row:
    say(f"timing {what}")
    times = [(seconds_for(one), seconds_for(other)) for one, other in pairs]
    own, theirs = (statistics.median(each) for each in zip(*times, strict=True))
    measured = f"{own / theirs:.2f} ({own * 1000:,.0f} ms against {theirs * 1000:,.0f})"
    return [f"{what}: times as long as in crun", measured, f"under {target}", own / theirs < target]


def policy_for(image: str, *read: str) -> agentbox.Policy:
    return agentbox.Policy(preset="task", filesystem={"image": image, "read": list(read)})


def make_debian() -> Path:
    subprocess.run([REPOSITORY / "scripts/debian-image"], check=True)
    return DEBIAN


def make_images(folder: Path, crun: CrunOnImage) -> None:
    make_debian()
    for part in ("in", "debian"):
        (folder / part).mkdir()
    for download in (
        [sys.executable, "-m", "pip", "download", "--no-deps", "networkx"],
        ["apt-get", "download", "linux-libc-dev"],
    ):
        subprocess.run(download, cwd=folder / "in", check=True, capture_output=True)
    run_command(["tar", "-xf", DEBIAN, "-C", folder / "debian"])
    run_command(["cp", "-a", folder / "debian", folder / "installed"])
    crun.runner(crun.command(folder / "installed", ["sh", "-c", INSTALL]))()

    agentbox.import_image(DEBIAN, "debian")
    with agentbox.Sandbox(policy_for("debian", f"{folder}/in:/in")) as box, box.session() as session:
        session.exec(["sh", "-c", INSTALL]).check()
        session.snapshot("installed")
        session.exec(["sh", "-ec", "for n in 1 2 3 4 5 6; do cp -a /usr /copy$n; done"]).check()
        session.snapshot("large")
    os.sync()


def weigh_idle_sessions(folder: Path) -> Iterator[Row]:
    say("weighing idle sessions")

    def used() -> tuple[int, int]:
        os.sync()
        return held_bytes(), shutil.disk_usage(folder).used

    with (
        agentbox.Sandbox(policy_for("debian"), max_cells=IDLE_SESSIONS) as box,
        contextlib.ExitStack() as sessions,
    ):
        before = used()
        for _ in range(IDLE_SESSIONS):
            sessions.enter_context(box.session()).exec(["true"]).check()
        for what, first, last, target in zip(("memory", "disk"), before, used(), (5, 10), strict=True):
            each = (last - first) / IDLE_SESSIONS / MIB
            yield [
                f"MiB of {what} for each of {IDLE_SESSIONS} idle sessions",
                f"{each:.1f}",
                f"under {target}",
                each < target,
            ]


def measure(crun: CrunOnImage, rounds: int) -> Iterator[Row]:
    """Its folder must be on the same disk as $AGENTBOX_CACHE."""
    folder = crun.folder
    make_images(folder, crun)
    true = crun.command(folder / "debian", ["true"])
    for image in agentbox.list_images():
        if not image.name.startswith("installed"):
            pair = (ours(image.name, "--", "true"), crun.runner(true))
            yield compare(f"`true`, in {image.size / 1e9:.1f} GB", itertools.repeat(pair, 10 * rounds), 3)
    for what, (name, script) in WORKLOADS.items():
        own = ours(name, "--read", f"{folder}/in:/in", "--", "sh", "-c", script)
        yield compare(what, ((own, crun.on_overlay(name, script)) for _ in range(rounds)), 1.25)
    yield from weigh_idle_sessions(folder)
