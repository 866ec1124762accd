"""A real cluster of two nodes, in the tests' private network."""

import contextlib
import itertools
import json
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import ray
from manual import run_snippet
from ray.cluster_utils import Cluster
from serving import serving
from support import Sleeper, eventually

import agentbox
from agentbox.integrations import ray as on_ray

NODE = {"num_cpus": 1, "object_store_memory": 100 << 20}


@pytest.fixture(scope="module")
def cluster():
    folder = tempfile.mkdtemp()  # A short one, since it holds sockets.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_TMPDIR", folder)
        quick = {
            "health_check_initial_delay_ms": 0,
            "health_check_period_ms": 1000,
            "health_check_failure_threshold": 3,
        }
        head = NODE | {"include_dashboard": False, "_system_config": quick}
        started = Cluster(initialize_head=True, connect=True, head_node_args=head)
        try:
            yield started
        finally:
            ray.shutdown()
            started.shutdown()
            shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def second_node(cluster):
    node = cluster.add_node(**NODE, resources={"second": 1})
    yield node
    if node in cluster.worker_nodes:
        cluster.remove_node(node)


def hold_a_job_on(node):
    """Stops one in the middle, if there is one."""
    for each in psutil.Process(node.all_processes["raylet"][0].process.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if each.cmdline() == ["sleep", "0.1"]:
                each.suspend()
                eventually(lambda each=each: each.status() == psutil.STATUS_STOPPED)
                return True
    return False


def test_every_job_has_one_result_when_a_node_is_killed(cluster, second_node, tmp_path):
    jobs = (agentbox.Job(argv=["sh", "-c", f"sleep 0.1; echo {n}"]) for n in range(96))
    results = on_ray.map(jobs, batch_size=8, audit_log=tmp_path / "log")
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(lambda: [result.check().stdout for result in results])
        eventually(lambda: hold_a_job_on(second_node))
        cluster.remove_node(second_node, allow_graceful=False)
        printed = reading.result()
    assert printed == [f"{n}\n" for n in range(96)]
    assert sorted(node["Alive"] for node in ray.nodes()) == [False, True]
    starts = [
        line for line in (tmp_path / "log").read_text().splitlines() if json.loads(line)["type"] == "start"
    ]
    assert len(starts) > 96  # So the node was lost with work in hand.


def test_the_snippets(cluster, second_node):
    results = run_snippet("Ray")["results"]
    assert [each.stdout for each in results] == [f"{n**2}\n" for n in range(100)]
    [row] = run_snippet("Ray", 1)["graded"]
    assert (row["passed"], row["stdout"], row["input"], row["outcome"]) == (True, "ba\n", "ab", "exited")


def test_each_worker_keeps_one_warm_sandbox(cluster):
    # Forks of one interpreter share its hash secret.
    source = "import sys; print('colorsys' in sys.modules, hash('a'))"
    results = list(on_ray.map([source] * 20, preload=["colorsys"], batch_size=2))
    [printed] = {each.stdout for each in results}
    assert printed.startswith("True") and all(each.enforced.warm for each in results)


def test_the_policy_holds_and_an_error_stays_with_its_job(cluster):
    jobs = [
        "while True: pass",
        agentbox.Job("", language="cobol"),
        agentbox.Job("cat >b", language="bash", input="x"),
    ]
    policy = agentbox.Policy(limits={"timeout": "0.5s"})
    slow, wrong, fine = on_ray.map(jobs, policy, return_exceptions=True)
    assert (slow.outcome, type(wrong), fine.files) == ("timeout", agentbox.PolicyError, {"b": b"x"})
    with pytest.raises(agentbox.PolicyError, match="cobol"):
        list(on_ray.map(jobs, policy))
    with pytest.raises(agentbox.PolicyError, match="jobs"):
        on_ray.map("print(1)")


def test_a_row_whose_sandbox_fails_is_tried_again_and_then_has_the_error():
    with serving() as server:
        run_batch = on_ray.RunBatch(server.policy())
        assert run_batch({"source": ["print(1)"]})["stdout"] == ["1\n"]
        server.process.kill()
        server.process.wait()
        rows = run_batch({"source": ["print(1)"]})
    assert rows["outcome"] == ["error"] and "the server at" in rows["error"][0]


def test_it_is_lazy_and_dropping_it_ends_the_cells(cluster):
    sleeper = Sleeper()
    endless = itertools.chain(["print(1)"], itertools.repeat(agentbox.Job(argv=sleeper.argv)))
    results = on_ray.map(endless, batch_size=1)
    assert next(results).stdout == "1\n"
    eventually(sleeper.pids)
    results.close()
    eventually(lambda: not sleeper.pids())


@pytest.mark.parametrize(("size", "form"), [(1, "numpy"), (4, "pyarrow")])
def test_ray_data_keeps_a_row_that_cannot_run(cluster, second_node, size, form):
    rows = [
        {"n": 0, "source": "echo hi", "language": "bash", "input": None},
        {"n": 1, "source": "", "language": "cobol", "input": "a"},
        {"n": 2, "source": "exit(3)", "language": None, "input": "a"},
        {"n": 3, "source": None, "language": None, "input": None},
    ]
    done = ray.data.from_items(rows).map_batches(
        on_ray.RunBatch, batch_size=size, batch_format=form, compute=ray.data.ActorPoolStrategy(size=1)
    )
    answers = [
        (row["exit_status"], row["stdout"], bool(row["error"]))
        for row in sorted(done.take_all(), key=lambda row: row["n"])
    ]
    assert answers == [(0, "hi\n", False), (125, "", True), (3, "", False), (125, "", True)]
