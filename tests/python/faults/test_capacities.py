"""Each stated bound on what a cell can make the host or a helper keep: it is reached, and then it holds."""

import threading
import time
from collections import Counter

import pytest
from servers import PLAIN_TAP, TAP
from support import eventually
from test_incidents import SECRET, receiver

import agentbox
from agentbox import audit

API = f"api.test:{TAP}"
MIB = 1 << 20


def test_a_requests_head(world):
    source = """
        for size in 60_000, 60_001:
            send(b"GET / HTTP/1.1\\r\\nHost: api.test\\r\\nA: ".ljust(size - 4, b"b") + b"\\r\\n\\r\\n")
    """
    assert world.run(source, API).stdout == "200\n400\n"


def test_requests_leave_room_for_refusals(world):
    source = f"""
        def statuses(method, count):
            connection = http.client.HTTPConnection("api.test", {PLAIN_TAP})
            for _ in range(count):
                connection.request(method, "/")
                (reply := connection.getresponse()).read()
                yield reply.status
        print(*set(statuses("GET", 9001)), *set(statuses("PUT", 1001)))
    """
    rule = {"host": f"http://api.test:{PLAIN_TAP}", "methods": ["GET"]}
    result = world.run(source, rule, network={"rate": 100_000}, limits={"timeout": "2m", "cpu_time": "2m"})
    assert result.stdout == "200 403\n", result
    assert [each.allowed for each in result.requests] == [True] * 9000 + [False] * 1000
    assert result.requests_omitted == 2


def test_names(world):
    source = """
        print(len({socket.gethostbyname(f"n{number}.test") for number in range(16_384)}))
        try:
            socket.gethostbyname("one-more.test")
        except socket.gaierror:
            print("no more", socket.gethostbyname("n0.test"))
    """
    result = world.run(source, API, network={"rate": 100_000}, limits={"timeout": "2m", "cpu_time": "2m"})
    assert result.stdout.startswith("16384\nno more 240.0."), result
    assert world.lookups == []


@pytest.mark.slowest
def test_connections(world):
    source = f"""
        kept = [socket.create_connection(("api.test", {PLAIN_TAP})) for _ in range(4095)]
        ask("http://api.test:{PLAIN_TAP}")
        kept.append(socket.create_connection(("api.test", {PLAIN_TAP})))
        ask("http://api.test:{PLAIN_TAP}")
    """
    network = {"connections": 100_000, "rate": 100_000}
    limits = {"open_files": 4200, "timeout": "2m", "memory": "1GiB"}
    result = world.run(source, f"http://api.test:{PLAIN_TAP}", network=network, limits=limits)
    assert result.stdout == "200\n403\n", result
    assert [each.target for each in result.violations] == ["network.connections"]


def test_displays(box):
    picture = f"class Picture: _repr_png_ = lambda _: bytes({MIB - 8192})\n"
    with box.session() as session:
        within, past = (session.run(f"{picture}for _ in range({n}): display(Picture())") for n in (32, 320))
        assert (len(within.displays), within.truncated) == (32, False)
        assert sum(len(form) for each in past.displays for form in each.values()) <= 32 * MIB
        assert (past.ok, past.truncated, session.run("6 * 7").value) == (True, True, "42")


def test_a_hosts_file_in_a_diff(box, tmp_path):
    for name, size in {"within": 4 * MIB, "past": 4 * MIB + 1}.items():
        (tmp_path / name).write_text("a" * (size - 1) + "\n")
    diff = box.exec(["sh", "-c", "echo b >>within; echo b >>past"], overlay=tmp_path).changes.diff(
        binary=False
    )
    assert "Binary files a/past and b/past differ\n" in diff
    assert diff.endswith("a\n+b\n")


@pytest.mark.slowest
def test_incidents_that_wait(tmp_path):
    source = "import os\nfor number in range(32):\n try: os.mkdir(f'/usr/{number}')\n except OSError: pass"
    may_answer, log = threading.Event(), tmp_path / "log"
    with (
        receiver(may_answer=may_answer) as hook,
        agentbox.Sandbox(webhook=agentbox.Webhook(hook.url, SECRET), audit_log=log) as box,
    ):
        for _ in range(320):
            box.run(source)
        eventually(lambda: audit.show(log, type="delivery"))
        may_answer.set()
        eventually(lambda: len(hook.requests) >= 5000)
        eventually(lambda: log.read_text().count('"type":"delivery"') == 320 * 32 or time.sleep(1))
    endings = Counter(each["error"] for each in audit.show(log, type="delivery"))
    assert set(endings) == {"", "too many incidents were waiting"}
    assert endings[""] > 10_000
