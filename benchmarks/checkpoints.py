"""Checkpoints, rollbacks and branches of a session that has a large repository and a large DataFrame."""

from __future__ import annotations

import os
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from comparison import say
from meters import seconds_for

import agentbox

FILES, FILE_SIZE = 16_384, 65_536
LOAD = "import numpy, pandas; frame = pandas.DataFrame(numpy.random.rand(2_500_000, 10))"
EDIT = "for f in 1/{0..9}; do echo $RANDOM >> $f; done; rm -f 2/$((RANDOM % 100)); echo new > $RANDOM"
TARGET = 0.05


def make_repository(folder: Path) -> None:
    for number in range(FILES):
        (parent := folder / str(number // 128)).mkdir(exist_ok=True)
        (parent / str(number % 128)).write_bytes(os.urandom(FILE_SIZE))


def times_in(session: agentbox.Session, rounds: int) -> dict[str, float]:
    """Each checkpoint and rollback follows an edit of a dozen files and of one column."""
    marks: list[agentbox.Checkpoint] = []
    works = {
        "checkpoint": lambda: marks.append(session.checkpoint()),
        "rollback": lambda: session.rollback(marks[-1]),
    }
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            session.shell(EDIT).check()
            session.run("frame.iloc[:, 0] += 1").check()
            times[name].append(seconds_for(work))
        del marks[:-1]
    return {name: statistics.median(each) for name, each in times.items()}


def measure(rounds: int) -> Iterator[list[object]]:
    say("timing checkpoints")
    policy = agentbox.Policy(preset="task")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, agentbox.Sandbox(policy) as box:
        make_repository(large := Path(folder))
        with box.session(overlay=large) as session:
            session.run(LOAD).check()
            loaded = times_in(session, 4 * rounds)
            branch = seconds_for(lambda: session.branch().close())
        with box.session() as session:
            session.shell("mkdir 1 2").check()
            session.run(LOAD).check()
            alone = times_in(session, 4 * rounds)
    for name, seconds in loaded.items():
        what = f"A {name}, with 1 GiB of files and a DataFrame of 200 MB"
        yield [f"{what}: ms", f"{seconds * 1000:.0f}", f"under {TARGET * 1000:.0f}", seconds < TARGET]
        yield [
            "Times as long as with no repository",
            f"{seconds / alone[name]:.2f}",
            "under 1.5",
            seconds < 1.5 * alone[name],
        ]
    yield ["A branch of that session: ms", f"{branch * 1000:,.0f}", "", ""]
