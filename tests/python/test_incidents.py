"""Incidents reach a webhook and syslog, against servers of the test's own."""

import contextlib
import hashlib
import hmac
import http.server
import json
import os
import socket
import ssl
import subprocess
import threading

import pytest
from support import PATIENCE, command, eventually, swallowing

import agentbox
from agentbox import audit

SECRET = "shared-with-the-receiver"
WRITES = swallowing("open('/usr/probe', 'w')", "open('/usr/__pycache__/harmless.pyc.1', 'w')")


@contextlib.contextmanager
def receiver(statuses=(), tls=None, may_answer=None):
    """A webhook that gives these statuses first, and then 200."""
    statuses = list(statuses)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.requests.append((self.path, self.headers, body))
            if may_answer:
                may_answer.wait(PATIENCE)
            self.send_response(statuses.pop(0) if statuses else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        server.url = f"http{'s' if tls else ''}://localhost:{server.server_port}/hook?a=1"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def deliveries(log):
    return eventually(lambda: audit.show(log, type="delivery"))


def test_an_incident_is_posted_signed_while_the_program_runs(tmp_path):
    def when_it_has_arrived(_text):
        eventually(lambda: hook.requests)
        raise InterruptedError

    with (
        receiver() as hook,
        agentbox.Sandbox(webhook=agentbox.Webhook(hook.url, SECRET)) as box,
        pytest.raises(InterruptedError),
    ):
        box.run(
            WRITES + "print(); time.sleep(50)",
            agent="coder",
            task="t\r\nX: y",
            on_stdout=when_it_has_arrived,
        )
    [(path, headers, body)] = hook.requests
    code = hmac.new(SECRET.encode(), f"{headers['Agentbox-Timestamp']}.".encode() + body, hashlib.sha256)
    assert (path, headers["Agentbox-Signature"], headers["X"]) == (
        "/hook?a=1",
        f"sha256={code.hexdigest()}",
        None,
    )
    incident = json.loads(body)
    assert (incident["priority"], incident["agent"], incident["violation"]["target"]) == (
        "P1",
        "coder",
        "/usr/probe",
    )
    assert incident["incident"] == headers["Agentbox-Incident"]


def test_it_is_retried_after_the_command_has_exited(tmp_path):
    log = tmp_path / "log"
    with receiver([500, 503]) as hook:
        environment = os.environ | {"AGENTBOX_WEBHOOK_SECRET": SECRET}
        assert (
            command(
                "run", "--webhook", hook.url, "--audit-log", log, "-c", WRITES, env=environment
            ).returncode
            == 0
        )
        [delivery] = deliveries(log)
    assert (delivery["delivered"], delivery["tries"]) == (True, 3)
    assert len({body for _, _, body in hook.requests}) == 1
    assert audit.verify(log).ok
    assert SECRET not in log.read_text()


def test_a_webhook_that_hangs_holds_up_no_call(tmp_path):
    may_answer = threading.Event()
    with receiver(may_answer=may_answer) as hook:
        with agentbox.Sandbox(webhook=agentbox.Webhook(hook.url, SECRET)) as box:
            assert all(box.run(WRITES).ok for _ in range(5))
        assert len(eventually(lambda: hook.requests)) == 1  # All of that happened during the first request.
        may_answer.set()
        eventually(lambda: len(hook.requests) == 5)


def make_certificate(folder, name):
    key, certificate = folder / f"{name}.key", folder / f"{name}.pem"
    request = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN={name} -addext subjectAltName=DNS:{name}"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context, certificate


@pytest.mark.parametrize(
    ("name", "trusted", "arrives"),
    [("localhost", True, True), ("localhost", False, False), ("other", True, False)],
)
def test_tls_is_verified(tmp_path, name, trusted, arrives):
    tls, certificate = make_certificate(tmp_path, name)
    greetings = []
    tls.sni_callback = lambda _socket, asked, _context: greetings.append(asked)
    with receiver(tls=tls) as hook:
        with agentbox.Sandbox(
            webhook=agentbox.Webhook(hook.url, SECRET, ca=certificate if trusted else None)
        ) as box:
            box.run(WRITES)
            eventually(lambda: hook.requests or len(greetings) > 1)
        assert (bool(hook.requests), greetings[0]) == (arrives, "localhost")


def test_syslog_gets_one_line_for_each_incident(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as daemon:
        daemon.bind(str(tmp_path / "log"))
        daemon.settimeout(PATIENCE)
        with agentbox.Sandbox(syslog=tmp_path / "log") as box:
            result = box.run(swallowing(r"open('/usr/a\n<0>forged', 'w')"))
            high = daemon.recv(9999).decode()
            box.run(swallowing("libc.unshare(1)"))
            critical = daemon.recv(9999).decode()
    assert (high[:14], critical[:14], "\n" in high) == ("<82>agentbox: ", "<81>agentbox: ", False)
    assert json.loads(high[14:])["call_id"] == result.call_id


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"webhook": agentbox.Webhook("ftp://localhost/", SECRET)}, "must start with"),
        ({"webhook": agentbox.Webhook("http://localhost/a b", SECRET)}, "no spaces"),
        ({"webhook": agentbox.Webhook("http://localhost:99999/", SECRET)}, "port"),
        ({"webhook": agentbox.Webhook("http://localhost/", "")}, "needs a secret"),
        ({"webhook": "http://localhost/"}, "expected a Webhook"),
        ({"syslog": "/no/such/socket"}, "no socket"),
        ({"on_violation": "print"}, "expected a function"),
    ],
)
def test_a_bad_destination_is_refused_at_once(options, says):
    with pytest.raises(agentbox.PolicyError, match=says):
        agentbox.Sandbox(**options)


def test_the_secret_is_in_no_repr():
    assert "token" not in repr(agentbox.Webhook("https://localhost/token", "token"))
