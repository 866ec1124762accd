"""The figures as Markdown, and the chart."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from comparison import Latency, Throughput
from matplotlib import rc_context
from matplotlib.figure import Figure

OURS, OTHERS, INK = "#1f6feb", "#a8b1bb", "#24292f"


def print_table(title: str, heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n")
    for row in (heads, ["---"] * len(heads), *rows):
        print("|", " | ".join(map(cell, row)), "|", flush=True)


def cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.{2 if seconds < 0.002 else 1 if seconds < 0.1 else 0}f}"


def draw_chart(
    path: Path,
    line: Mapping[str, Latency],
    humaneval: Mapping[str, Throughput] | None,
    kinds: Mapping[str, float],
) -> None:
    panels = [
        (
            "One line of Python: ms a call (less is better)",
            {n: (v.p50, milliseconds(v.p50)) for n, v in line.items()},
        )
    ]
    if humaneval:
        panels.append(
            (
                "HumanEval: programs a second (more is better)",
                {n: (v.rate, f"{v.rate:.0f}") for n, v in humaneval.items()},
            )
        )
    if kinds:
        times = {name.replace("`", ""): (seconds, milliseconds(seconds)) for name, seconds in kinds.items()}
        panels.append(("In agentbox, by kind of call: ms", times))
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "agentbox", "text.color": INK, "font.size": 10}):
        figure = Figure(figsize=(4.8 * len(panels), 2.4), layout="constrained")
        for axes, (title, bars) in zip(
            figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True
        ):
            lengths, labels = zip(*bars.values(), strict=True)
            drawn = axes.barh(
                list(bars),
                lengths,
                color=[OURS if name == "agentbox" or "plain" in bars else OTHERS for name in bars],
            )
            axes.bar_label(drawn, labels, padding=4)
            axes.set_title(title, loc="left", fontsize=10)
            axes.set(xticks=[], xmargin=0.15, frame_on=False)
            axes.tick_params(length=0)
            axes.invert_yaxis()
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
