"""Each end of the remote level, against a peer that does not keep to the protocol."""

import contextlib
import json
import random
import threading

import pytest
from serving import TOKEN
from support import PATIENCE
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect
from websockets.sync.server import serve

import agentbox


def frame(kind, content=b""):
    content = content if isinstance(content, bytes) else json.dumps(content).encode()
    return b"%s %d\n%s" % (kind.encode(), len(content), content)


FINE = frame("result", {"outcome": "exited", "exit_code": 0})


@pytest.fixture(scope="module")
def liar():
    """A function that makes one call, to a server that answers with the given bytes."""
    replies = []

    def answer(connection):
        with contextlib.suppress(ConnectionClosed):
            is_check = connection.recv().startswith(b"check")
            connection.send(frame("ready"))
            while not connection.recv().endswith(frame("end")):
                pass
            for piece in [FINE] if is_check else replies.pop():
                connection.send(piece)

    with serve(answer, "127.0.0.1", 0) as server, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        patch.setenv("AGENTBOX_TOKEN", TOKEN)
        remote = {"url": f"http://127.0.0.1:{server.socket.getsockname()[1]}"}
        with agentbox.Sandbox(
            agentbox.Policy(isolation="remote", remote=remote, limits={"disk": "1MiB"})
        ) as box:

            def call(*pieces):
                replies.append(pieces)
                return box.run("")

            yield call


@pytest.mark.parametrize(
    ("pieces", "words"),
    [
        ([frame("file", b"../outside\0"), FINE], "no workspace can give"),
        ([frame("file", b"/outside\0"), FINE], "no workspace can give"),
        ([frame("deleted", b""), FINE], "no workspace can give"),
        ([b"out 99999999999999\n"], "limits allow"),
        ([frame("out", bytes(1 << 20))] * 100, "limits allow"),
        ([b"x" * 100], "no heading"),
        ([frame("result", b"[" * 100_000)], "JSON"),
        ([frame("result", {"outcome": "won"})], "unknown word"),
        ([frame("result", {"outcome": "timeout", "exit_code": 0})], "does not go with"),
        ([frame("result", {"outcome": "exited", "exit_code": 1 << 40})], "out of range"),
        ([frame("out", b"half")], "may have run"),
    ],
    ids=range(11),
)
def test_a_reply_that_breaks_a_rule_is_an_error(liar, pieces, words):
    with pytest.raises(agentbox.HostError, match=words):
        liar(*pieces)
    assert liar(frame("out", b"fine"), FINE).stdout == "fine"


def test_a_servers_words_stay_text_and_its_level_stays_remote(liar):
    with pytest.raises(agentbox.HostError) as raised:
        liar(frame("host_error", b"\x1b[2J\n\xff"))
    assert str(raised.value).isprintable()
    result = liar(
        frame("result", {"outcome": "exited", "exit_code": 0, "enforced": {"isolation": "microvm"}})
    )
    assert (result.enforced.isolation, result.enforced.remote_isolation) == ("remote", "microvm")


def test_a_mangled_reply_is_a_result_or_an_error(liar):
    violation = {"kind": "write", "target": "/a", "severity": "high", "count": 1, "hint": "h"}
    whole = (
        frame("file", b"a\0b") + frame("violation", violation) + frame("request", {"host": "a", "port": 1})
    )
    whole += frame("report", frame("value", b"1")) + frame("omitted", b"c\0d") + FINE
    chance, endings = random.Random(1), set()
    for _ in range(200):
        mangled = bytearray(whole)
        mangled[chance.randrange(len(mangled))] = chance.choice(b'\0\n "{}[]09-a\xff')
        try:
            endings.add(type(liar(mangled)))
        except agentbox.HostError as error:
            endings.add(type(error))
    assert endings == {agentbox.Result, agentbox.HostError}


def reply_to(server, *frames):
    url = server.url.replace("http", "ws") + "/v1/remote"
    with connect(url, additional_headers={"Authorization": f"Bearer {TOKEN}"}) as connection:
        connection.send(b"".join(frames))
        said = b""
        while not any(word in said for word in (b"_error ", b"result ")):
            said += connection.recv(PATIENCE)
        return said


def test_the_server_opens_no_websocket_without_the_token(server):
    with pytest.raises(InvalidStatus, match="403"):
        connect(server.url.replace("http", "ws") + "/v1/remote").close()


@pytest.mark.parametrize(
    "frames",
    [
        [b"x" * 100],
        [b"call -1\n"],
        [frame("step", b"no-such-session")],
        [frame("call"), b"source 99999999999\n"],
        [frame("call"), frame("read", b"/etc")],
        [frame("call"), frame("overlay", b"/etc")],
        [frame("call"), frame("policy", b"{"), frame("start")],
        [frame("call"), frame("timeout", b"soon")],
        [frame("call"), frame("terminal", b"1")],
        [frame("call"), frame("file", b"../outside\0"), frame("start")],
    ],
    ids=range(10),
)
def test_a_request_that_breaks_a_rule_is_refused(server, frames):
    assert b"policy_error " in reply_to(server, *frames)


def test_a_clients_policy_cannot_name_the_servers_files_or_variables(server, tmp_path):
    (tmp_path / "secret").write_text("of the server")
    policy = {
        "filesystem": {"read": [f"{tmp_path}/secret:/secret"]},
        "secrets": {"A": {"from_env": "AGENTBOX_TOKEN", "file": True}},
    }
    source = "cat /secret /config/A; echo ran"
    with agentbox.Sandbox(agentbox.Policy(**policy)) as box:
        assert box.run(source, language="bash").stdout.startswith("of the server")
    job = frame("source", source.encode()), frame("language", b"bash"), frame("start"), frame("end")
    assert frame("out", b"ran\n") in reply_to(server, frame("call"), frame("policy", policy), *job)
