"""The internet of the network tests, all on their private loopback."""

import contextlib
import http.server
import os
import shutil
import socket
import socketserver
import ssl
import struct
import subprocess
import textwrap
import threading

from support import IS_ROOT, PATIENCE, PUBLIC_ADDRESS, TEST_ADDRESS, eventually
from websockets.sync.server import serve

import agentbox

ADDRESSES = {
    "inside.test": [TEST_ADDRESS],
    "loop.test": ["127.0.0.1"],
    "both.test": [TEST_ADDRESS, PUBLIC_ADDRESS],
    "none.test": [],
}
NAMES = "DNS:api.test,DNS:*.api.test,DNS:other.test,DNS:inside.test,DNS:loop.test,DNS:both.test,DNS:localhost"
NAMES += f",IP:{PUBLIC_ADDRESS},IP:{TEST_ADDRESS},IP:127.0.0.1,IP:::1"
TAP, PLAIN_TAP = 9443, 9080
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

NGINX = """
daemon off; master_process off; pid {folder}/pid; error_log stderr; {user}
events {{}}
http {{
    access_log off; client_max_body_size 0; keepalive_requests 1000000; default_type text/html;
    client_body_temp_path {folder}/t; proxy_temp_path {folder}/t; fastcgi_temp_path {folder}/t;
    uwsgi_temp_path {folder}/t; scgi_temp_path {folder}/t;
    proxy_buffering off; proxy_http_version 1.1;
    server {{
        listen 443 ssl; listen [::1]:443 ssl; listen 80;
        ssl_certificate {folder}/server.pem; ssl_certificate_key {folder}/server.key;
        ssl_protocols TLSv1.2 TLSv1.3;
        root {folder}/www;
        location /app/ {{ proxy_pass http://127.0.0.1:9001; }}
        location /socket {{
            proxy_pass http://127.0.0.1:9002;
            proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
        }}
    }}
}}
"""


class Threaded(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 256
    block_on_close = False

    def handle_error(self, *_):
        pass


class NameServer(socketserver.BaseRequestHandler):
    """Any name that is not listed has the public address."""

    def handle(self):
        query, reply_with = self.request
        end = query.index(b"\0", 12)
        labels, rest = [], query[12:end]
        while rest:
            labels.append(rest[1 : 1 + rest[0]].decode())
            rest = rest[1 + rest[0] :]
        name = ".".join(labels)
        self.server.world.lookups.append(name)
        addresses = ADDRESSES.get(name, [PUBLIC_ADDRESS]) if query[end + 1 : end + 3] == b"\0\1" else []
        records = [b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(each) for each in addresses]
        head = query[:2] + struct.pack(">5H", 0x8180, 1, len(records), 0, 0)
        reply_with.sendto(head + query[12 : end + 5] + b"".join(records), self.client_address)


class Tap(socketserver.BaseRequestHandler):
    """Keeps every byte that arrives, and answers each whole request with the world's `reply`."""

    def handle(self):
        world, stream = self.server.world, self.request
        world.connections += 1
        if self.server.server_address[1] == TAP:
            stream = world.tls.wrap_socket(stream, server_side=True)
        request = bytearray()
        while piece := stream.recv(1 << 20):
            world.received += piece
            request += piece
            if self.is_whole(request):
                reply = world.reply(bytes(request))
                for part in [reply] if isinstance(reply, bytes) else reply:
                    stream.sendall(part)
                request.clear()

    @staticmethod
    def is_whole(request):
        end = request.find(b"\r\n\r\n")
        head = bytes(request[:end]).lower()
        if b"transfer-encoding" in head:
            return request.endswith(b"\r\n0\r\n\r\n")
        length = head.partition(b"content-length: ")[2].split(b"\r\n")[0]
        return end >= 0 and len(request) >= end + 4 + int(length or 0)


class Application(http.server.BaseHTTPRequestHandler):
    """git's own server."""

    def do_GET(self):
        path, _, query = self.path.removeprefix("/app").partition("?")
        variables = {
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "REMOTE_USER": "any",
        }
        variables |= {"GIT_PROJECT_ROOT": str(self.server.world.folder), "GIT_HTTP_EXPORT_ALL": "1"}
        variables |= {"CONTENT_TYPE": self.headers.get("Content-Type", "")}
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = subprocess.check_output(["git", "http-backend"], input=body, env=os.environ | variables)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class World:
    def __init__(self, folder):
        self.folder, self.www, self.ca = folder, folder / "www", folder / "ca.pem"
        self.www.mkdir()
        (self.www / "hello").write_text("hello")
        self.reset()
        self.make_certificates()

    def reset(self):
        self.lookups, self.messages, self.received, self.connections = [], [], bytearray(), 0
        self.reply = lambda _request: OK

    def make_certificates(self):
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        for options in (
            "-subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
            f"-subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key -addext subjectAltName={NAMES} -addext basicConstraints=CA:FALSE",
        ):
            subprocess.run(f"{new} {options}".split(), cwd=self.folder, check=True, capture_output=True)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(self.folder / "server.pem", self.folder / "server.key")

    def echo_messages(self, connection):
        with contextlib.suppress(Exception):
            for message in connection:
                self.messages.append(message)
                connection.send(connection.request.headers["Authorization"] if message == "who" else message)

    @contextlib.contextmanager
    def running(self):
        with contextlib.ExitStack() as stack:
            for server in (
                socketserver.UDPServer(("127.0.0.1", 53), NameServer),
                Threaded(("", TAP), Tap),
                Threaded(("", PLAIN_TAP), Tap),
                Threaded(("127.0.0.1", 9001), Application),
                serve(self.echo_messages, "127.0.0.1", 9002, max_size=None),
            ):
                server.world = self
                stack.enter_context(server)
                threading.Thread(target=server.serve_forever, daemon=True).start()
                stack.callback(server.shutdown)
            (self.folder / "nginx.conf").write_text(
                NGINX.format(folder=self.folder, user="user root;" * IS_ROOT)
            )
            stack.enter_context(program(["nginx", "-e", "stderr", "-c", self.folder / "nginx.conf"], 443))
            yield self

    def sandbox(self, *allow, network=None, options=None, **keys):
        network = {"allow": list(allow), "upstream_ca": self.ca} | (network or {})
        return agentbox.Sandbox(agentbox.Policy(network=network, **keys), spare_cells=0, **options or {})

    def run(self, source, *allow, **keys):
        with self.sandbox(*allow, **keys) as box:
            return box.run(program_of(source))


@contextlib.contextmanager
def program(argv, port):
    path = shutil.which(argv[0], path=os.environ["PATH"] + ":/usr/sbin")
    with subprocess.Popen([path, *argv[1:]], stdout=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: is_listening(port))
            yield
        finally:
            process.kill()
            process.wait(PATIENCE)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def program_of(source):
    """With helpers that print a reply's status, and return it."""
    return CLIENT + textwrap.dedent(source)


CLIENT = r"""
import base64, gzip, http.client, os, socket, ssl, time, urllib.parse, zlib

def ask(url, method="GET", body=None, headers={}):
    scheme, rest = url.split("://", 1)
    host, _, path = rest.partition("/")
    connection = (http.client.HTTPSConnection if scheme == "https" else http.client.HTTPConnection)(host)
    try:
        connection.request(method, "/" + path, body, headers)
        reply = connection.getresponse()
        reply.body = reply.read()
    except (OSError, http.client.HTTPException):
        print("failed")
    else:
        print(reply.status)
        return reply
    finally:
        connection.close()

def dial(host="api.test", port=9443, name="api.test"):
    return ssl.create_default_context().wrap_socket(socket.create_connection((host, port)), server_hostname=name)

def send(*pieces, **where):
    with dial(**where) as stream:
        for piece in pieces:
            stream.sendall(piece)
        print(stream.recv(4096)[9:12].decode() or "failed")
"""
