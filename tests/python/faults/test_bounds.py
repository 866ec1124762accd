"""Each stated bound on input: a large request works, and one just past the bound gets a clear error.

Each runs in a host of its own, with its memory and time capped.
"""

import re

import pytest
from hosts import run_on
from support import PATIENCE, python_command

HOST = """
import agentbox, json, os, pathlib, resource, subprocess, sys, tempfile
resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
KiB, MiB, GiB = 1 << 10, 1 << 20, 1 << 30
folder = tempfile.TemporaryDirectory()
os.chdir(folder.name)
box = agentbox.Sandbox(agentbox.Policy(limits={"disk": "128MiB"}), spare_cells=0)

def count(names):
    return int(box.exec(["sh", "-c", "find -type f | wc -l"], files=dict.fromkeys(names, "")).check().stdout)

def policy_of(size):
    pathlib.Path("p.toml").write_text("warm = false\\n".ljust(size, "#"))
    return agentbox.Policy.load("p.toml")

def with_secret(size):
    policy = agentbox.Policy(secrets={"KEY": {"file": True}})
    with agentbox.Sandbox(policy, secrets={"KEY": lambda _: "k" * size}) as minting:
        return int(minting.exec(["sh", "-c", "wc -c </config/KEY"]).stdout)

def in_session(work):
    with box.session(tools={"echo": len, "make": lambda size: "x" * size}) as session:
        return work(session)

def tool(source):
    result = in_session(lambda session: session.run(source))
    if result.error:
        raise agentbox.PolicyError(result.error.message)
    return int(result.value)

def batch(size):
    line = json.dumps({"argv": ["true"]}).ljust(size)
    command = [pathlib.Path(sys.prefix, "bin/agentbox"), "batch", "-"]
    result = json.loads(subprocess.run(command, input=line, text=True, capture_output=True).stdout)
    if "error" in result:
        raise agentbox.PolicyError(result["error"])
    return result["ok"]
"""

# The request as a function of its size, with a size that works, the first that does not, and the error's words.
BOUNDS = {
    "source": ("box.run('#' * n).ok", "16 * MiB", "16 * MiB + 1", "16MiB"),
    "input": ("int(box.exec(['wc', '-c'], input=bytes(n)).stdout) == n", "GiB", "GiB + 1", "1GiB"),
    "expected": ("box.run(f'print(end=\"x\" * {n})', expected='x' * n).passed", "MiB", "MiB + 1", "output"),
    "one argument": ("box.exec(['true', 'x' * n]).check().ok", "128 * KiB - 1", "128 * KiB", "too long"),
    "arguments": ("box.exec(['true', *['x' * 1023] * n]).ok", "2000", "2049", "2MiB"),
    "files": ("count(map(str, range(n))) == n", "100_000", "100_001", "100000"),
    "files' size": ("box.exec(['true'], files={'a': bytes(n)}).ok", "127 * MiB", "128 * MiB + 1", "disk"),
    "depth": ("count(['/'.join('a' * n)]) == 1", "64", "65", "64 parts"),
    "name": ("count([('/'.join(['a' * 199] * 20) + 'aa')[:n]]) == 1", "4000", "4001", "long"),
    "inputs": (
        "len(box.exec(['ls', '/d'], read=[f'.:/d/{i}' for i in range(n)]).stdout.split()) == n",
        "200",
        "201",
        "200",
    ),
    "label": ("box.exec(['true'], agent='a' * n).ok", "256", "257", "256"),
    "timeout": ("box.exec(['true'], timeout=n).ok", "365 * 86400", "365 * 86400 + 1", "out of range"),
    "policy": ("not policy_of(n).warm", "MiB", "MiB + 1", "1MiB"),
    "secret": ("with_secret(n) == n", "16 * KiB", "16 * KiB + 1", "16"),
    "tool's arguments": ("tool(f'echo(\"x\" * {n})') == n", "MiB - 100", "MiB", "1 ?MiB"),
    "tool's result": ("tool(f'len(make({n}))') == n", "MiB - 2", "MiB", "1 ?MiB"),
    "tool calls": ("tool(f'sum(echo(\"x\") for _ in range({n}))') == n", "10_000", "10_001", "10,?000"),
    "a session's file": (
        "in_session(lambda session: session.write_file('/dev/null', bytes(n))) is None",
        "GiB",
        "GiB + 1",
        "1GiB",
    ),
    "a batch's line": ("batch(n)", "256 * MiB", "256 * MiB + 1", "256"),
}
LARGEST = {"input", "files", "tool calls", "a session's file", "a batch's line"}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slowest] * (name in LARGEST)) for name in BOUNDS]
)
def test_a_bound(name):
    request, within, past, words = BOUNDS[name]
    source = f"""
def request(n): return {request}
assert request({within})
try:
    request({past})
except agentbox.Error as error:
    print(error)
assert box.exec(["true"]).ok
"""
    ran = run_on([], *python_command(HOST + source), timeout=4 * PATIENCE)
    assert ran.returncode == 0, ran.stderr
    assert re.search(words, ran.stdout), ran.stdout
