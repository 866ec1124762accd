"""`agentbox serve`: /run_code from verl's own client, and what guards it."""

import base64
import contextlib
import importlib.util
import json
import logging
import socket
import string
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from manual import snippets
from prometheus_client.parser import text_string_to_metric_families
from serving import TOKEN, serving
from support import PATIENCE, REPOSITORY, TEST_ADDRESS, Sleeper, command, eventually

import agentbox
from agentbox._commands.serve.log_filter import RepeatFilter


@pytest.fixture(scope="module")
def verl():
    """Its client's own file, since importing the package needs PyTorch."""
    path = REPOSITORY / ".venv/verl/verl/utils/reward_score/sandbox_fusion/utils.py"
    spec = importlib.util.spec_from_file_location("verl_client", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def url_for_verl(server):
    given = snippets("verl", "sh")[1].strip().partition("=")[2]
    url = string.Template(given).substitute(AGENTBOX_TOKEN=TOKEN)
    return url.replace(":8080", ":" + server.url.rpartition(":")[2])


def address_of(server):
    return "127.0.0.1", int(server.url.rpartition(":")[2])


@pytest.mark.parametrize(
    ("language", "code", "verdicts"),
    [
        ("python", "print(2 * int(input()))", [True, False]),
        ("python", "1 / 0", [-2, -2]),
        ("python", "while True: pass", [-3, -3]),
        ("python", "x = b'x' * (300 << 20); print(4)", [-2, -2]),
        ("nodejs", "console.log(4)", [True, False]),
        ("bash", "read n; echo $((n * 2))", [True, False]),
        ("cpp", '#include <cstdio>\nint main() { std::puts("4"); }', [True, False]),
        ("cpp", "int main(", [-4, -4]),
        ("cuda", "", [-1, -1]),
    ],
)
def test_verls_client_gets_its_verdicts(verl, server, language, code, verdicts):
    cases = {"inputs": ["2", "3"], "outputs": ["4", "7"]}
    timeout = 1 if "while" in code else PATIENCE
    assert verl.check_correctness(url_for_verl(server), cases, code, timeout, 200, language)[0] == verdicts


def test_verls_wrapper_for_a_function_and_many_cases_at_once(verl, server):
    cases = {
        "fn_name": "double",
        "inputs": [str(n) for n in range(100)],
        "outputs": [2 * n for n in range(100)],
    }
    assert (
        verl.check_correctness(url_for_verl(server), cases, "def double(n): return 2 * n")[0] == [True] * 100
    )


def test_the_reply_has_sandbox_fusions_fields(server):
    given = base64.b64encode(b"\xff").decode()
    fetch = ["./out", "d/in", "missing", "/etc/passwd"]
    reply = server.run_code(
        "cat d/in d/in >out; echo hi; exit 3", "bash", files={"d/in": given}, fetch_files=fetch
    ).json()
    assert reply["run_result"].pop("execution_time") > 0 and reply["run_result"].pop("cpu_time") > 0
    assert reply == {
        "status": "Failed",
        "message": "",
        "compile_result": None,
        "run_result": {"status": "Finished", "return_code": 3, "stdout": "hi\n", "stderr": ""},
        "executor_pod_name": None,
        "files": {"./out": "//8=", "d/in": given},
    }
    slow = server.run_code("#include <regex>\nint main() {}", "cpp", compile_timeout=0.01).json()
    assert (slow["compile_result"]["status"], slow["run_result"]) == ("TimeLimitExceeded", None)


@pytest.mark.parametrize(
    "body",
    [
        "",
        "[]",
        "[" * 100_000,
        {"code": 1},
        {"language": "cobol"},
        {"run_timeout": 0},
        {"files": {"../a": ""}},
        {"files": {"a": "x"}},
        {"files": {"a": "!!!!"}},
        {"memory_limit_MB": "much"},
    ],
    ids=lambda body: str(body)[:30],
)
def test_a_bad_request_is_explained(server, body):
    data = body if isinstance(body, str) else json.dumps({"code": "", "language": "python"} | body)
    reply = server.ask("POST", "/run_code", data=data)
    assert reply.status_code == 422 and reply.json()["message"]


def test_all_but_health_needs_the_token(server):
    for wrong in ("", "Bearer", "Bearer wrong", f"Bearer {TOKEN}x", TOKEN, "Basic !", "Bearer é"):
        for method, path in [("POST", "/run_code"), ("GET", "/metrics"), ("GET", "/other")]:
            assert server.ask(method, path, headers={"Authorization": wrong}).status_code == 401
    assert server.ask("GET", "/metrics", headers={}, auth=(TOKEN, "")).status_code == 401
    assert server.ask("GET", "/metrics", headers={}, auth=("anyone", TOKEN)).status_code == 200
    assert server.ask("GET", "/health", headers={}).json() == {"status": "ok"}


@pytest.mark.parametrize(
    ("token", "flags", "words"),
    [
        ("", [], "set $AGENTBOX_TOKEN"),
        (TOKEN, ["--listen", f"{TEST_ADDRESS}:0"], "is not loopback"),
        (TOKEN, ["--listen", "0.0.0.0:0"], "is not loopback"),
        (TOKEN, ["--listen", "8080"], "is not ADDRESS:PORT"),
        (TOKEN, ["--tls-cert", "a"], "--tls-key"),
        (TOKEN, ["--tls-cert", "a", "--tls-key", "b"], "not a matching pair"),
        (TOKEN, ["--max-body", "0"], "--max-body"),
        (TOKEN, ["--tenant-token", "acme"], "give TENANT=VARIABLE"),
        (TOKEN, ["--tenant-token", "acme=NOT_SET"], "set the variable that each --tenant-token names"),
        (
            TOKEN,
            ["--tenant-token", "a=AGENTBOX_TOKEN", "--tenant-token", "b=AGENTBOX_TOKEN"],
            "is also another's",
        ),
    ],
)
def test_it_refuses_to_start_unsafely(token, flags, words, monkeypatch):
    monkeypatch.setenv("AGENTBOX_TOKEN", token)
    ran = command("serve", *flags)
    assert ran.returncode == 125 and words in ran.stderr, ran.stderr


def test_a_tenants_token_acts_for_that_tenant_alone(monkeypatch):
    monkeypatch.setenv("ACME_TOKEN", "token-of-acme")
    as_acme = {"Authorization": "Bearer token-of-acme"}
    with serving("--tenant-token", "acme=ACME_TOKEN", "--tenant", "usual", "--audit-log", "log") as server:
        assert server.ask("POST", "/run_code", headers=as_acme, json={"code": "", "language": "python"}).ok
        assert server.ask("GET", "/metrics", headers=as_acme).status_code == 403
        with server.sandbox(remote={"token_env": "ACME_TOKEN"}) as box:
            assert box.run("").ok and box.run("", tenant="acme").ok
            with box.session() as session:
                assert session.run("1").ok
            for as_another in (lambda: box.run("", tenant="other"), lambda: box.session(tenant="other")):
                with pytest.raises(agentbox.PolicyError, match="is for 'acme' alone"):
                    as_another()
        with server.sandbox() as box:
            assert box.run("").ok and box.run("", tenant="other").ok
    tenants = [each["tenant"] for each in agentbox.audit.show("log", type="start")]
    assert tenants == ["acme"] * 5 + ["usual", "other"]


def test_the_main_token_can_be_tied_to_a_tenant():
    with serving("--tenant-token", "acme=AGENTBOX_TOKEN") as server, server.sandbox() as box:
        assert box.run("").ok
        with pytest.raises(agentbox.PolicyError, match="is for 'acme' alone"):
            box.run("", tenant="other")


HALF_A_BODY = b"POST /run_code HTTP/1.1\r\nHost: a\r\n%sContent-Length: 99\r\n\r\n{"


@pytest.mark.parametrize(
    ("sent", "has_tls"),
    [
        (b"", False),
        (b"POST /run_code HTTP/1.1\r\nHost", False),
        (HALF_A_BODY % b"", False),
        (b"\0 no HTTP\r\n\r\n", False),
        (b"GET /health HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: other\r\n\r\n", False),
        (b"GET /v1/remote HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n", False),
        (b"\x16\x03\x01\x02\x00", True),
    ],
    ids=["silent", "head", "body", "garbage", "upgrade", "websocket", "handshake"],
)
def test_strangers_connections_neither_stop_it_nor_reach_its_log(world, sent, has_tls):
    tls = ["--tls-cert", world.folder / "server.pem", "--tls-key", world.folder / "server.key"]
    with (
        serving(*tls * has_tls, launcher=["prlimit", "--nofile=256"]) as server,
        contextlib.ExitStack() as stack,
    ):
        for _ in range(270):
            stack.enter_context(socket.create_connection(address_of(server))).sendall(sent)
        order = {"code": "print(1)", "language": "python"}
        reply = server.ask("POST", "/run_code", json=order, verify=world.ca).json()
        assert reply["run_result"]["stdout"] == "1\n"


def test_a_stalled_request_holds_up_nobody_and_is_dropped_but_a_long_call_is_not():
    with (
        serving("--parallel", "2") as server,
        ThreadPoolExecutor() as pool,
        contextlib.ExitStack() as stack,
    ):
        silent, *stalled = (
            stack.enter_context(socket.create_connection(address_of(server), PATIENCE)) for _ in range(5)
        )
        for each in stalled:
            each.sendall(HALF_A_BODY % f"Authorization: Bearer {TOKEN}\r\n".encode())
        long_call = pool.submit(server.run_code, "sleep 13", "bash", run_timeout=PATIENCE)
        assert server.run_code("").json()["status"] == "Success"
        assert server.active("calls") >= len(stalled)
        assert silent.recv(1) == b""
        assert {each.recv(12) for each in stalled} == {b"HTTP/1.1 408"}
        assert long_call.result().json()["status"] == "Success"


def test_an_error_that_repeats_is_logged_once():
    once = RepeatFilter()
    records = [logging.makeLogRecord({"pathname": "a", "lineno": line}) for line in (1, 1, 2, 1)]
    assert [once.filter(each) for each in records] == [True, False, True, False]


def test_beyond_loopback_with_tls_or_the_opt_out(world):
    tls = ["--tls-cert", world.folder / "server.pem", "--tls-key", world.folder / "server.key"]
    for flags, scheme in [(tls, "https:"), (["--insecure"], "http:")]:
        with serving(*flags, listen=f"{TEST_ADDRESS}:0") as server:
            assert server.url.startswith(scheme) and server.ask("GET", "/health", verify=world.ca).ok


def test_a_request_cannot_pass_the_ceiling_and_is_counted_and_recorded(tmp_path):
    with serving(
        "--timeout", "1s", "--memory", "100MiB", "--max-body", "10KiB", "--audit-log", "log"
    ) as server:
        assert (
            server.run_code("while 1: pass", run_timeout=1e9).json()["run_result"]["status"]
            == "TimeLimitExceeded"
        )
        assert (
            server.run_code("b'x' * (300 << 20)", memory_limit_MB=10**30).json()["run_result"]["return_code"]
            == 137
        )
        assert server.run_code("#" * 11_000).status_code == 413
        assert server.ask("POST", "/run_code", data=iter([b" " * 6000] * 2)).status_code == 413
        server.run_code("open('/usr/marker', 'w')")
        families = {each.name for each in text_string_to_metric_families(server.ask("GET", "/metrics").text)}
        assert families >= {"agentbox_calls", "agentbox_call_seconds", "process_open_fds"}
        assert server.metric('agentbox_calls_total{outcome="timeout"}') == 1
        assert server.metric('agentbox_violations_total{kind="write",severity="high"}') == 1
        assert server.metric('agentbox_refusals_total{reason="size"}') == 2
    assert command("audit", "verify", "log").returncode == 0
    assert "/usr/marker" in (tmp_path / "log").read_text()


def test_overload_is_refused_at_once_and_verl_tries_again(verl):
    sleeper = Sleeper()
    body = json.dumps({"code": " ".join(sleeper.argv), "language": "bash", "run_timeout": 60})
    request = f"POST /run_code HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    with serving("--parallel", "1", "--queue", "1") as server, ThreadPoolExecutor() as pool:
        with socket.create_connection(address_of(server)) as holder:
            holder.sendall(request.encode())
            eventually(sleeper.pids)
            queued = pool.submit(server.run_code, "print(1)")
            eventually(lambda: server.active("waiting") == 1)
            refused = server.run_code("print(2)")
            assert (refused.status_code, refused.headers["Retry-After"]) == (504, "1")
            retried = pool.submit(verl.call_sandbox_api, url_for_verl(server), "print(3)", None, 10, 10, 128)
            eventually(lambda: server.metric('agentbox_refusals_total{reason="busy"}') >= 2)
        eventually(lambda: not sleeper.pids())  # Its client has hung up.
        assert queued.result().json()["run_result"]["stdout"] == "1\n"
        assert retried.result()[0]["run_result"]["stdout"] == "3\n"


def test_it_exits_after_one_task():
    with serving("--once") as server:
        assert server.run_code("", "cobol", run_timeout=0).status_code == 422
        assert server.run_code("print(42)").json()["run_result"]["stdout"] == "42\n"
        assert server.process.wait(PATIENCE) == 0
        with pytest.raises(requests.ConnectionError):
            server.run_code("")


def test_stopping_it_ends_its_cells_and_answers_everyone():
    sleeper = Sleeper()
    with ThreadPoolExecutor() as pool, serving("--parallel", "1") as server:
        running = pool.submit(server.run_code, " ".join(sleeper.argv), "bash", run_timeout=60)
        eventually(sleeper.pids)
        queued = pool.submit(server.run_code, "")
        eventually(lambda: server.active("waiting") == 1)
    assert (running.result().json()["status"], queued.result().status_code) == ("SandboxError", 504)
    eventually(lambda: not sleeper.pids())
