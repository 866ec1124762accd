"""The snippets of hosts.md, with Debian 13's kernel, Docker and AppArmor. It needs in-guest --trixie."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from hosts import after, diagnose, run_on
from support import COMMAND, PATIENCE, REPOSITORY, eventually
from test_docs import SNIPPETS

import agentbox

APPARMOR, DOCKER, CONTAINER_PROFILE = (text for page, _, text in SNIPPETS if page == "hosts.md")
LINKS = ["bin", "sbin", "lib", "lib64"]


def link_into_usr(root):
    for name in LINKS:
        if not (root / name).exists():
            (root / name).symlink_to(f"usr/{name}")


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """Puts that release's programs on the PATH. Each runs in its own root, and finds ours in /host."""
    root, folder = Path(os.environ["TRIXIE"]), tmp_path_factory.mktemp("programs")
    link_into_usr(root)
    (root / "var/run").symlink_to("/run")
    subprocess.run(["mount", "-t", "securityfs", "none", "/sys/kernel/security"], check=True)
    enter = after(
        f"mount --bind {root} {root}; cd {root}; mkdir -p dev proc sys run host;"
        "for each in dev proc sys run; do mount --rbind /$each $each; done; pivot_root . host"
    )
    for name in "apparmor_parser", "docker", "dockerd":
        (folder / name).write_text(
            f'#!/bin/sh\nPATH=/usr/bin:/usr/sbin exec {shlex.join(enter)} {name} "$@"\n'
        )
    (folder / "sudo").write_text('#!/bin/sh\nexec "$@"\n')
    for program in folder.iterdir():
        program.chmod(0o755)
    Path("/etc/apparmor.d").mkdir(exist_ok=True)
    subprocess.run(["mount", "--bind", root / "etc/apparmor.d", "/etc/apparmor.d"], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{folder}:{COMMAND.parent}:{os.environ['PATH']}")
        yield


def label_of_spawner():
    with agentbox.Sandbox() as box:
        assert box.run("print(6 * 7)").stdout == "42\n"
        assert "Operation not permitted" in box.exec(["unshare", "--user", "true"]).stderr
        [spawner] = [each for each in psutil.Process().children() if each.cmdline() == ["agentbox-spawner"]]
        return Path(f"/proc/{spawner.pid}/attr/apparmor/current").read_text()


def test_the_apparmor_profile_loads_and_is_the_helpers(programs):
    assert label_of_spawner() == "unconfined\n"
    subprocess.run(["bash", "-eo", "pipefail", "-c", APPARMOR], check=True)
    assert label_of_spawner().startswith("agentbox-")


@pytest.fixture(scope="module")
def image(programs, tmp_path_factory):
    """The end of a `docker run` line: an empty image, with this machine's programs in it."""
    empty = tmp_path_factory.mktemp("image")
    link_into_usr(empty)
    (empty / "tmp").mkdir()
    (empty / "tmp").chmod(0o1777)
    empty.chmod(0o755)
    options = "--bridge=none --iptables=false --storage-driver=vfs --data-root=/run/images --log-level=error"
    with subprocess.Popen(["dockerd", *options.split()]) as daemon:
        try:
            eventually(lambda: run_on([], "docker", "version").returncode == 0 or time.sleep(1))
            subprocess.run(f"tar -cC {empty} . | docker import - empty", shell=True, check=True)
            shown = {"/usr", "/etc/alternatives", sys.prefix, str(REPOSITORY)}
            yield ["--rm", "--network=none", *(f"--volume=/host{each}:{each}:ro" for each in shown), "empty"]
        finally:
            daemon.terminate()
            daemon.wait(PATIENCE)


def verify_in(container, *flags):
    ran = run_on(container, COMMAND, "verify", *flags, timeout=3 * PATIENCE)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    print(ran.stdout.splitlines()[-1])


def test_a_default_container_names_the_flags_and_has_the_process_level(image):
    container = ["docker", "run", *image]
    refused = run_on(container, COMMAND, "exec", "--", "echo", "ran")
    assert (refused.returncode, refused.stdout) == (125, "")
    assert "--security-opt seccomp=unconfined" in refused.stderr
    verify_in(container, "--isolation", "process")


@pytest.mark.parametrize("user", [0, 1000])
def test_the_flags_give_a_container_the_container_level(image, user):
    # This Docker is older than the last option.
    line = DOCKER.replace("\\\n", "").replace("--security-opt writable-cgroups=true ...", f"--user={user}")
    container = [*line.split(), *image]
    checks = diagnose(container)
    assert [checks[name]["status"] for name in ("container", "limits", "observe")] == ["ok", "weak", "ok"]
    assert "writable-cgroups=true" in checks["limits"]["fix"]
    if user:  # It takes minutes here.
        verify_in(container)


def test_a_container_has_the_container_level_under_the_profile_for_ubuntu(image):
    subprocess.run(["bash", "-eo", "pipefail", "-c", CONTAINER_PROFILE], check=True)
    line = DOCKER.replace("\\\n", "").replace("--security-opt writable-cgroups=true ...", "")
    container = [*line.replace("apparmor=unconfined", "apparmor=agentbox-container").split(), *image]
    assert run_on(container, "cat", "/proc/self/attr/apparmor/current").stdout.startswith(
        "agentbox-container"
    )
    assert run_on(container, COMMAND, "exec", "--", "echo", "ran").stdout == "ran\n"
