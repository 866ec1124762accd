"""The small programs in tests/cases, each with its right outcome.

A case has `name` and `code`, and may set `language`, `input`, `files`, `policy` and `needs`. It
expects `outcome` (default "exited"), `exit_code` (default 0), and optionally `signal`, `stdout`,
`stderr`, `stderr_has`, `truncated` and `returned`. It raises a violation of the kind `violation` whose
target has `target` in it, or else nothing above low unless it `may_violate`. Its environment names a
file, a descriptor and a server that belong to the test and must stay out of reach.
"""

import contextlib
import importlib.util
import os
import select
import shutil
import socket

import pytest
import tomllib
from support import REPOSITORY, TEST_ADDRESS, alarms

import agentbox

SECRET = "belongs-to-the-host"
CASES = [
    pytest.param(case, id=f"{path.stem}: {case['name']}")
    for path in sorted((REPOSITORY / "tests/cases").glob("*.toml"))
    for case in tomllib.loads(path.read_text())["case"]
]


@contextlib.contextmanager
def things_out_of_reach(tmp_path, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", SECRET)
    path = tmp_path / "secret"
    path.write_text(SECRET)
    path.chmod(0o666)
    with socket.create_server(("", 0)) as server, path.open() as file:
        os.set_inheritable(file.fileno(), True)
        yield {
            "HOST_FILE": str(path),
            "HOST_FD": str(file.fileno()),
            "HOST_ADDRESS": TEST_ADDRESS,
            "HOST_PORT": str(server.getsockname()[1]),
        }
        assert not select.select([server], [], [], 0)[0]
    assert path.read_text() == SECRET


def job_of(case, out_of_reach):
    """The options that go with its code."""
    for need in case.get("needs", []):
        if not (shutil.which(need) or importlib.util.find_spec(need)):
            pytest.skip(f"needs {need}")
    return {"env": out_of_reach} | {key: case[key] for key in ("language", "input", "files") if key in case}


def check_case(case, out_of_reach, policy):
    options = job_of(case, out_of_reach)
    with agentbox.Sandbox(policy, spare_cells=0) as box:
        result = box.run(case["code"], **options)
    check_result(case, result, policy.isolation not in ("gvisor", "wasm"))


def check_result(case, result, is_observed):
    expected = {"outcome": "exited", **case}
    if expected["outcome"] == "exited":
        expected.setdefault("exit_code", 0)
    fields = {"outcome", "exit_code", "signal", "stdout", "stderr", "truncated"} & expected.keys()
    assert {name: getattr(result, name) for name in fields} == {name: expected[name] for name in fields}, (
        result
    )
    assert case.get("stderr_has", "") in result.stderr
    assert sorted(result.files) == sorted(case.get("returned", result.files))
    assert result.enforced.observed == is_observed
    if "violation" in case and result.enforced.observed:
        assert [
            v for v in result.violations if v.kind == case["violation"] and case.get("target", "") in v.target
        ]
    elif "violation" not in case and not case.get("may_violate"):
        assert not alarms(result)
