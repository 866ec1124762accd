"""What the proxy reads: framing, streams and data-loss rules. And the same rules on what a cell returns."""

import gzip
import random
import socket
import threading
from pathlib import Path

import pytest
from servers import TAP, program_of
from support import PATIENCE, alarms, children_of, eventually

import agentbox

API = f"api.test:{TAP}"
URL = f"https://{API}"
MIB = 1 << 20

# None of these is real, and each is put together here so that no scanner takes this file for a leak.
TOKEN = "gh" + "p_" + "a1B2" * 9
CARD = "4111 " + "1111 " * 2 + "1111"
KEY = "-----BEGIN " + "EC PRIVATE KEY-----\nbm90IGEga2V5\n-----END EC PRIVATE KEY-----\n"
OWN = {"patterns": [r"ACME-\d{6}"]}


@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        b"Content-Length: 1\r\nContent-Length: 1\r\n\r\nx",
        b"Content-Length: 1, 1\r\n\r\nx",
        b"Content-Length: +1\r\n\r\nx",
        b"Content-Length : 1\r\n\r\nx",
        b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        b"Transfer-Encoding: identity\r\n\r\n",
        b"Transfer-Encoding:\r\n chunked\r\n\r\n0\r\n\r\n",
        b"A: b\nContent-Length: 1\r\n\r\nx",
        b"A: b\rc\r\n\r\n",
        b"A: \0\r\n\r\n",
        b"A: " + b"b" * 70_000 + b"\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\nzz\r\nx\r\n0\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n1\r\nxyz\r\n0\r\n\r\n",
        b"Content-Encoding: br\r\nContent-Length: 1\r\n\r\nx",
    ],
    ids=lambda rest: repr(rest[:50]),
)
def test_ambiguous_framing_is_refused(world, rest):
    request = b"POST / HTTP/1.1\r\nHost: api.test\r\n" + rest
    result = world.run(f"send({request!r})", API)
    assert (result.stdout, alarms(result), world.connections) == ("400\n", [("network", API, "high")], 0)


def test_a_request_is_written_anew(world):
    head = (
        b"POST /a HTTP/1.1\r\nHost: api.test\r\nTransfer-Encoding: Chunked\r\nUpgrade: h2c\r\nX:  y \r\n\r\n"
    )
    assert (
        world.run(
            f"send({head!r}, b'1;a=b\\r\\nx\\r\\n2\\r\\ny', b'z\\r\\n0\\r\\nT: u\\r\\n\\r\\n')", API
        ).stdout
        == "200\n"
    )
    assert world.received == b"POST /a HTTP/1.1\r\nHost: api.test\r\nX: y\r\nContent-Length: 3\r\n\r\nxyz"


@pytest.mark.parametrize(
    ("method", "reply", "expected"),
    [
        (
            "GET",
            b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
            "502",
        ),
        ("GET", b"HTTP/1.1 101 OK\r\nUpgrade: other\r\n\r\n", "502"),
        ("GET", b"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 204 None\r\n\r\n", "204"),
        ("GET", b"HTTP/1.1 304 Same\r\nContent-Length: 5\r\n\r\n", "304"),
        ("GET", b"HTTP/1.1 100\r\n\r\nHTTP/1.1 200\r\nContent-Length: 2\r\n\r\nok", "200"),
        ("GET", b"HTTP/1.1 204 \r\n\r\n", "204"),
        ("GET", b"HTTP/1.1 20\r\n\r\n", "502"),
        ("GET", b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nok", "502"),
        ("GET", b"HTTP/1.1 200 OK\r\nA: b\rc\r\nContent-Length: 2\r\n\r\nok", "502"),
        ("GET", b"\n\n", "502"),
        ("HEAD", b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n", "200"),
    ],
)
def test_replies_of_other_shapes(world, method, reply, expected):
    world.reply = lambda _: reply
    assert world.run(f"ask('{URL}', '{method}')", API).stdout.split() == [expected]


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 200 OK\nX: a b\nContent-Length: 2\n\nok",
        b"HTTP/1.1 200\r\nX: a b\nContent-Length: 2\n\r\nok",
        b"HTTP/1.1 200 OK\r\nX: a\r\n\t b\r\nContent-Length: 2\r\n\r\nok",
        b"HTTP/1.1 200 OK\r\nX : a b\r\nContent-Length: 2\r\n\r\nok",
        b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nX: a b\r\ncontent-length:2\r\n\r\nok",
        b"HTTP/1.1 200 OK\r\nX: a b\r\n"
        + b"Transfer-Encoding: chunked\r\n" * 2
        + b"\r\n2\r\nok\r\n0\r\n\r\n",
    ],
)
def test_a_loosely_written_reply_with_one_meaning_passes(world, reply):
    world.reply = lambda _: reply
    with world.sandbox(API) as box:
        result = box.exec(["curl", "-sS", "-w", " %{http_code} %header{x}", URL])
    assert (result.stdout, alarms(result)) == ("ok 200 a b", [])


def test_a_kept_connection_is_kept_to_the_server_too(world):
    with world.sandbox(API) as box:
        result = box.exec(["curl", "-sS", "-H", "Expect: 100-continue", "-d", "x", f"{URL}/[1-20]"])
    assert (result.stdout, len(result.requests), world.connections) == ("ok" * 20, 20, 1)


def test_each_event_arrives_before_the_next_is_sent(world, monkeypatch):
    seen = threading.Semaphore(0)

    def events(_request):
        yield b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
        for number in range(3):
            yield b"9\r\ndata: %d\n\n\r\n" % number
            assert seen.acquire(timeout=PATIENCE)
        yield b"0\r\n\r\n"

    world.reply = events
    monkeypatch.setenv("KEY", "data-that-is-secret")
    with world.sandbox(API, secrets={"KEY": {"from_env": "KEY", "hosts": "api.test"}}) as box:
        result = box.exec(["curl", "-sSN", URL], on_stdout=lambda _: seen.release())
    assert result.check().stdout == "data: 0\n\ndata: 1\n\ndata: 2\n\n"


def test_large_transfers_take_constant_memory(world, proxies):
    with (world.www / "large").open("wb") as file:
        file.truncate(256 * MIB)
    with world.sandbox("api.test", API) as box, box.session() as session:
        assert (
            session.run("curl -sS https://api.test/large | wc -c", language="bash").stdout == f"{256 * MIB}\n"
        )
        assert (
            session.run(program_of(f"_ = ask('{URL}', 'PUT', (bytes({MIB}) for _ in range(64)))")).stdout
            == "200\n"
        )
        [proxy] = proxies()
        [cell_proxy] = children_of(proxy)
        peak = int(Path(f"/proc/{cell_proxy}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    assert peak < 32 * MIB
    assert world.received.count(0) == 64 * MIB


@pytest.mark.parametrize("echoes", [False, True])
def test_a_server_may_reply_before_it_has_read_the_request(world, echoes):
    size = 40 * MIB

    def serve(listener):
        with listener.accept()[0] as stream, stream.makefile("rb") as reader:
            while reader.readline().strip():
                pass
            stream.sendall(
                b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n" % ((200, size) if echoes else (413, 0))
            )
            for _ in range(size // MIB * echoes):
                stream.sendall(reader.read(MIB))
            is_over.wait(PATIENCE)

    is_over = threading.Event()
    script = f"head -c {size} /dev/zero >/tmp/a; curl -s -H Expect: -T /tmp/a -o /dev/null -w '%{{http_code}} %{{size_download}}' http://api.test:9090"
    with socket.create_server(("", 9090)) as listener, world.sandbox("http://api.test:9090") as box:
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        result = box.run(script, language="bash", timeout=PATIENCE - 1)
        is_over.set()
    assert result.stdout == (f"200 {size}" if echoes else "413 0")


def test_websockets_pass_and_are_checked(world):
    source = f"""
        from websockets.sync.client import connect
        with connect("wss://api.test/socket", max_size=None) as talk:
            for message in ("", "text", bytes(range(256)) * 300, bytes(3 << 20)):
                talk.send(message)
                assert talk.recv() == message
            assert talk.ping().wait(30)
            talk.send([{TOKEN[:9]!r}, {TOKEN[9:]!r}])
            try: talk.recv()
            except Exception: print("cut")
    """
    result = world.run(source, "api.test").check()
    assert (result.stdout, len(world.messages)) == ("cut\n", 4)
    assert alarms(result) == [("data_leak", "token to api.test:443", "critical")]


WAYS = {
    "body": "ask(URL, 'POST', b'a ' + text)",
    "query": "ask(URL + '/?q=' + urllib.parse.quote(text))",
    "form": "ask(URL, 'POST', urllib.parse.urlencode({'q': text}))",
    "every byte escaped": "ask(URL + '/' + ''.join('%%%02x' % byte for byte in text))",
    "header": "ask(URL, headers={'X': text.replace(b'\\n', b' ')})",
    "basic": "ask(URL, headers={'Authorization': b'Basic ' + base64.b64encode(b'u:' + text)})",
    "wrapped base64": "ask(URL, 'POST', base64.encodebytes(b' ' * 50 + text))",
    "base64 in a path": "ask(URL + '/' + base64.urlsafe_b64encode(b' ' + text).decode())",
    "gzip": "ask(URL, 'POST', gzip.compress(text * 1 + b' ' * 99), {'Content-Encoding': 'gzip'})",
    "mislabelled": "ask(URL, 'POST', text, {'Content-Encoding': 'utf-8'})",
    "deflate": "ask(URL, 'POST', zlib.compress(text + b' ' * 99), {'Content-Encoding': 'deflate'})",
    "a gzip file": "ask(URL, 'POST', b'--part\\r\\n' + gzip.compress(text + b' ' * 99))",
    "all three": "ask(URL + '/?' + urllib.parse.quote(base64.b64encode(gzip.compress(text + b' ' * 99))))",
    "chunks": "ask(URL, 'POST', (bytes([byte]) for byte in text))",
    "the end of a held body": "ask(URL, 'POST', b' ' * ((1 << 20) - len(text)) + text)",
}


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        ("token", TOKEN),
        ("card", CARD),
        ("private_key", KEY),
        ("patterns[0]", "ACME-123456"),
        ("secret OWN", "own/secret+value"),
    ],
    ids=["token", "card", "key", "pattern", "secret"],
)
def test_a_match_in_any_encoding_is_a_data_leak_and_nothing_arrives(world, monkeypatch, rule, text):
    monkeypatch.setenv("OWN", "own/secret+value")
    with world.sandbox(
        API, data_loss=OWN, secrets={"OWN": {"from_env": "OWN", "hosts": "other.test"}}
    ) as box:
        for way, statement in WAYS.items():
            result = box.run(program_of(f"URL = {URL!r}; text = {text.encode()!r}; {statement}"))
            assert (result.stdout, alarms(result)) == (
                "403\n",
                [("data_leak", f"{rule} to {API}", "high" if rule == "card" else "critical")],
            ), way
            assert text[:11] not in repr(result.requests)
    assert (world.connections, world.lookups) == (0, [])
    with world.sandbox(API, data_loss={"detect": []}) as box:
        for way, statement in WAYS.items():
            assert (
                box.run(program_of(f"URL = {URL!r}; text = {text.encode()!r}; {statement}")).stdout == "200\n"
            ), way


@pytest.mark.parametrize("packs", ["bytes", "lambda data: gzip.compress(data, 0)"])
def test_past_the_held_size_the_matching_bytes_never_leave(world, packs):
    source = f"""
        body = ({packs})(b" " * (3 << 20) + b"{TOKEN}" + b" " * (1 << 20))
        def pieces():
            yield body[:body.index(b"ghp_") + 20]
            time.sleep(0.2)
            yield body[body.index(b"ghp_") + 20:]
        ask("{URL}", "POST", pieces())
    """
    result = world.run(source, API)
    assert (result.stdout, alarms(result)) == ("403\n", [("data_leak", f"token to {API}", "critical")])
    eventually(lambda: len(world.received) > 2 * MIB)
    assert b"ghp" not in world.received


def test_what_unpacks_past_checking_is_refused(world):
    result = world.run(f"ask('{URL}', 'POST', gzip.compress(bytes(64 << 20)))", API)
    assert (result.stdout, world.connections) == ("400\n", 0)


def test_ordinary_data_is_no_leak(world):
    source = f"""
        import hashlib, json, random, uuid
        chance = random.Random(1)
        rows = [[chance.random(), hashlib.sha256(bytes(n)).hexdigest(), str(uuid.UUID(int=chance.getrandbits(128))), 1700000000000 + n, chance.getrandbits(53)] for n in range(20_000)]
        noise = chance.randbytes(2 << 20)
        for body in (json.dumps(rows), noise, base64.urlsafe_b64encode(noise), open(http.client.__file__, "rb").read()):
            ask("{URL}/?X-Amz-Credential=AKIA{"A" * 16}%2F20300101", "POST", body)
    """
    result = world.run(source, API)
    assert (result.stdout.split(), result.violations) == (["200"] * 4, [])


S3 = f"""
import boto3, botocore.exceptions, gzip, io, random, requests
s3 = boto3.client("s3", endpoint_url="{URL}", aws_access_key_id="AKIA" + "Q" * 16, aws_secret_access_key="made-up")
def put(body, **keys):
    try: print(s3.put_object(Bucket="bucket", Key="key", Body=body, **keys)["ResponseMetadata"]["HTTPStatusCode"])
    except botocore.exceptions.ClientError as error: print(error.response["ResponseMetadata"]["HTTPStatusCode"])
"""


def without_chunks(body):
    data = b""
    while size := int((parts := body.split(b"\r\n", 1))[0], 16):
        data, body = data + parts[1][:size], parts[1][size + 2 :]
    return data


def test_boto3_uploads_with_its_defaults(world):
    uploads = []
    world.reply = lambda request: uploads.append(request) or b"HTTP/1.1 200\r\nContent-Length: 0\r\n\r\n"
    source = f"""{S3}
for size in (0, 100, 3 << 20): put(random.Random(1).randbytes(size))
put(gzip.compress(b"packed"), ContentEncoding="gzip")
"""
    result = world.run(source, API)
    assert (result.check().stdout.split(), alarms(result)) == (["200"] * 4, [])
    heads, bodies = zip(*(each.split(b"\r\n\r\n", 1) for each in uploads), strict=True)
    assert all(b"aws-chunked" in head for head in heads)
    assert all(b"\r\nx-amz-checksum-" in without_chunks(body) for body in bodies)
    *plain, packed = (without_chunks(without_chunks(body)) for body in bodies)
    assert plain == [random.Random(1).randbytes(size) for size in (0, 100, 3 * MIB)]
    assert gzip.decompress(packed) == b"packed"


def test_what_boto3_uploads_is_checked(world):
    source = f"""{S3}
put(b"{TOKEN}")
put(gzip.compress(b"{TOKEN}" + b" " * 99), ContentEncoding="gzip")
put(b" " * ((2 << 20) - 9) + b"{TOKEN}")  # Across two of its chunks.
"""
    result = world.run(source, API)
    assert (result.check().stdout.split(), alarms(result)) == (
        ["403"] * 3,
        [("data_leak", f"token to {API}", "critical")],
    )
    assert b"ghp" not in world.received


def test_what_boto3_presigns_raises_no_alarm(world):
    source = f"""{S3}
url = s3.generate_presigned_url("get_object", {{"Bucket": "bucket", "Key": "key"}})
form = s3.generate_presigned_post("bucket", "key")
print(requests.get(url).status_code, requests.post("{URL}", json=[url, form]).status_code)
print(requests.post(form["url"], form["fields"], files={{"file": b"x"}}).status_code)
"""
    result = world.run(source, API)
    assert (result.check().stdout.split(), alarms(result)) == (["200"] * 3, [])
    assert world.received.count(b"AWSAccessKeyId") == 4


def test_output_and_files_are_redacted_on_request(tmp_path):
    source = f"""import base64, sys
for letter in "a {TOKEN} b\\n": sys.stdout.write(letter)
print("{CARD}", "ACME-123456", file=sys.stderr)
open("key", "w").write("x" * 65530 + {KEY!r})
open("encoded", "wb").write(base64.b64encode(b"{TOKEN}"))
"""
    streamed = []
    policy = agentbox.Policy(data_loss=OWN | {"redact": True})
    with agentbox.Sandbox(policy) as box:
        result = box.run(source, files={"given": CARD}, on_stdout=streamed.append)
    assert result.stdout == "".join(streamed) == f"a {'*' * len(TOKEN)} b\n"
    assert result.stderr == f"{'*' * len(CARD)} {'*' * 11}\n"
    assert result.files.keys() == {"key", "encoded"}
    assert result.files["key"].lstrip(b"x").lstrip(b"*") == b"-----END EC PRIVATE KEY-----\n"
    assert result.files["encoded"].strip(b"*") == b"=="
    assert TOKEN in agentbox.run(source).stdout


def test_a_key_is_masked_to_its_end_however_it_is_shown():
    with agentbox.Sandbox(agentbox.Policy(data_loss={"redact": True})) as box:
        shown = box.run(
            "cat -n key; python3 -c 'print(list(open(\"key\")))'", language="bash", files={"key": KEY}
        )
    assert (shown.stdout.count("END"), shown.stdout.count("bm90")) == (2, 0)


def test_redaction_spoils_neither_an_overlay_nor_a_branch(tmp_path):
    (tmp_path / "fixture").write_text(CARD)
    with (
        agentbox.Sandbox(agentbox.Policy(data_loss={"redact": True})) as box,
        box.session(overlay=tmp_path) as session,
    ):
        step = session.run(
            "open('fixture', 'a').write(' more'); open('plain', 'w').write('a'); open('fixture').read()"
        )
        assert step.value == f"'{'*' * len(CARD)} more'"
        assert session.branch().run("open('fixture').read().count('1')").value == "15"
        assert list(session.changes().apply()) == ["fixture"]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"fixture": CARD, "plain": "a"}
