"""Compose files: what is read, what is refused, and how their services run."""

import contextlib
import re

import pytest
from servers import PLAIN_TAP
from task_files import BASE, write

import agentbox
from agentbox import Policy, PolicyError
from agentbox.integrations._allowlist import narrowed
from agentbox.integrations._compose import Compose
from agentbox.integrations._operator import Operator
from agentbox.integrations._service_cell import ServiceError
from agentbox.integrations._services import start_services, stop_services


@pytest.fixture
def read(tmp_path):
    def services(*texts, files=None, **variables):
        folder = write(tmp_path / "task", {f"{n}.yaml": text for n, text in enumerate(texts)} | (files or {}))
        compose = Compose(folder, folder, variables)
        for number in range(len(texts)):
            compose.add_file(folder / f"{number}.yaml")
        return compose.services()

    return services


@pytest.fixture
def up(read, base_image):
    @contextlib.asynccontextmanager
    async def running(text, files=None, policy=None, hosts=None):
        services = read(text, files=files, BASE=BASE)
        cells = await start_services(services, Operator.given(policy), "test", hosts)
        try:
            yield cells
        finally:
            await stop_services(cells.values())

    return running


def said(cell, command):
    return cell.session.exec(["sh", "-c", command], user=cell.user, cwd=cell.cwd).stdout.strip()


def one(keys):
    return f"services:\n  a:\n    image: x\n    {keys}\n"


def test_values_stay_as_they_were_typed(read):
    service = read(one("environment: {A: no, B: 3.10, C: 0755, D: 22:22, E: 2024-01-02, F: '', G: =}"))["a"]
    assert list(service.environment.values()) == ["no", "3.10", "0755", "22:22", "2024-01-02", "", "="]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("$SET-${SET}", "v-v"),
        ("$$SET $ 5$", "$SET $ 5$"),
        ("${EMPTY:-d} ${EMPTY-d} ${UNSET-d}", "d  d"),
        ("${SET:+p}${EMPTY:+q}${EMPTY+r}", "pr"),
        ("${UNSET:-${ALSO:-${SET}}}!", "v!"),
        ("<${PATH}${HOME}>", "<>"),
    ],
)
def test_variables_are_filled_in_but_never_from_the_host(read, text, value):
    assert read(one(f"environment: ['A={text}', PATH]"), SET="v", EMPTY="")["a"].environment == {"A": value}


def test_env_files_as_windows_saves_them(read):
    lines = (
        "\ufeff# note\r\nexport A = one two # note\r\nB='$A #'\r\nC=\"$A\\n\"\r\n\r\nD=a#b\r\nE=\r\nF=file"
    )
    files = {"vars": lines, ".env": "NAME=vars"}
    service = read(one("env_file: $NAME\n    environment: {F: own}"), files=files)["a"]
    assert service.environment == {
        "A": "one two",
        "B": "$A #",
        "C": "one two\n",
        "D": "a#b",
        "E": "",
        "F": "own",
    }


def test_anchors_and_later_files_merge(read):
    first = "x-all: &all {image: x, command: [a, b], environment: [A=1, B=1]}\nservices: {a: {<<: *all, image: y}}"
    service = read(first, "services: {a: {command: c 'd e', environment: {B: 2}}}")["a"]
    assert (service.image, service.command, service.environment) == ("y", ["c", "d e"], {"A": "1", "B": "2"})


BOMB = "x-0: &v0 [a]\n" + "".join(f"x-{n + 1}: &v{n + 1} [*v{n}, *v{n}, *v{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (one("devices: [/dev/kvm]\n    pid: host"), "services.a.devices, services.a.pid: not supported"),
        (one("privileged: true"), "services.a.privileged: not supported"),
        (one("cap_add: [NET_ADMIN]"), "cannot have NET_ADMIN"),
        (one("network_mode: host"), "services.a.network_mode"),
        (one("platform: linux/s390x"), "services.a.platform"),
        (one("deploy: {resources: {reservations: {devices: []}}}"), "reservations.devices: not supported"),
        (one("build: {context: ., ssh: [default]}"), "services.a.build.ssh: not supported"),
        (one("volumes: ['/etc:/host']"), "outside the task's folder"),
        (one("volumes: ['~/notes:/host']"), "outside the task's folder"),
        (one("volumes: ['./link:/host:ro']"), "outside the task's folder"),
        (one("build: .."), "outside the task's folder"),
        (one("build: {dockerfile: link/Dockerfile}"), "outside the task's folder"),
        (one("env_file: ../vars"), "outside the task's folder"),
        (
            one("volumes: ['d:/d']") + "  b: {image: x, volumes: ['d:/d:ro']}",
            "cannot share a writable volume",
        ),
        (one("volumes: ['d:/d']") + "volumes: {d: {external: true}}", "volumes.d.external: not supported"),
        (one("networks: [n]") + "  b: {image: x}\nnetworks: {n: }", "cannot be kept from 'b'"),
        (one("hostname: b") + "  b: {image: x}", "another service's"),
        (one("depends_on: [b]"), "there is no service 'b'"),
        (one("depends_on: [a]"), "a -> a is a cycle"),
        (one("mem_limit: lots"), "services.a.mem_limit: expected a size"),
        (one("healthcheck: {interval: 5}"), "healthcheck.interval: expected a time"),
        (one("command: [[a]]"), "services.a.command: expected a list"),
        (one("user: ${WHO:?say who}"), "needs the variable WHO"),
        (one("user: ${"), "malformed"),
        (one("image: y"), "line 4: a key is repeated"),
        (one("user: [a"), "line 5"),
        (one("") + "include: [other.yaml]", "include: not supported"),
        (one("") + "x-loop: &loop [*loop]", "nested too deeply"),
        (BOMB + one(""), "too large"),
        (one("extra_hosts: ['h:host-gateway']"), "extra_hosts.h: expected an IP address"),
        (one("volumes: [{type: bind, source: ., target: '/a:/b'}]"), "cannot have a colon"),
        ("services: {a: }", "needs an image or a build"),
        ("", "expected a mapping under the key services"),
    ],
    ids=lambda value: value[-30:],
)
def test_what_cannot_be_honoured_is_refused_by_name(read, tmp_path, text, message):
    (tmp_path / "task").mkdir()
    (tmp_path / "task/link").symlink_to(tmp_path)
    with pytest.raises(PolicyError, match=rf"0\.yaml: .*{re.escape(message)}"):
        read(text)


async def test_services_start_in_order_and_find_each_other(up):
    text = """
        services:
          client:
            image: $BASE
            user: worker
            entrypoint: [sh, -c]
            command: ["wget -qO /tmp/first http://www:8000 && exec sleep 600"]
            healthcheck: {test: [CMD, test, -s, /tmp/first]}
            depends_on:
              web: {condition: service_healthy}
              once: {condition: service_completed_successfully}
          web:
            build: {context: web, args: [TEXT=hello]}
            networks: {default: {aliases: [www]}}
          once: {image: $BASE, command: touch /done, extra_hosts: ["own:127.0.0.1"]}
          apart: {image: $BASE, network_mode: none}
        """
    dockerfile = f"""
        FROM {BASE}
        ARG TEXT
        WORKDIR /site
        RUN echo $TEXT >index.html
        HEALTHCHECK CMD wget -qO- http://localhost:8000
        CMD sleep 0.3; httpd -f -p 8000
        """
    async with up(text, {"web/Dockerfile": dockerfile}) as cells:
        assert said(cells["client"], "cat /tmp/first; id -un") == "hello\nworker"
        assert said(cells["once"], "ls /done; wget -qO- http://web:8000") == "/done\nhello"
        assert said(cells["once"], "grep own /etc/hosts") == "127.0.0.1 own"
        assert said(cells["apart"], "wget -qO- http://web:8000 || echo alone") == "alone"
    assert all(cell.session.closed for cell in cells.values())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("command: sh -c 'echo broken; exit 3', healthcheck: {test: 'false'}", "(?s)exited with.* 3.*broken"),
        ("healthcheck: {test: 'false', interval: 10ms, retries: 2}", "is not healthy"),
    ],
)
async def test_a_service_that_fails_says_why(up, keys, message):
    with pytest.raises(ServiceError, match=message):
        async with up(f"services: {{a: {{image: $BASE, {keys}}}}}"):
            pass


async def test_a_service_is_restarted(up):
    text = """
        services:
          a:
            image: $BASE
            restart: on-failure
            command: sh -c 'echo >>/runs; test $(wc -l </runs) = 3 && touch /ready'
            healthcheck: {test: test -e /ready}
        """
    async with up(text) as cells:
        assert said(cells["a"], "wc -l </runs") == "3"


async def test_volumes_never_change_the_tasks_folder(up, tmp_path):
    text = "services: {a: {image: $BASE, tmpfs: /scratch, volumes: ['./d:/copy', './d:/shown:ro', 'v:/new']}}"
    async with up(text, {"d/f": "old\n"}) as cells:
        command = "echo new | tee /copy/f /shown/f /new/f /scratch/f >/dev/null; cat /copy/f /shown/f /new/f /scratch/f"
        assert said(cells["a"], command).split() == ["new", "old", "new", "new"]
    assert (tmp_path / "task/d/f").read_text() == "old\n"


async def test_a_task_cannot_name_a_host_folder_as_its_image_or_replace_an_image(up, tmp_path):
    for image, message in [
        (tmp_path, "not a name for an image"),
        ("absent:1", "agentbox image pull absent:1"),
    ]:
        with pytest.raises(PolicyError, match=message):
            async with up(f"services: {{a: {{image: '{image}'}}}}"):
                pass
    before = agentbox.find_image(BASE)
    text = "services: {a: {build: ., image: $BASE}, b: {image: $BASE}}"
    async with up(text, {"Dockerfile": f"FROM {BASE}\nRUN touch /own"}) as cells:
        assert said(cells["b"], "ls /own") == "/own"
    assert agentbox.find_image(BASE) == before


async def test_a_task_can_only_lower_the_limits(up):
    text = "services: {a: {image: $BASE, mem_limit: 64g, deploy: {resources: {limits: {cpus: '0.5'}}}}}"
    async with up(text, policy=Policy(preset="task", limits={"memory": "1GiB"})) as cells:
        assert (cells["a"].policy.limits.memory, cells["a"].policy.limits.cpus) == (1 << 30, 0.5)


@pytest.mark.parametrize(
    ("keys", "hosts", "reached"),
    [
        ("", None, ["api.test", "a.api.test"]),
        ("", ["*.test"], ["api.test", "a.api.test"]),
        ("", ["a.api.test", "other.test"], ["a.api.test"]),
        ("", [], []),
        ("network_mode: none", None, []),
        ("networks: [closed]", None, []),
    ],
)
async def test_a_task_can_only_narrow_the_network(up, world, keys, hosts, reached):
    rules = [{"host": f"http://{host}:{PLAIN_TAP}", "internal": True} for host in ("api.test", "*.api.test")]
    text = f"services: {{a: {{image: $BASE, {keys}}}}}\nnetworks: {{closed: {{internal: true}}}}"
    async with up(text, policy=Policy(preset="task", network={"allow": rules}), hosts=hosts) as cells:
        tried = ["api.test", "a.api.test", "other.test"]
        assert [host for host in tried if said(cells["a"], f"wget -qO- http://{host}:{PLAIN_TAP}")] == reached


def test_a_listed_host_keeps_the_ports_and_handling_of_the_closest_rule():
    rules = ["*", "http://*", {"host": "pinned.test", "inspect": False}, "tcp://db.test:5432"]
    assert narrowed(rules, ["pinned.test", "2001:db8::1"]) == [
        {"host": "pinned.test:443", "inspect": False},
        {"host": "[2001:db8::1]:443"},
        {"host": "http://pinned.test:80"},
        {"host": "http://[2001:db8::1]:80"},
    ]
