"""Runs agentbox beside its peers, and prints figures as Markdown. Method: docs/reference/performance.md."""

from __future__ import annotations

import argparse
import contextlib
import os
import platform
import re
import tempfile
from dataclasses import astuple
from pathlib import Path
from unittest import mock

import checkpoints
import embedding
import grading
import kinds
import saturation
import scale
import tasks
from comparison import Latency, Throughput, bytes_for_each_sandbox, latencies, say, throughputs
from contenders import CORES, PEERS, Agentbox, AgentboxCommand, Bubblewrap, Contender, Plain
from protections import protections_of
from report import draw_chart, milliseconds, print_table
from workloads import ONE_LINE, PANDAS, TRUE, Program, read_humaneval, read_rows

import agentbox

OURS, BASE = Agentbox.name, Bubblewrap.name


def gather(folder: Path, stack: contextlib.ExitStack) -> list[Contender]:
    """Prints what each has on. One that cannot run here is left out, with the reason."""
    contenders: list[Contender] = []
    rows, heads = [], []
    for kind in (Agentbox, *PEERS):
        contender = stack.enter_context(contextlib.closing(kind(folder / kind.__name__)))
        try:
            version, found = contender.version(), protections_of(contender, folder / "marker")
        except Exception as error:
            if kind in (Agentbox, Plain, Bubblewrap):
                raise SystemExit(f"benchmark: {kind.name} does not run here: {error}") from error
            print(f"\n{kind.name} is left out, as it does not run here: {error!r}")
            continue
        contenders.append(contender)
        heads = list(found)
        rows.append([f"{kind.name} {version}".strip(), *found.values()])
    print_table("Protections in force", ["", *heads], rows)
    return contenders


def compare_latency(
    contenders: list[Contender], command: Contender, rounds: int
) -> dict[str, dict[str, Latency]]:
    say("timing calls that are spaced out")
    found = {
        "`true`": latencies([*contenders, command], TRUE, 3 * rounds, 10, 0.02),
        "One line of Python": latencies(contenders, ONE_LINE, 3 * rounds, 10, 0.02),
        "pandas": latencies(contenders, PANDAS, rounds, 3, 0.1),
    }

    def row(name: str) -> list[str]:
        return [
            name,
            *(
                f"{milliseconds(by[name].p50)} / {milliseconds(by[name].p99)}" if name in by else ""
                for by in found.values()
            ),
        ]

    print_table("Calls spaced out: p50 / p99, in ms", ["", *found], map(row, found["`true`"]))
    return found


def compare_rate(
    contenders: list[Contender], humaneval: list[Program], rounds: int
) -> dict[str, dict[str, Throughput]]:
    say("timing sustained work")
    found = {"`true`": throughputs(contenders, [TRUE] * 150 * CORES, rounds)}
    if humaneval:
        found["HumanEval"] = throughputs(contenders, humaneval * CORES, (rounds + 1) // 2)
    say("weighing sandboxes")

    def weight(each: Contender) -> str:
        try:
            return f"{bytes_for_each_sandbox(each) / scale.MIB:.1f}"
        except RuntimeError as error:
            say(f"{each.name} failed with many at once: {error}")
            return "failed"

    def row(each: Contender) -> list[str]:
        figures = (
            f"{by[each.name].rate:.0f} / {milliseconds(by[each.name].cpu_seconds)}" for by in found.values()
        )
        return [each.name, *figures, weight(each)]

    title = f"Sustained, {CORES} at a time: programs a second / ms of CPU for each"
    print_table(title, ["", *found, "MiB for each running `sleep`"], list(map(row, contenders)))
    return found


def print_targets(latency: dict[str, dict[str, Latency]], rate: dict[str, dict[str, Throughput]]) -> None:
    def at_least(what: str, ratio: float, target: float) -> list[object]:
        return [what, f"{ratio:.2f}", f"at least {target}", ratio >= target]

    rows = [
        at_least(f"{work}, p50: times faster", by[BASE].p50 / by[OURS].p50, target)
        for (work, by), target in zip(latency.items(), (4, 20, 40), strict=True)
    ]
    rows += [
        at_least(f"{work}, sustained: times the rate", by[OURS].rate / by[BASE].rate, target)
        for (work, by), target in zip(rate.items(), (1.5, 4), strict=False)
    ]
    if by := rate.get("HumanEval"):
        rows.append(
            at_least("HumanEval against no sandbox: times the rate", by[OURS].rate / by[Plain.name].rate, 2.5)
        )
    print_table("Against bubblewrap", ["", "Measured", "Target", "Met"], rows)


def compare_kinds(humaneval: list[Program], release: Path | None, rounds: int) -> dict[str, float]:
    """Returns the seconds that one line of Python takes in each kind of call that has a target."""
    say("timing each kind of call")
    image = tasks.make_debian() if os.geteuid() == 0 else None
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        mock.patch.dict(os.environ, AGENTBOX_CACHE=folder),
    ):
        rows = list(kinds.measure(humaneval, release, image, rounds))
    print_table(
        "Kinds of call", ["", "ms", "Against, ms", "Ratio", "At most", "Met"], map(kinds.Row.cells, rows)
    )
    heads = ["", "µs of CPU for each call", "Calls a second that one can serve", "On 64 cores, estimated"]
    print_table("Parts that do one thing at a time", heads, list(saturation.measure()))
    calls = [row for row in rows if row.kind and row.most]
    return {"plain": calls[0].base} | {row.kind: row.seconds for row in calls}


def compare_tasks(rounds: int) -> None:
    if os.geteuid() != 0:
        print("\nTask environments are left out, as that part needs root.")
        return
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.environ["AGENTBOX_CACHE"] = f"{folder}/cache"
        with contextlib.closing(tasks.CrunOnImage(Path(folder, "crun"))) as crun:
            rows = list(tasks.measure(crun, rounds))
    print_table("Task environments", ["", "Measured", "Target", "Met"], rows)


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    with agentbox.Sandbox() as box:
        enforced = box.run("").check().enforced
    return (
        f"{CORES} cores of {model[1] if model else platform.machine()}, "
        f"Linux {platform.release().partition('-')[0]}, Python {platform.python_version()}. "
        f"Limits by {enforced.limits}, Landlock version {enforced.landlock}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument(
        "humaneval", type=Path, nargs="?", help="HumanEval.jsonl.gz; without it, that workload is left out"
    )
    parser.add_argument(
        "--only",
        choices=["peers", "kinds", "embedding", "scale", "checkpoints", "tasks", "grading"],
        action="append",
        help="run this part; it may be repeated",
    )
    parser.add_argument(
        "--release",
        type=Path,
        metavar="PYTHON",
        help="an interpreter that has the last release, to compare with",
    )
    parser.add_argument("--rounds", type=int, default=6, choices=range(1, 101), metavar="N")
    parser.add_argument(
        "--chart", type=Path, default=Path(__file__).parents[1] / "docs/speed.svg", metavar="FILE"
    )
    arguments = parser.parse_args()
    try:
        humaneval = read_humaneval(arguments.humaneval) if arguments.humaneval else []
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"cannot read HumanEval from {arguments.humaneval}: {error}")

    def is_chosen(part: str) -> bool:
        return not arguments.only or part in arguments.only

    print(describe_machine())
    calls = compare_kinds(humaneval, arguments.release, arguments.rounds) if is_chosen("kinds") else {}
    if is_chosen("peers"):
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
            contenders = gather(Path(folder), stack)
            command = stack.enter_context(contextlib.closing(AgentboxCommand(Path(folder, "command"))))
            latency = compare_latency(contenders, command, arguments.rounds)
            rate = compare_rate(contenders, humaneval, arguments.rounds)
        print_targets(latency, rate)
        draw_chart(arguments.chart, latency["One line of Python"], rate.get("HumanEval"), calls)
        say(f"drew {arguments.chart}")
    if is_chosen("embedding"):
        heads = ["One line of Python", "ms", "From C++, ms", "Ratio", "At most", "Met"]
        print_table("Other languages", heads, map(kinds.Row.cells, embedding.measure(arguments.rounds)))
    if is_chosen("scale"):
        say("timing agentbox alone")
        findings = (finding for check in scale.CHECKS for finding in check())
        print_table("agentbox alone", ["", "Measured", "Target", "Met"], [astuple(each) for each in findings])
    if is_chosen("checkpoints"):
        rows = list(checkpoints.measure(arguments.rounds))
        print_table("Checkpoints", ["", "Measured", "Target", "Met"], rows)
    if is_chosen("grading"):
        heads = ["", "Directly, ms", "In a cell, ms", "Times as long", "Target", "Met"]
        print_table("Compiling and running", heads, list(grading.measure_compilers(arguments.rounds)))
        if humaneval:
            rows = list(grading.measure_grading(read_rows(arguments.humaneval), arguments.rounds))
            print_table("Grading HumanEval", ["", "Problems a second", "Times the plain rate"], rows)
    if is_chosen("tasks"):
        compare_tasks(arguments.rounds)


if __name__ == "__main__":
    main()
