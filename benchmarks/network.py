"""The proxy beside a direct connection, with one client and one nginx, in their own network namespace."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import agentbox

MIB = 1 << 20
DOWNLOAD, UPLOAD = 512 * MIB, 64 * MIB
TURNS = 5

NGINX = """
daemon off; master_process off; pid {0}/pid; error_log stderr; user root;
events {{}}
http {{
    access_log off; keepalive_requests 1000000; client_max_body_size 0;
    client_body_temp_path {0}; proxy_temp_path {0}; fastcgi_temp_path {0};
    uwsgi_temp_path {0}; scgi_temp_path {0};
    server {{
        listen 127.0.0.1:8443 ssl; ssl_certificate {0}/ca.pem; ssl_certificate_key {0}/key.pem; root {0};
        ssl_protocols TLSv1.3;
        location /sink {{ return 204; }}
    }}
}}
"""

CLIENT = f"""
import http.client, json, os, statistics, time
buffer = bytearray({MIB})
def seconds(connection, method, path, body=None):
    began = time.perf_counter()
    connection.request(method, path, body, {{"Authorization": os.environ["KEY"]}})
    reply = connection.getresponse()
    assert reply.status // 100 == 2, reply.reason
    while reply.readinto(buffer): pass
    return time.perf_counter() - began
kept, *new = (http.client.HTTPSConnection("127.0.0.1", 8443) for _ in range(21))
text = open(http.client.__file__, "rb").read()
print(json.dumps([
    statistics.median(seconds(kept, "GET", "/small") for _ in range(500)),
    statistics.median(seconds(each, "GET", "/small") for each in new),
    seconds(kept, "GET", "/large"),
    seconds(kept, "POST", "/sink", os.urandom({UPLOAD})),
    seconds(kept, "POST", "/sink", (text * ({UPLOAD} // len(text) + 1))[:{UPLOAD}]),
]))
"""

Row = tuple[str, str, str, bool | None]
Times = dict[str, tuple[float, float]]
"""Seconds through the proxy, and directly."""


def measure(folder: Path) -> Times:
    rules = {"allow": "127.0.0.1:8443", "upstream_ca": folder / "ca.pem", "rate": None}
    secrets = {"KEY": agentbox.Secret(from_env="KEY", hosts=["127.0.0.1"])}
    environment = os.environ | {"SSL_CERT_FILE": str(folder / "ca.pem")}
    with agentbox.Sandbox(agentbox.Policy(network=rules, secrets=secrets)) as box:
        proxied, direct = [], []
        for _ in range(TURNS):
            proxied.append(json.loads(box.run(CLIENT).check().stdout))
            direct.append(
                json.loads(subprocess.check_output([sys.executable, "-c", CLIENT], env=environment))
            )
    return {
        name: (
            statistics.median(each[column] for each in proxied),
            statistics.median(each[column] for each in direct),
        )
        for column, name in enumerate(("kept", "new", "down", "noise", "text"))
    }


def serve_and_measure() -> Times:
    os.environ["KEY"] = os.urandom(16).hex()
    os.environ["PATH"] += ":/usr/sbin"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=benchmark"
        request += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem"
        subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
        (folder / "small").write_bytes(bytes(1000))
        (folder / "large").write_bytes(os.urandom(MIB) * (DOWNLOAD // MIB))
        (folder / "conf").write_text(
            NGINX.format(folder) if os.geteuid() == 0 else NGINX.format(folder).replace("user root;", "")
        )
        with subprocess.Popen(["nginx", "-e", "stderr", "-c", folder / "conf"]) as server:
            try:
                while server.poll() is None and not (folder / "pid").exists():
                    time.sleep(0.01)
                return measure(folder)
            finally:
                server.kill()


def times() -> Times:
    as_user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    found = subprocess.check_output(["unshare", "--net", *as_user, sys.executable, __file__, "--inside"])
    return {name: (proxied, direct) for name, (proxied, direct) in json.loads(found).items()}


def rows() -> list[Row]:
    found = times()
    kept, new, down = found["kept"], found["new"], found["down"]

    def in_milliseconds(pair: tuple[float, float]) -> str:
        return f"{1000 * pair[0]:.2f} / {1000 * pair[1]:.2f} ms"

    rates = f"{DOWNLOAD / down[0] / 1e6:.0f} / {DOWNLOAD / down[1] / 1e6:.0f} MB/s"
    return [
        (
            "Proxied / direct: a request on a kept connection",
            in_milliseconds(kept),
            "under 2 ms more",
            kept[0] - kept[1] < 0.002,
        ),
        ("Proxied / direct: a request on a new connection", in_milliseconds(new), "", None),
        ("Proxied / direct: a download", rates, "200 MB/s", DOWNLOAD / down[0] >= 200e6),
    ]


if __name__ == "__main__" and sys.argv[1:] == ["--inside"]:
    print(json.dumps(serve_and_measure()))
