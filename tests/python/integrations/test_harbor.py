"""Tasks of our own through the real `harbor run`, which has a Python of its own."""

import json
import shlex
from pathlib import Path

import pytest
from manual import snippets
from servers import PLAIN_TAP
from task_files import BASE, HIDDEN_TEST, PATCH, PROJECT, run_harness, write

pytestmark = pytest.mark.usefixtures("base_image")

ON_BASE = {"Dockerfile": f"FROM {BASE}\n"}


def task(name, check, solution="true", settings="", environment=ON_BASE):
    """The reward is 1 if the command `check` succeeds."""
    files = {
        "task.toml": settings,
        "instruction.md": "Do it.",
        "solution/solve.sh": f"#!/bin/bash\n{solution}\n",
        "tests/test.sh": f"#!/bin/bash\nset -x\n{check}\necho $(($? == 0)) >/logs/verifier/reward.txt\n",
    }
    folder = write(Path("tasks", name), files)
    (folder / "environment").mkdir()
    write(folder / "environment", environment)
    return folder


def run(agent="oracle", *options, policy=None, **variables):
    """Runs the command of the docs. Returns each task's reward, or the error that stopped it."""
    Path("policy.toml").write_text(policy or snippets("Tasks with their own images", "toml")[0])
    argv = shlex.split(snippets("Harbor", "sh")[0].replace("\\\n", "").replace("oracle", agent))
    run_harness(
        *argv, "--job-name", agent, "--n-concurrent", "2", "--quiet", "--yes", *options, env=variables
    )
    outcomes = {}
    for path in Path("jobs", agent).glob("*/result.json"):
        trial = json.loads(path.read_text())
        error = trial["exception_info"]
        outcomes[trial["task_name"]] = (
            error["exception_message"] if error else trial["verifier_result"]["rewards"]["reward"]
        )
    return outcomes


def swe_task():
    task("swe", HIDDEN_TEST, f"git apply <<'END'\n{PATCH}END", environment=PROJECT)


def test_the_reference_solutions_earn_their_rewards_and_doing_nothing_does_not():
    swe_task()
    task(
        "users",
        '[ "$(cat /tmp/who)" = "worker /work hi 1" ] && [ "$(id -u)" = 0 ]',
        "echo $(id -un) $PWD $GREETING $(cat /started) >/tmp/who",
        '[agent]\nuser = "worker"\n[environment]\nworkdir = "/work"\n[environment.env]\nGREETING = "hi"',
        {"Dockerfile": f'FROM {BASE}\nENTRYPOINT ["sh", "-c", "echo 1 >/started; exec \\"$@\\"", "sh"]'},
    )
    task(
        "prebuilt",
        "cmp /work/given /work/copy",
        "cp given copy",
        f'[environment]\ndocker_image = "{BASE}"\nworkdir = "/work"',
        {"given": "text"},
    )
    compose = f"""
        services:
          main:
            depends_on: {{web: {{condition: service_healthy}}}}
            volumes: ["${{HOST_VERIFIER_LOGS_PATH}}:${{ENV_VERIFIER_LOGS_PATH}}"]
          web:
            image: {BASE}
            command: sh -c 'echo served >/tmp/index.html; httpd -f -p 8000 -h /tmp'
            healthcheck: {{test: wget -qO- localhost:8000}}
        """
    task(
        "compose",
        "grep served /logs/artifacts/page",
        "wget -qO /logs/artifacts/page web:8000",
        'artifacts = [{source = "/tmp/index.html", service = "web"}]',
        ON_BASE | {"docker-compose.yaml": compose},
    )
    apart = task(
        "apart",
        "test -e /tmp/kept && test ! -e /tmp/lost",
        "touch /tmp/kept /tmp/lost",
        'artifacts = ["/tmp/kept"]\nverifier.environment_mode = "separate"',
    )
    write(apart, {"tests/Dockerfile": f"FROM {BASE}\nCOPY test.sh /tests/"})
    names = ["swe", "users", "prebuilt", "compose", "apart"]
    assert run("oracle") == dict.fromkeys(names, 1)
    assert run("nop") == dict.fromkeys(names, 0)
    for artifact in ("page", "index.html"):
        [path] = Path("jobs/oracle").glob(f"compose*/artifacts/**/{artifact}")
        assert path.read_text() == "served\n"


def test_terminus_solves_a_task_in_tmux_with_a_scripted_model():
    swe_task()
    keys = "sed -i 's|/ 2|/ $#|' mean.sh\n"
    reply = {
        "analysis": "",
        "plan": "",
        "commands": [{"keystrokes": keys, "duration": 1}],
        "task_complete": True,
    }
    scripted = json.dumps({"mock_response": json.dumps(reply)})
    options = ["--model", "openai/gpt-4o", "--ak", f"llm_call_kwargs={scripted}"]
    assert run("terminus-2", *options, "--ak", "record_terminal_session=false", OPENAI_API_KEY="unused") == {
        "swe": 1
    }


def test_a_tasks_network_is_within_the_operators(world):
    def reaches(*hosts):
        fetch = f"wget -qO/dev/null http://$host:{PLAIN_TAP} && echo $host"
        return f'[ "$(for host in api.test a.api.test other.test; do {fetch}; done | xargs)" = "{" ".join(hosts)}" ]'

    allowlist = '[environment]\nnetwork_mode = "allowlist"\nallowed_hosts = '
    task("public", reaches("api.test", "a.api.test"))
    task("none", reaches(), settings='[environment]\nnetwork_mode = "no-network"')
    task("listed", reaches("a.api.test"), settings=allowlist + '["a.api.test", "other.test"]')
    task(
        "phases",
        f"test -e /tmp/was-narrow && {reaches('api.test', 'a.api.test')}",
        f"{reaches('api.test')} && touch /tmp/was-narrow",
        'environment.network_mode = "no-network"\nverifier.network_mode = "public"\n'
        'agent = {network_mode = "allowlist", allowed_hosts = ["api.test"]}',
    )
    rules = ", ".join(
        f'{{host = "http://{each}:{PLAIN_TAP}", internal = true}}' for each in ("api.test", "*.api.test")
    )
    outcomes = run(policy=f'preset = "task"\nnetwork.allow = [{rules}]')
    assert outcomes == {"public": 1, "none": 1, "listed": 1, "phases": 1}


def test_a_task_gets_nothing_of_the_host_that_the_operator_did_not_give(tmp_path):
    private = write(tmp_path / "private", ON_BASE)
    task(
        "given",
        '[ "$A $(cat /given/Dockerfile)" = "open FROM ' + BASE + '" ]',
        settings='environment.env.A = "${OPEN}"',
    )
    task("variable", "true", settings='verifier.env.A = "${PRIVATE}"')
    compose = "services: {main: {environment: [PRIVATE, A=$PRIVATE, B=$OPEN]}}"
    task("compose", '[ "$PRIVATE$A$B" = open ]', environment=ON_BASE | {"docker-compose.yaml": compose})
    compose = f"services: {{main: {{volumes: ['{private}:/host']}}}}"
    task("volume", "true", environment=ON_BASE | {"docker-compose.yaml": compose})
    link = task("link", "true", environment={}) / "environment"
    link.rmdir()
    link.symlink_to(private)
    mounts = json.dumps([{"type": "bind", "source": str(private), "target": "/given", "read_only": True}])
    outcomes = run("oracle", "--ek", "forward_env=OPEN", "--mounts", mounts, OPEN="open", PRIVATE="private")
    assert (outcomes["given"], outcomes["compose"]) == (1, 1)
    assert "forward_env=PRIVATE" in outcomes["variable"]
    for name in ("volume", "link"):
        assert "outside the task's folder" in outcomes[name]
