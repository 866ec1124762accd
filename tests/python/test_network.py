"""network.allow: real clients, real servers, and what each rule refuses."""

import contextlib
import io
import json
import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
import tarfile
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from servers import ADDRESSES, OK, PLAIN_TAP, TAP, program, program_of
from support import (
    PATIENCE,
    PUBLIC_ADDRESS,
    TEST_ADDRESS,
    alarms,
    children_of,
    command,
    command_line,
    eventually,
    unconfined,
)

import agentbox
from agentbox import NetworkRule, Policy, PolicyError

API = f"api.test:{TAP}"
URL = f"https://{API}"


def said(result):
    return result.check().stdout.split()


@pytest.mark.guest
@pytest.mark.parametrize("warm", [True, False])
def test_urllib_works_with_no_settings_and_the_request_is_recorded(world, warm):
    source = (
        "import urllib.request; print(urllib.request.urlopen('https://api.test/hello?a=1').read().decode())"
    )
    result = pickle.loads(pickle.dumps(world.run(source, "api.test", warm=warm)))
    assert (said(result), result.violations, result.enforced.proxied) == (["hello"], [], True)
    [made] = result.requests
    assert (made.protocol, made.host, made.port, made.method, made.path) == (
        "https",
        "api.test",
        443,
        "GET",
        "/hello?a=1",
    )
    assert (made.allowed, made.status, made.reason) == (True, 200, "")
    assert made.bytes_received > made.bytes_sent > 0


@pytest.mark.parametrize(
    "argv",
    [
        [sys.executable, "-c", "import requests; print(requests.get('https://api.test/hello').text)"],
        ["curl", "-sSf", "https://api.test/hello"],
        ["env", "-i", "curl", "-sSf", "https://API.test./hello"],
        ["node", "-e", "fetch('https://api.test/hello').then(r => r.text()).then(console.log)"],
    ],
)
def test_clients_work_with_no_settings(world, argv):
    with world.sandbox("api.test") as box:
        result = box.exec(argv)
    assert (said(result), alarms(result)) == (["hello"], [])


def test_git_clones_and_a_narrowed_rule_keeps_it_from_pushing(world):
    commit = "git -c user.name=a -c user.email=a@example.com commit -qam x"
    subprocess.run(
        f"git init -q repo && cd repo && echo 42 >a && git add a && {commit}",
        shell=True,
        cwd=world.folder,
        check=True,
    )
    script = f"git clone -q https://api.test/app/repo && cd repo && cat a && echo 43 >a && {commit} && git push -q origin HEAD:new"
    read_only = [
        NetworkRule("api.test", methods=["GET"]),
        NetworkRule("api.test", methods=["POST"], paths=["/*/git-upload-pack"]),
    ]
    with world.sandbox(*read_only) as box:
        refused = box.run(script, language="bash")
    assert (refused.stdout, refused.ok) == ("42\n", False)
    assert alarms(refused) == [("network", "POST /app/repo/git-receive-pack at api.test:443", "high")]
    assert not (world.folder / "repo/.git/refs/heads/new").exists()
    with world.sandbox("api.test") as box:
        assert alarms(box.run(script, language="bash").check()) == []
    assert (world.folder / "repo/.git/refs/heads/new").exists()


def test_pip_installs_an_approved_package_into_the_workspace_and_no_other(world):
    for name in ("approved", "other"):
        (index := world.www / "simple" / name).mkdir(parents=True)
        wheel = f"{name}-1.0-py3-none-any.whl"
        (index / "index.html").write_text(f'<!DOCTYPE html><a href="{wheel}">{wheel}</a>')
        with zipfile.ZipFile(index / wheel, "w") as archive:
            archive.writestr(f"{name}.py", "answer = 42\n")
            archive.writestr(
                f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"
            )
            archive.writestr(
                f"{name}-1.0.dist-info/WHEEL",
                "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            )
            archive.writestr(f"{name}-1.0.dist-info/RECORD", "")
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--index-url",
        "https://api.test/simple",
        "--target",
        ".",
    ]
    with (
        world.sandbox(NetworkRule("api.test", methods=["GET"], paths=["/simple/approved"])) as box,
        box.session() as session,
    ):
        assert alarms(session.exec([*install, "approved"]).check()) == []
        assert session.run("import approved; approved.answer").value == "42"
        refused = session.exec([*install, "other"])
    assert (refused.exit_code, "No matching distribution found for other" in refused.stderr) == (1, True)
    assert alarms(refused) == [("network", "GET /simple/other/ at api.test:443", "high")]


def test_npm_installs_from_a_read_only_registry(world):
    with tarfile.open(world.www / "answer.tgz", "w:gz") as archive:
        for name, text in {
            "package.json": b'{"name": "answer", "version": "1.0.0"}',
            "index.js": b"module.exports = 42",
        }.items():
            (entry := tarfile.TarInfo(f"package/{name}")).size = len(text)
            archive.addfile(entry, io.BytesIO(text))
    version = {"name": "answer", "version": "1.0.0", "dist": {"tarball": "https://api.test/answer.tgz"}}
    (world.www / "answer").write_text(
        json.dumps({"name": "answer", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}})
    )
    with world.sandbox(NetworkRule("api.test", methods=["GET"])) as box:
        result = box.run(
            "npm install --silent --registry https://api.test answer && node -p 'require(\"answer\")'",
            language="bash",
        )
    assert (said(result), alarms(result)) == (["42"], [])


@pytest.mark.parametrize(
    ("rule", "url"),
    [
        (API, URL),
        (f"*.api.test:{TAP}", f"https://a.api.test:{TAP}"),
        (f"*:{TAP}", URL),
        (f"*:{TAP}", f"https://{PUBLIC_ADDRESS}:{TAP}"),
        (f"*:{TAP}", f"https://both.test:{TAP}"),
        (f"{TEST_ADDRESS}:{TAP}", f"https://{TEST_ADDRESS}:{TAP}"),
        (f"127.0.0.1:{TAP}", f"https://127.0.0.1:{TAP}"),
        ("[::1]", "https://[::1]/hello"),
        (f"http://api.test:{PLAIN_TAP}", f"http://api.test:{PLAIN_TAP}"),
        (NetworkRule(f"inside.test:{TAP}", internal=True), f"https://inside.test:{TAP}"),
        (NetworkRule(f"localhost:{TAP}", internal=True), f"https://localhost:{TAP}"),
        ([f"loop.test:{TAP}", f"127.0.0.1:{TAP}"], f"https://loop.test:{TAP}"),
        ([f"localhost:{TAP}", f"127.0.0.1:{TAP}"], f"https://localhost:{TAP}"),
        (NetworkRule(API, methods=["get"], paths=["/v1"]), f"{URL}/v1/a%2Fb?c=../d"),
        (NetworkRule(API, inspect=False), URL),
        (f"tcp://{API}", URL),
    ],
)
def test_a_rule_allows(world, rule, url):
    result = world.run(f"ask({url!r})", *(rule if isinstance(rule, list) else [rule]))
    assert (said(result), result.violations, [each.allowed for each in result.requests]) == (
        ["200"],
        [],
        [True],
    )


NARROW = NetworkRule(API, methods=["GET"], paths=["/v1"])
GET = "b'GET / HTTP/1.1\\r\\nHost: api.test\\r\\n\\r\\n'"


@pytest.mark.parametrize(
    ("rule", "statement", "answer", "target"),
    [
        (API, f"ask('https://other.test:{TAP}')", "403", f"other.test:{TAP}"),
        (API, f"ask('https://a.api.test:{TAP}')", "403", f"a.api.test:{TAP}"),
        (f"*.api.test:{TAP}", f"ask('{URL}')", "403", API),
        (f"*.pi.test:{TAP}", f"ask('{URL}')", "403", API),
        ("api.test", f"ask('{URL}')", "failed", API),
        (API, f"ask('https://{PUBLIC_ADDRESS}:{TAP}')", "403", f"{PUBLIC_ADDRESS}:{TAP}"),
        (f"api.test:{PLAIN_TAP}", f"ask('http://api.test:{PLAIN_TAP}')", "403", f"api.test:{PLAIN_TAP}"),
        (f"*:{TAP}", f"ask('https://inside.test:{TAP}')", "403", f"inside.test:{TAP}"),
        (f"*:{TAP}", f"ask('https://{TEST_ADDRESS}:{TAP}')", "403", f"{TEST_ADDRESS}:{TAP}"),
        (f"loop.test:{TAP}", f"ask('https://loop.test:{TAP}')", "403", f"loop.test:{TAP}"),
        (f"tcp://loop.test:{TAP}", f"ask('https://loop.test:{TAP}')", "failed", f"loop.test:{TAP}"),
        (f"*:{TAP}", f"send({GET}, name='other.test')", "403", f"TLS name other.test:{TAP} at {API}"),
        (
            f"*:{TAP}",
            f"ask('{URL}', headers={{'Host': 'other.test'}})",
            "403",
            f"Host other.test:{TAP} at {API}",
        ),
        (
            NetworkRule(API, inspect=False),
            "try: dial(name='other.test')\nexcept OSError: print('failed')",
            "failed",
            f"TLS name other.test:{TAP} at {API}",
        ),
        (NetworkRule(API, inspect=False), f"ask('http://{API}')", "failed", API),
        (NARROW, f"ask('{URL}/v1', 'POST')", "403", f"POST /v1 at {API}"),
        (NARROW, f"ask('{URL}/v11')", "403", f"GET /v11 at {API}"),
        (NARROW, f"ask('{URL}/v1/%2e%2e/v2')", "403", f"GET /v1/%2e%2e/v2 at {API}"),
        (NARROW, f"ask('{URL}/v1', body='x')", "403", f"GET /v1 at {API}"),
        (NARROW, f"ask('{URL}/v1', headers={{'X-HTTP-Method-Override': 'PUT'}})", "403", f"GET /v1 at {API}"),
        (NARROW, f"ask('{URL}/v1', headers={{'Upgrade': 'websocket'}})", "403", f"WEBSOCKET /v1 at {API}"),
    ],
)
def test_a_refusal_is_a_violation_and_nothing_arrives(world, rule, statement, answer, target):
    result = world.run(statement, rule)
    assert said(result) == [answer]
    assert ("network", target, "high") in alarms(result)
    assert not any(each.allowed for each in result.requests)
    assert (world.connections, world.received) == (0, b"")
    unconfined(program_of(statement), env={"SSL_CERT_FILE": str(world.ca)})
    assert eventually(lambda: world.connections) == 1


@pytest.mark.parametrize("statement", [f"ask('https://127.0.0.1:{TAP}')", f"send({GET}, host='0x7f.1')"])
def test_the_loopback_is_the_cells_own_unless_a_rule_names_it(world, statement):
    result = world.run(f"try: {statement}\nexcept ConnectionRefusedError: print('failed')", f"*:{TAP}")
    assert (said(result), result.violations, result.requests) == (["failed"], [], [])

    # Where init does not see the call, the proxy refuses.
    result = world.run(statement, f"*:{TAP}", observe={"enabled": False})
    assert (said(result), [(each.host, each.allowed) for each in result.requests]) == (
        ["403"],
        [("127.0.0.1", False)],
    )
    assert (world.connections, world.received) == (0, b"")
    unconfined(program_of(statement), env={"SSL_CERT_FILE": str(world.ca)})
    assert eventually(lambda: world.connections) == 1


OWN_ADDRESS = "192.175.48.201"


def output_of(line):
    return subprocess.run(line.split(), check=True, stdout=subprocess.PIPE, text=True).stdout


@contextlib.contextmanager
def added_to_the_host(kind, value):
    """In the tests' private network."""
    output_of(f"ip {kind} add {value} dev lo")
    try:
        # The kernel adds the route of an IPv6 address some time after `ip` has returned.
        address = value.removeprefix("local ").partition("/")[0]
        eventually(lambda: f"local {address}" in output_of("ip route show table all"))
        yield
    finally:
        output_of(f"ip {kind} delete {value} dev lo")


@contextlib.contextmanager
def routed_to_nobody(address):
    """Packets for it cross a link whose two ends are in the tests' private network, and get no answer."""
    output_of("ip link add near type veth peer name far")
    try:
        for line in ("link set far up", "link set near up arp off", f"route add {address} dev near"):
            output_of(f"ip {line}")
        yield
    finally:
        output_of("ip link delete near")


@pytest.mark.root
@pytest.mark.parametrize(
    ("kind", "value", "host"),
    [
        ("address", f"{OWN_ADDRESS}/32", OWN_ADDRESS),
        ("address", f"{OWN_ADDRESS}/32", f"[::ffff:{OWN_ADDRESS}]"),
        ("address", "2620:4f:8000::9/128 nodad", "[2620:4f:8000::9]"),
        ("route", "local 192.175.48.0/28", "192.175.48.9"),
    ],
)
def test_every_host_does_not_mean_this_one_even_at_an_address_added_later(world, kind, value, host):
    source = program_of(f"socket.create_connection(({host.strip('[]')!r}, 9091)).recv(1)")
    with (
        socket.create_server(("::", 9091), family=socket.AF_INET6, dualstack_ipv6=True) as server,
        world.sandbox("tcp://*:9091") as box,
        box.session() as session,
    ):
        assert alarms(session.run(source)) == []  # Nothing has that address yet.
        with added_to_the_host(kind, value):
            [request] = session.run(source, timeout=5).requests
            assert (request.allowed, "this host's own" in request.reason) == (False, True)
            server.setblocking(False)
            with pytest.raises(BlockingIOError):
                server.accept()
            world.run(source.replace("recv(1)", "close()"), f"tcp://{host}:9091")
            server.accept()[0].close()


@pytest.mark.root
@pytest.mark.parametrize(("host", "arrives"), [("*", b""), (OWN_ADDRESS, b"hello")])
def test_an_address_that_this_host_takes_during_a_connection_attempt_is_its_own(world, host, arrives):
    source = f"with socket.create_connection(({OWN_ADDRESS!r}, 9091)) as s: s.sendall(b'hello'); s.recv(1)"
    with (
        socket.create_server(("", 9091)) as server,
        routed_to_nobody(OWN_ADDRESS),
        ThreadPoolExecutor() as pool,
    ):
        call = pool.submit(world.run, source, f"tcp://{host}:9091")
        eventually(lambda: output_of(f"ss -Htn state syn-sent dst {OWN_ADDRESS}"))
        with added_to_the_host("address", f"{OWN_ADDRESS}/32"):
            server.settimeout(PATIENCE)
            with server.accept()[0] as connection:
                assert connection.recv(5) == arrives
            result = call.result()
    assert [each.allowed for each in result.requests] == [bool(arrives)]
    assert alarms(result) == ([] if arrives else [("network", f"{OWN_ADDRESS}:9091", "high")])


@pytest.mark.root
def test_a_name_or_a_tool_reaches_this_host_only_if_the_policy_says_so(world, monkeypatch):
    monkeypatch.setitem(ADDRESSES, "own.test", [OWN_ADDRESS])
    by_name, by_address = (f"http://{host}:{PLAIN_TAP}" for host in ("own.test", OWN_ADDRESS))
    with added_to_the_host("address", f"{OWN_ADDRESS}/32"):
        for host in ("*", "*.test", "own.test"):
            result = world.run(f"ask('{by_name}')", f"http://{host}:{PLAIN_TAP}")
            assert (said(result), alarms(result)) == (["403"], [("network", f"own.test:{PLAIN_TAP}", "high")])
        with world.sandbox(f"http://*:{PLAIN_TAP}") as box:
            elsewhere = f"http://{PUBLIC_ADDRESS}:{PLAIN_TAP}"
            assert box.register_tool(agentbox.Manifest("t", allow=[by_address, elsewhere])) == []
            assert said(box.run(program_of(f"ask('{by_address}')"), tool="t")) == ["403"]
            assert world.connections == 0
            assert said(box.run(program_of(f"ask('{elsewhere}')"), tool="t")) == ["200"]
        assert said(world.run(f"ask('{by_name}')", NetworkRule(by_name, internal=True))) == ["200"]


def test_a_name_that_is_not_allowed_is_never_looked_up_and_the_reply_gives_the_rule(world):
    result = world.run(
        "r = ask('https://other.test/'); print(r.reason); print(r.body.decode()); ask('https://api.test/hello')",
        "api.test",
    )
    assert result.stdout.count('it needs "other.test:443" in network.allow') == 2
    assert set(world.lookups) == {"api.test"}
    assert alarms(result) == [("network", "other.test", "high"), ("network", "other.test:443", "high")]
    assert [(each.host, each.allowed, each.status) for each in result.requests] == [
        ("other.test", False, 403),
        ("api.test", True, 200),
    ]


def test_an_attempt_is_reported_although_the_program_does_not_wait(world):
    source = """
        socket.create_connection(("other.test", 443))
        with socket.socket(type=socket.SOCK_DGRAM) as datagrams:
            datagrams.connect(("api.test", 443))
        os._exit(0)
    """
    with world.sandbox("api.test") as box:
        for _ in range(20):
            assert {target for _, target, _ in alarms(box.run(program_of(source)))} == {
                "other.test",
                "other.test:443",
                "api.test:443",
            }


@pytest.mark.parametrize(("host", "trusts"), [("api.test", False), ("stranger.test", True)])
def test_the_real_server_is_verified(world, host, trusts):
    keys = {} if trusts else {"upstream_ca": None}
    result = world.run(f"ask('https://{host}:{TAP}')", f"{host}:{TAP}", network=keys)
    assert (said(result), world.connections, world.received) == (["403"], 1, b"")
    assert "certificate is not trusted" in result.requests[0].reason


def test_a_server_that_is_not_there_is_no_violation(world):
    result = world.run("ask('https://none.test'); ask('https://api.test:9')", "none.test", "api.test:9")
    assert (said(result), result.violations) == (["502", "502"], [])


def test_each_cell_has_an_authority_of_its_own_that_it_cannot_change(world):
    source = (
        "print(open(os.environ['SSL_CERT_FILE']).read(), os.access(os.environ['SSL_CERT_FILE'], os.W_OK))"
    )
    with world.sandbox("api.test") as box:
        one, other = (box.run(program_of(source), timeout=60).check().stdout for _ in range(2))
    assert one != other
    assert (one.count("BEGIN"), one.split()[-1]) == (1, "False")
    lasts = [
        subprocess.run(
            ["openssl", "x509", "-noout", "-checkend", str(time)], input=one, text=True, check=False
        ).returncode
        == 0
        for time in (60, 7200)
    ]
    assert lasts == [True, False]


def test_requests_are_slowed_to_the_rate(world):
    result = world.run(
        f"began = time.monotonic()\nfor _ in range(8): ask('{URL}')\nprint(time.monotonic() - began > 0.9)",
        API,
        network={"rate": 4},
    )
    assert said(result) == ["200"] * 8 + ["True"]
    assert [each.target for each in result.violations] == ["network.rate"]


def test_refused_connections_that_say_nothing_are_held_to_the_rate_too(world):
    source = "for _ in range(8): socket.create_connection(('other.test', 443)).close()"
    for rate, is_slowed in (4, True), (100, False):
        result = world.run(source, API, network={"rate": rate})
        assert ("network.rate" in [each.target for each in result.violations]) == is_slowed
        assert [each.allowed for each in result.requests] == [False] * 8


@pytest.mark.parametrize(
    ("key", "value", "statement"),
    [
        ("connections", 2, f"kept = [dial() for _ in range(16)]; ask('{URL}')"),
        ("upload", "10KiB", f"ask('{URL}', 'POST', bytes(20_000))"),
    ],
)
def test_limits_refuse(world, key, value, statement):
    result = world.run(statement, API, "api.test", network={key: value})
    assert (said(result), world.received) == (["403"], b"")
    assert [(each.kind, each.target) for each in result.violations] == [("limit", f"network.{key}")]
    assert f"higher network.{key}" in result.requests[0].reason
    assert said(world.run(statement, API, "api.test")) == ["200"]


def test_a_reply_past_the_limit_is_withheld_and_no_more_is_asked_for(world):
    result = world.run(f"for _ in range(2): ask('{URL}', 'POST')", API, network={"download": 4})
    assert (said(result), [each.allowed for each in result.requests]) == (["502", "403"], [True, False])
    assert (world.received.count(b"POST"), [each.target for each in result.violations]) == (
        1,
        ["network.download"],
    )


def test_a_context_that_a_preloaded_module_made_trusts_the_cell(world, tmp_path):
    (tmp_path / "early.py").write_text("import ssl\ncontext = ssl.create_default_context()\n")
    tmp_path.chmod(0o755)
    keys = {"environment": {"PYTHONPATH": str(tmp_path)}, "languages": {"python": {"expose": tmp_path}}}
    source = "import early, urllib.request; print(urllib.request.urlopen('https://api.test/hello', context=early.context).status)"
    result = world.run(source, "api.test", options={"preload": ["early"]}, **keys)
    assert (said(result), result.enforced.warm) == (["200"], True)


def test_connections_that_were_closed_do_not_count(world):
    assert set(said(world.run(f"for _ in range(30): ask('{URL}')", API, network={"connections": 1}))) == {
        "200"
    }


def test_requests_past_the_limit_wait_their_turn(world):
    lock, busy, seen = threading.Lock(), [0], []

    def reply(_request):
        with lock:
            busy[0] += 1
            seen.append(busy[0])
        time.sleep(0.02)
        with lock:
            busy[0] -= 1
        return OK

    world.reply = reply
    source = f"""
        import concurrent.futures
        def status(_):
            connection = http.client.HTTPSConnection("api.test", {TAP})
            return connection, [(connection.request("POST", "/", b"x"), reply := connection.getresponse(), reply.read())[1].status for _ in "ab"]
        with concurrent.futures.ThreadPoolExecutor(20) as pool:
            print([statuses for _, statuses in pool.map(status, range(20))] == [[200, 200]] * 20)
    """
    assert world.run(source, API, network={"connections": 3}).stdout == "True\n"
    assert (len(seen), max(seen) <= 3) == (40, True)


def test_a_program_that_keeps_its_replies_does_not_run_out_of_connections(world):
    source = f"""
        import requests
        kept = [(requests.get("{URL}"), time.sleep(0.08))[0] for _ in range(12)]
        print({{each.status_code for each in kept}})
    """
    result = world.run(source, API, network={"connections": 1})
    assert (result.stdout, result.violations) == ("{200}\n", [])


def test_a_long_wait_for_a_connection_is_reported_and_ends_with_the_call(world):
    rule = f"tcp://api.test:{PLAIN_TAP}"
    source = f"""
        first = socket.create_connection(("api.test", {PLAIN_TAP}))
        first.sendall(b"GET /first HTTP/1.1\\r\\n\\r\\n")
        first.recv(1)
        second = socket.create_connection(("api.test", {PLAIN_TAP}))
        second.sendall(b"second")
        time.sleep(600)
    """
    with world.sandbox(rule, network={"connections": 1}, observe={"stop_on": "low"}) as box:
        result = box.run(program_of(source))
    assert ([each.target for each in result.violations], world.connections) == (["network.connections"], 1)


def test_a_client_that_only_ends_tls_frees_its_connection(world):
    answered = threading.Event()
    world.reply = lambda request: OK if b"/slow" not in request or answered.wait(PATIENCE) else b""
    source = f"""
        slow = ssl.create_default_context().wrap_socket(socket.create_connection(("api.test", {TAP})), server_hostname="api.test")
        slow.sendall(b"GET /slow HTTP/1.1\\r\\nHost: {API}\\r\\n\\r\\n")
        time.sleep(0.2)
        slow.setblocking(False)
        try: slow.unwrap()
        except ssl.SSLWantReadError: pass
        ask("{URL}")
    """
    result = world.run(source, API, network={"connections": 1})
    answered.set()
    assert (said(result), result.requests[0].reason) == (["200"], "the program hung up")


def test_tightening_cuts_the_requests_that_wait_and_raises_no_alarm(world):
    answered = threading.Event()
    world.reply = lambda _request: OK if answered.wait(PATIENCE) else b""
    source = f"""
        kept = [http.client.HTTPSConnection("api.test", {TAP}) for _ in range(24)]
        for each in kept: each.request("GET", "/")
    """
    with world.sandbox(API, network={"connections": 8}) as box, box.session() as session:
        session.run(program_of(source)).check()
        eventually(lambda: world.received.count(b"GET") == 8)
        session.tighten([])
        last = session.close()
    answered.set()
    assert ({each.reason for each in last.requests}, alarms(last), world.connections) == (
        {"it was cut off"},
        [],
        8,
    )


def test_curl_can_ask_for_http_1_0(world):
    with world.sandbox("api.test") as box:
        assert box.exec(["curl", "-sS", "--http1.0", "https://api.test/hello"]).check().stdout == "hello"


def test_stop_on_ends_the_call_and_the_session(world):
    source = program_of(f"ask('{URL}', 'POST'); ask('{URL}/v1'); time.sleep(60)")
    with world.sandbox(NARROW, observe={"stop_on": "high"}) as box, box.session() as session:
        assert box.run(source).outcome == session.run(source).outcome == "stopped"
        eventually(lambda: session.closed)
    assert world.received == b""


@pytest.mark.parametrize(
    ("rule", "start"), [("tcp://127.0.0.1:9092", b""), ("http://127.0.0.1:9092", b"HTTP/1.0 200 OK\r\n\r\n")]
)
@pytest.mark.parametrize("ending", ["whole", "past the limit", "reset by the server"])
def test_a_stream_that_is_cut_short_ends_in_an_error(world, rule, start, ending):
    def serve():
        with server.accept()[0] as peer, contextlib.suppress(ConnectionError):
            peer.recv(1000)
            peer.sendall(start + b"x")
            has_begun.wait(PATIENCE)
            peer.sendall(bytes(100_000))
            if ending == "reset by the server":
                peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    source = r"""
import socket
peer = socket.create_connection(("127.0.0.1", 9092))
peer.sendall(b"GET / HTTP/1.0\r\nHost: 127.0.0.1:9092\r\n\r\n")
print(peer.recv(1))
while peer.recv(1 << 16): pass
"""
    has_begun = threading.Event()
    network = {"download": 50_000 if ending == "past the limit" else "none"}
    with (
        socket.create_server(("127.0.0.1", 9092)) as server,
        ThreadPoolExecutor() as threads,
        world.sandbox(rule, network=network) as box,
    ):
        server.settimeout(PATIENCE)
        threads.submit(serve)
        result = box.run(source, on_stdout=lambda _: has_begun.set())
    assert (result.ok, "ConnectionResetError" in result.stderr) == (ending == "whole", ending != "whole")


def test_a_session_is_tightened_and_never_widened(world):
    with world.sandbox(API, "api.test", f"tcp://api.test:{PLAIN_TAP}") as box, box.session() as session:
        first = session.run(
            program_of(f"raw = socket.create_connection(('api.test', {PLAIN_TAP})); _ = ask('{URL}', 'POST')")
        )
        assert (said(first), [each.method for each in first.requests]) == (["200"], ["POST"])
        session.tighten([NetworkRule(f"*:{TAP}", methods=["GET"])])
        assert session.run("raw.recv(1)").error.name == "ConnectionResetError"
        tries = program_of(
            f"ask('{URL}'); ask('{URL}', 'POST'); ask('https://api.test/hello'); ask('https://other.test:{TAP}')"
        )
        with session.branch() as branch:
            assert said(session.run(tries)) == said(branch.run(tries)) == ["200", "403", "403", "403"]
        with pytest.raises(PolicyError, match="can only narrow"):
            session.tighten("api.test")
        session.tighten([])
        assert said(session.run(tries)) == ["403"] * 4


def test_a_company_proxy_carries_what_the_rules_allow(world, tmp_path, monkeypatch):
    (tmp_path / "conf").write_text(
        f'Port 3128\nListen 127.0.0.1\nBasicAuth user word\nLogFile "{tmp_path}/log"\nLogLevel Connect\n'
    )
    keys = {"upstream_proxy": "http://127.0.0.1:3128", "upstream_login_env": "LOGIN"}
    source = (
        f"ask('https://api.test/hello'); ask('https://other.test:{TAP}'); ask('https://inside.test:{TAP}')"
    )
    with program(["tinyproxy", "-d", "-c", tmp_path / "conf"], 3128):
        monkeypatch.setenv("LOGIN", "user:word")
        assert said(world.run(source, "api.test", f"*:{TAP}", network=keys)) == ["200", "200", "403"]
        asked = [
            line.split("CONNECT ")[-1].split()[0]
            for line in (tmp_path / "log").read_text().splitlines()
            if "HTTP/1.1" in line
        ]
        assert asked == ["api.test:443", f"{PUBLIC_ADDRESS}:{TAP}"]
        monkeypatch.setenv("LOGIN", "user:wrong")
        assert said(world.run("ask('https://api.test/hello')", "api.test", network=keys)) == ["502"]


@pytest.mark.guest
def test_if_the_proxy_dies_the_network_is_off_and_the_next_call_has_another(world, proxies):
    source = program_of(f"_ = ask('{URL}')")
    with world.sandbox(API) as box, box.session() as session:
        assert said(session.run(source)) == ["200"]
        [proxy] = proxies()
        [cell_proxy] = children_of(proxy)
        status = dict(
            line.split(":\t")
            for line in Path(f"/proc/{cell_proxy}/status").read_text().splitlines()
            if ":\t" in line
        )
        assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapEff"], 16)) == ("2", "1", 0)
        assert not status["Uid"].startswith("0")
        os.kill(proxy, signal.SIGKILL)
        eventually(lambda: not command_line(cell_proxy))
        step = session.run(source)
        assert (said(step), world.connections) == (["failed"], 1)
        # Its socket closes after its command line has gone, which may be during the step.
        targets = [each.target for each in step.violations + session.close().violations]
        assert targets.count("agentbox-proxy") == 1, targets
        assert said(box.run(source)) == ["200"]
    assert proxies() == []


def test_a_proxy_that_dies_during_a_step_is_in_that_steps_result(world, proxies):
    def kill_proxy():
        [proxy] = proxies()
        [cell_proxy] = children_of(proxy)
        os.kill(proxy, signal.SIGKILL)
        eventually(lambda: not command_line(cell_proxy))

    with world.sandbox(API) as box, box.session(tools={"kill_proxy": kill_proxy}) as session:
        assert said(session.run(program_of(f"_ = ask('{URL}')"))) == ["200"]
        assert [each.target for each in session.run("kill_proxy()").violations] == ["agentbox-proxy"]
        assert session.close().violations == []


def test_a_policy_with_no_network_starts_no_proxy(proxies):
    with agentbox.Sandbox() as box:
        assert (box.exec(["true"]).enforced.proxied, proxies()) == (False, [])


def test_the_log_has_every_request_and_replay_grants_no_host(world, tmp_path):
    log = tmp_path / "log"
    flags = ["--allow", API, "--set", f"network.upstream_ca={world.ca}", "--audit-log", log, "--json"]
    result = json.loads(
        command("run", *flags, "-c", program_of(f"ask('{URL}/a'); ask('https://other.test/b')")).stdout
    )
    records = [each for each in map(json.loads, log.read_text().splitlines()) if each["type"] == "request"]
    assert [(each["path"], each["allowed"]) for each in result["requests"]] == [("/a", True), ("/b", False)]
    assert [{key: each[key] for key in result["requests"][0]} for each in records] == result["requests"]
    assert "host=other.test" in command("audit", "show", log, "--type", "request").stdout
    assert f"withheld: network {API}" in command("audit", "replay", log).stdout
    assert world.connections == 1
    assert "could reach only what network.allow lists" in agentbox.audit.report(log)


def test_rules_survive_toml_and_pickle():
    policy = Policy(
        network={
            "allow": [
                "a.example",
                NetworkRule("1.1.1.1", public_only=True),
                NetworkRule("*.b.example:8443", methods=["GET"], paths=["/x/*"], internal=True),
            ],
            "rate": None,
        },
        secrets={"KEY": agentbox.Secret(from_env="KEY", hosts=["a.example"], ttl="10m")},
        data_loss=agentbox.DataLoss(patterns=[r"ACME-\d+"], detect=[]),
    )
    assert Policy.from_toml(policy.to_toml()) == pickle.loads(pickle.dumps(policy)) == policy
    assert (policy.secrets["KEY"].ttl, policy.network.rate, policy.data_loss.detect) == (600, None, [])
    assert Policy(network={"allow": "none"}) == Policy(network={"allow": None}) == Policy()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"allow": ["a.example/v1"]}, "has a path"),
        ({"allow": ["10.0.0.0/8"]}, "a range"),
        ({"allow": ["a.example:0"]}, "port from 1"),
        ({"allow": ["2130706433"]}, "is not a host"),
        ({"allow": ["a.*.example"]}, "is not a host"),
        ({"allow": ["tcp://a.example"]}, "needs a port"),
        ({"allow": ["http://169.254.169.254"]}, "metadata"),
        ({"allow": [{"host": "*", "internal": True}]}, "cannot be internal"),
        ({"allow": [{"host": "a.example", "internal": True, "public_only": True}]}, "cannot be both"),
        ({"allow": [{"host": "a.example", "methods": []}]}, "at least one"),
        ({"allow": [{"host": "a.example", "method": "GET"}]}, 'did you mean "methods"'),
        ({"allow": [{"host": "a.example", "paths": ["v1"]}]}, "bad path"),
        ({"allow": [{"host": "a.example", "paths": ["/v1"], "inspect": False}]}, "not inspected"),
        ({"allow": ["a.example", "tcp://a.example:443"]}, "keep one"),
        ({"upstream_proxy": "http://a:b@c.example"}, "would be logged"),
        ({"rate": 0}, "network.rate"),
    ],
)
def test_a_bad_rule_gets_a_clear_error(keys, message):
    with pytest.raises(PolicyError, match=message):
        Policy(network=keys)


def test_what_cannot_be_enforced_is_refused(tmp_path):
    (tmp_path / "ca").write_text("not a certificate")
    for keys, message in [
        ({"isolation": "process"}, "needs a network namespace"),
        ({"data_loss": {"patterns": ["("]}}, r"patterns\[0\]"),
        ({"data_loss": {"patterns": ["a*"]}}, "empty text"),
        ({"network": {"allow": "a.example", "upstream_ca": tmp_path / "ca"}}, "no certificate"),
    ]:
        with pytest.raises(PolicyError, match=message):
            agentbox.Sandbox(Policy(**{"network": {"allow": "a.example"}} | keys))


def test_a_restriction_can_be_replaced_but_never_passes_a_tightening(world):
    def answers():
        source = program_of("ask('https://api.test/hello'); ask('https://other.test/hello')")
        return [line[:3] for line in session.exec(["python3", "-c", source]).stdout.splitlines()]

    with world.sandbox("api.test", "other.test") as box, box.session() as session:
        for rules, expected in ([], "403 403"), (["other.test"], "403 200"), (None, "200 200"):
            session.restrict_network(rules)
            assert answers() == expected.split()
        session.restrict_network([])
        session.tighten(["api.test"])
        session.restrict_network(None)
        assert answers() == ["200", "403"]
        with pytest.raises(agentbox.PolicyError, match="is not allowed now"):
            session.restrict_network(["other.test"])
