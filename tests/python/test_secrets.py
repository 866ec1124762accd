"""[secrets]: the cell has a placeholder, and the value goes only where it was declared."""

import base64
import gzip
import pickle
import time

import pytest
from servers import PLAIN_TAP, TAP, program_of
from support import IS_EMULATED, alarms, eventually

import agentbox
from agentbox import Policy, PolicyError
from agentbox.integrations._common import notes_on

VALUE = "real/value+0123456789"
API = f"api.test:{TAP}"
URL = f"https://{API}"
BEARER = "{'Authorization': 'Bearer ' + os.environ['KEY']}"


@pytest.fixture(autouse=True)
def variable(monkeypatch):
    monkeypatch.setenv("HOST_KEY", VALUE)


def secret(**keys):
    return {"KEY": {"from_env": "HOST_KEY", "hosts": ["api.test"]} | keys}


def answering(body, *fields):
    return b"HTTP/1.1 200 OK\r\n%bContent-Length: %d\r\n\r\n%b" % (
        b"".join(each + b"\r\n" for each in fields),
        len(body),
        body,
    )


def test_a_value_that_the_caller_passes_in_stays_out_of_the_log(world, tmp_path):
    with world.sandbox(API, secrets=secret(), options={"audit_log": tmp_path / "log"}) as box:
        box.run(f"# {VALUE}", env={"OTHER": VALUE}, input="visible")
    assert [word in (tmp_path / "log").read_text() for word in ("visible", VALUE)] == [True, False]


def test_the_server_gets_the_value_and_nothing_else_has_it(world, tmp_path):
    world.reply = lambda request: answering(request, b"X-Echo: " + VALUE.encode())
    source = f"""
        reply = ask("{URL}", headers={BEARER})
        print(reply.body[::-1], str(reply.headers)[::-1], open("/proc/self/environ").read()[::-1], os.environ["KEY"])
    """
    with world.sandbox(API, secrets=secret(), options={"audit_log": tmp_path / "log"}) as box:
        result = box.run(program_of(source)).check()
    assert f"Authorization: Bearer {VALUE}\r\n".encode() in world.received
    assert f"Bearer {'*' * len(VALUE)}"[::-1] in result.stdout
    assert VALUE[::-1] not in result.stdout  # Backwards, or the mask on output would hide a failure.
    assert (result.requests[0].secrets, result.violations) == (["KEY"], [])
    everything = [
        pickle.dumps(result),
        pickle.dumps(box.policy),
        repr(box).encode(),
        (tmp_path / "log").read_bytes(),
    ]
    assert not [each for each in everything if VALUE.encode() in each]


def test_basic_and_declared_headers(world):
    world.reply = answering
    with world.sandbox(API, secrets=secret(headers=["Authorization", "x-api-key"])) as box:
        result = box.run(f'curl -sS -u "user:$KEY" -H "X-API-Key: $KEY" {URL}', language="bash").check()
    encoded = base64.b64encode(f"user:{VALUE}".encode())
    assert b"Authorization: Basic " + encoded in world.received
    assert f"X-API-Key: {VALUE}".encode() in world.received
    assert f"Basic {'*' * len(encoded)}" in result.stdout


@pytest.mark.parametrize(
    ("keys", "statement", "severities"),
    [
        ({}, f"ask('https://other.test:{TAP}', headers={BEARER})", ["high"]),
        ({"hosts": "api.test:443"}, f"ask('{URL}', headers={BEARER})", ["high"]),
        ({}, f"ask('http://api.test:{PLAIN_TAP}', headers={BEARER})", ["high"]),
        ({}, f"ask('{URL}', headers={{'X-Other': os.environ['KEY']}})", ["low"]),
        ({"ttl": "50ms"}, f"time.sleep(0.1); ask('{URL}', headers={BEARER})", ["low"]),
        ({}, f"ask('{URL}/' + os.environ['KEY'], 'POST', os.environ['KEY'])", []),
    ],
)
def test_anywhere_else_only_the_placeholder_is_sent(world, keys, statement, severities):
    result = world.run(statement, f"*:{TAP}", f"http://api.test:{PLAIN_TAP}", secrets=secret(**keys))
    assert b"agentbox-KEY-placeholder" in world.received
    assert VALUE.encode() not in world.received
    assert ([each.severity for each in result.violations], result.requests[0].secrets) == (severities, [])
    assert ("placeholder was sent" in result.for_model()) == bool(severities)
    assert ("placeholder was sent" in notes_on(result, even_if_ok=True)) == bool(severities)


def test_a_server_that_is_not_verified_gets_nothing(world):
    result = world.run(
        f"ask('{URL}', headers={BEARER})", API, secrets=secret(), network={"upstream_ca": None}
    )
    assert (result.stdout, world.received) == ("403\n", b"")


def split_in_chunks(_request):
    yield b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
    for letter in VALUE.encode():
        yield b"1\r\n%c\r\n" % letter
        time.sleep(0.002)
    yield b"0\r\n\r\n"


@pytest.mark.parametrize(
    "reply",
    [
        split_in_chunks,
        lambda _: answering(gzip.compress(VALUE.encode()), b"Content-Encoding: gzip"),
        lambda _: answering(base64.b64encode(VALUE.encode())),
        lambda _: answering(VALUE.replace("/", "\\/").encode()),
        lambda _: answering(VALUE.replace("/", "%2F").replace("+", "%2B").encode()),
    ],
)
def test_replies_are_scrubbed_however_they_come(world, reply):
    world.reply = reply
    assert (
        world.run(f"print(set(ask('{URL}').body.decode()))", API, secrets=secret()).stdout == "200\n{'*'}\n"
    )


@pytest.mark.parametrize(
    ("value", "echo"),
    [
        ("p\u00e4ssword-1", b"p\\u00e4ssword-1"),
        ("abc+def/ghi=", b"abc\\u002Bdef/ghi="),
        ("abc&def", b"abc\\u0026def"),
        ("abc'def\"1", b"abc&#x27;def&quot;1"),
    ],
)
def test_each_encoders_escapes_are_scrubbed(world, monkeypatch, value, echo):
    monkeypatch.setenv("HOST_KEY", value)
    world.reply = lambda _: answering(echo)
    assert (
        world.run(f"print(set(ask('{URL}').body.decode()))", API, secrets=secret()).stdout == "200\n{'*'}\n"
    )


def test_a_short_value_is_left_in_what_other_hosts_send(world, monkeypatch):
    monkeypatch.setenv("HOST_KEY", "postgres")
    world.reply = lambda _: answering(b"postgres")
    source = f"for host in 'api', 'other': print(ask(f'https://{{host}}.test:{TAP}').body[::-1].decode())"
    assert world.run(source, f"*:{TAP}", secrets=secret()).stdout.split() == [
        "200",
        "********",
        "200",
        "sergtsop",
    ]


def test_gzip_that_is_cut_short_is_no_whole_reply(world):
    world.reply = lambda _: answering(gzip.compress(bytes(range(256)) * 99)[:-99], b"Content-Encoding: gzip")
    assert world.run(f"ask('{URL}')", API, secrets=secret()).stdout == "failed\n"


def test_a_value_is_found_in_json_and_in_a_repr(world, monkeypatch):
    monkeypatch.setenv("HOST_KEY", "p@ss\"w\\o'rd-\u00e9\U0001f600")
    source = f"import json; v = open('/config/KEY').read(); print(json.dumps(v), [v], v.encode()); ask('{URL}', 'POST', json.dumps(v))"
    result = world.run(source, API, secrets=secret(hosts=[], file=True))
    assert (result.stdout.replace("*", ""), world.connections) == ("\"\" [''] b''\n403\n", 0)


def test_a_branch_guards_its_parents_values():
    numbers = iter(range(9))
    policy = Policy(secrets={"KEY": {"file": True}})
    with (
        agentbox.Sandbox(policy, secrets={"KEY": lambda _: f"minted-{next(numbers)}"}) as box,
        box.session() as session,
    ):
        session.exec(["cp", "/config/KEY", "copy"]).check()
        assert session.branch().read_file("copy") == b"********"


def test_tightening_sends_no_secret_that_was_not_sent_before(world):
    with (
        world.sandbox(agentbox.NetworkRule(API, inspect=False), secrets=secret()) as box,
        box.session() as session,
    ):
        session.tighten(API)
        assert session.run(program_of(f"_ = ask('{URL}', headers={BEARER})")).stdout == "200\n"
    assert b"placeholder" in world.received


def test_a_reply_that_cannot_be_scrubbed_is_withheld(world):
    world.reply = lambda _: answering(b"x", b"Content-Encoding: br")
    assert (
        world.run(f"ask('{URL}', headers={{'Accept-Encoding': 'br'}})", API, secrets=secret()).stdout
        == "502\n"
    )
    assert b"Accept-Encoding: identity" in world.received


def test_a_websocket_gets_the_value_and_is_scrubbed(world):
    source = f"""
        from websockets.sync.client import connect
        with connect("wss://api.test/socket", additional_headers={BEARER}) as talk:
            for message in ("who", "real"):
                talk.send(message)
                print(talk.recv()[::-1])
    """
    assert world.run(source, "api.test", secrets=secret()).stdout == f"{'*' * len(VALUE)} reraeB\nlaer\n"


def test_a_file_is_read_for_each_task_and_a_callback_mints_for_each(world, tmp_path):
    asked = []
    source = program_of(
        f"_ = ask('{URL}', headers={{'Authorization': os.environ['KEY'] + ' ' + os.environ['KEY2']}})"
    )
    (tmp_path / "key").write_text("first\r\n")
    secrets = {
        "KEY": {"from_file": tmp_path / "key", "hosts": "api.test"},
        "KEY2": {"hosts": "*.test", "ttl": 60},
    }
    options = {"secrets": {"KEY2": lambda request: asked.append(request) or f"minted-{request.task}"}}
    with world.sandbox(API, secrets=secrets, options=options) as box:
        box.run(source, task="a")
        (tmp_path / "key").write_text("second")
        with box.session(task="b", tenant="t") as session:
            session.run(source)
            session.run(source)
        with pytest.raises(PolicyError, match="would show the file"):
            box.exec(["true"], read=[tmp_path])
    assert [line for line in world.received.split(b"\r\n") if b"Auth" in line] == [
        b"Authorization: first minted-a"
    ] + [b"Authorization: second minted-b"] * 2
    assert asked == [
        agentbox.SecretRequest("KEY2", 60, "", "", "a"),
        agentbox.SecretRequest("KEY2", 60, "", "t", "b"),
    ]


def test_a_callback_that_fails_refuses_the_call():
    with agentbox.Sandbox(Policy(secrets={"KEY": {"file": True}}), secrets={"KEY": lambda _: 1 / 0}) as box:
        with pytest.raises(ZeroDivisionError):
            box.run("pass")
        with pytest.raises(ZeroDivisionError):
            list(box.map(["pass"]))


@pytest.mark.guest
def test_a_secrets_file_is_read_only_and_gone_at_expiry():
    source = """import os, time
held = open("/config/KEY")
print(held.read()[::-1], os.access("/config", os.W_OK), "KEY" in os.environ)
while os.listdir("/config"): time.sleep(0.01)
print(os.fstat(held.fileno()).st_size)
"""
    with (
        agentbox.Sandbox(Policy(secrets=secret(hosts=[], file=True, ttl=20 if IS_EMULATED else 1))) as box,
        box.session() as session,
    ):
        assert len(session.read_file("/config/KEY")) == len(VALUE)
        assert box.run(source).stdout == f"{VALUE[::-1]} False False\n0\n"
        eventually(lambda: session.list_files("/config") == [])


def test_a_value_that_the_code_has_read_is_masked_in_all_that_comes_back(tmp_path):
    source = """value = open("/config/KEY").read()
print(value); tool(value); display(value)
open("out", "w").write(value)
import os; os.makedirs(value); open(value + "/name", "w")
try: open("/usr/" + value.replace("/", "%2F"), "w")
except OSError: pass
raise ValueError(value)
"""
    told = []
    policy = Policy(secrets=secret(hosts=[], file=True))
    with (
        agentbox.Sandbox(policy, audit_log=tmp_path / "log") as box,
        box.session(tools={"tool": told.append}) as session,
    ):
        result = session.run(source)
    masked = "*" * len(VALUE)
    assert (result.stdout, result.error.message, told) == (f"{masked}\n", masked, [masked])
    assert result.files == {"out": masked.encode(), f"{masked}/name": b""}
    assert b"value+0123" not in pickle.dumps(result) + (tmp_path / "log").read_bytes()


def test_a_value_from_its_file_may_go_only_where_the_placeholder_would(world):
    source = f"""
        value = open("/config/KEY").read()
        ask("{URL}", headers={{"Authorization": value}})
        ask("https://other.test:{TAP}", headers={{"Authorization": value}})
    """
    result = world.run(source, f"*:{TAP}", secrets=secret(file=True))
    assert (result.stdout, world.received.count(VALUE.encode())) == ("200\n403\n", 1)
    assert alarms(result) == [("data_leak", f"secret KEY to other.test:{TAP}", "critical")]


def test_a_compiler_gets_no_secret_since_its_work_is_shared():
    source = '#if __has_include("/config/KEY")\n#error\n#endif\n#include <unistd.h>\nint main() { return access("/config/KEY", R_OK); }'
    with agentbox.Sandbox(Policy(secrets=secret(hosts=[], file=True))) as box:
        assert box.run(source, language="c").ok


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        ({"hosts": []}, VALUE, "give the hosts"),
        ({"hosts": ["*"]}, VALUE, "anybody"),
        ({"hosts": ["http://api.test"]}, VALUE, "only over HTTPS"),
        ({"headers": ["Host"]}, VALUE, "only names"),
        ({"value": VALUE}, VALUE, "never holds one"),
        ({"from_env": VALUE}, VALUE, "not its value"),
        ({"from_env": None}, VALUE, "one source"),
        ({}, "", "is not set"),
        ({}, f"{VALUE}\r\nX: y", "cannot go in a header"),
    ],
)
def test_a_bad_secret_gets_a_clear_error_without_its_value(monkeypatch, keys, value, message):
    monkeypatch.setenv("HOST_KEY", value)
    with pytest.raises(PolicyError, match=message) as raised:
        agentbox.Sandbox(Policy(secrets=secret(**keys)))
    assert VALUE not in str(raised.value)


def test_a_match_that_ends_inside_a_character_leaves_text():
    policy = agentbox.Policy(data_loss={"patterns": ["key=."], "redact": True})
    with agentbox.Sandbox(policy) as box, box.session() as session:
        assert session.run("'key=é'").value == "'*****\ufffd'"
        assert session.run("'x' * 65530 + ' key=a'").value.endswith("x *****'")


def test_a_secret_that_is_printed_in_parts_is_masked(monkeypatch):
    monkeypatch.setenv("KEY", "first-half-second-half")
    source = "import time\nkey = open('/config/KEY').read()\nprint(key[:11], end=''); time.sleep(0.2); print(key[11:])"
    with agentbox.Sandbox(agentbox.Policy(secrets={"KEY": {"from_env": "KEY", "file": True}})) as box:
        assert box.run(source).stdout == "*" * 22 + "\n"
