"""That the benchmark's parts work. Nothing here looks at how long anything takes."""

import contextlib
import sys

import pytest
from other_languages import require_current_node
from support import REPOSITORY

sys.path.append(str(REPOSITORY / "benchmarks"))

from comparison import latencies, throughputs
from contenders import Agentbox, Bubblewrap, Plain
from meters import percentile
from protections import protections_of
from workloads import ONE_LINE, TRUE, Program


@pytest.fixture
def contenders(tmp_path):
    with contextlib.ExitStack() as stack:
        kinds = (Agentbox, Plain, Bubblewrap)
        yield [stack.enter_context(contextlib.closing(kind(tmp_path / kind.name))) for kind in kinds]


@pytest.mark.cgroups
def test_it_sees_which_protections_are_on(contenders, tmp_path):
    ours, plain, bubblewrap = (protections_of(each, tmp_path / "marker") for each in contenders)
    assert all(ours.values())
    assert not any(
        plain[name] for name in ("New namespaces", "Host's files hidden", "No host network", "Process limit")
    )
    assert (bubblewrap["Host's files hidden"], bubblewrap["Memory limit"]) == (True, False)


def test_a_program_that_fails_is_never_counted(contenders):
    for each in contenders:
        assert each.prepare(ONE_LINE)() == "42\n"
        with pytest.raises(Exception, match="ZeroDivisionError"):
            each.prepare_all([ONE_LINE, Program(source="1 / 0")])()


def test_the_chart_names_every_contender(contenders, tmp_path):
    from report import draw_chart  # The emulated guest collects this file too, and matplotlib is slow there.

    draw_chart(
        tmp_path / "a.svg",
        latencies(contenders, TRUE, 1, 2, 0),
        throughputs(contenders, [TRUE] * 4, 1),
        {"plain": 1, "with `read`": 2},
    )
    assert [(tmp_path / "a.svg").read_text().count(f">{each.name}<") for each in contenders] == [2, 2, 2]
    assert ">with read<" in (tmp_path / "a.svg").read_text()


def test_it_finds_each_part_that_does_one_thing_at_a_time():
    import saturation

    assert [float(microseconds) > 0 for _, microseconds, *_ in saturation.measure(20)] == [True] * 4


def test_it_times_a_host_in_each_language():
    import embedding

    require_current_node()
    assert [row.seconds > 0 for row in embedding.measure(1, calls=2)] == [True] * 6


def test_percentiles():
    assert [percentile(range(200, 0, -1), rank) for rank in (50, 99, 100)] == [100, 198, 200]
