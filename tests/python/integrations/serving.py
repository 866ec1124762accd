"""A real `agentbox serve`, on the tests' private loopback."""

import contextlib
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import requests
from support import COMMAND, PATIENCE, eventually

import agentbox

TOKEN = "token-of-the-tests"


@dataclass
class Server:
    url: str
    process: subprocess.Popen

    def ask(self, method, path, **options):
        options = {"headers": {"Authorization": f"Bearer {TOKEN}"}, "timeout": PATIENCE} | options
        return requests.request(method, self.url + path, **options)

    def run_code(self, code, language="python", **fields):
        return self.ask("POST", "/run_code", json={"code": code, "language": language} | fields)

    def metric(self, name):
        lines = self.ask("GET", "/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name + " "))

    def active(self, kind):
        return self.metric(f'agentbox_active{{kind="{kind}"}}')

    def policy(self, remote=None, **keys):
        return agentbox.Policy(isolation="remote", remote={"url": self.url} | (remote or {}), **keys)

    def sandbox(self, options=None, **keys):
        return agentbox.Sandbox(self.policy(**keys), **options or {})


@contextlib.contextmanager
def serving(*flags, listen="127.0.0.1:0", launcher=()):
    """It must say nothing but where it listens, so a traceback fails the test."""
    with tempfile.NamedTemporaryFile() as log:
        argv = [*launcher, COMMAND, "serve", "--listen", listen, *flags]
        process = subprocess.Popen(argv, stderr=log, env=os.environ | {"AGENTBOX_TOKEN": TOKEN})
        try:
            said = eventually(lambda: (text := Path(log.name).read_text()).endswith("\n") and text)
            assert said.startswith("agentbox: listening on "), said
            yield Server(said.split()[-1], process)
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE)
            finally:
                process.kill()
        assert (logged := Path(log.name).read_text()) == said, logged
