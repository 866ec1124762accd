"""Hosts that people really have, simulated in namespaces of the test's own."""

import os
import subprocess
import sys

import pytest
from hosts import (
    AS_CONTAINER_ROOT,
    DOCKERS_FILTER,
    MASKED_PROC,
    NO_CLONE3,
    READ_ONLY_CGROUPS,
    after,
    diagnose,
    run_on,
)
from support import COMMAND, REPOSITORY

import agentbox


@pytest.mark.cgroups
def test_the_doctor_passes_a_good_host():
    diagnosis = agentbox.doctor()
    assert diagnosis.ok
    assert [
        (check.name, check.status)
        for check in diagnosis.checks
        if check.name not in ("landlock", "process", "gvisor", "microvm", "wasm")
    ] == [
        ("container", "ok"),
        ("limits", "ok"),
        ("observe", "ok"),
        ("python", "ok"),
    ]
    assert f"python     ok      {sys.executable}, warm\n" in str(diagnosis)
    assert run_on([], COMMAND, "doctor").stdout.startswith("container  ok      a cell ran")


def test_the_apparmor_profile_names_this_installations_helper():
    profile = run_on([], COMMAND, "doctor", "--apparmor-profile").stdout
    assert '/lib/agentbox/agentbox-spawner" flags=(unconfined) {\n  userns,\n}' in profile


def test_a_filter_like_dockers_is_named_with_its_fix():
    check = diagnose(DOCKERS_FILTER)["container"]
    assert check["status"] == "failed"
    assert "--security-opt seccomp=unconfined" in check["fix"]
    assert "seccompProfile" in check["fix"]


@pytest.mark.guest
@pytest.mark.cgroups
def test_a_filter_that_only_hides_clone3_costs_nothing():
    ran = run_on(NO_CLONE3, COMMAND, "run", "--memory", "32M", "--json", "-c", "b'x' * (200 << 20)")
    assert '"outcome":"out_of_memory"' in ran.stdout
    assert '"limits":"cgroup-v' in ran.stdout


@pytest.mark.root
class TestContainers:
    def test_a_masked_proc_is_named_with_its_fix(self):
        check = diagnose(MASKED_PROC + AS_CONTAINER_ROOT)["container"]
        assert check["status"] == "failed"
        assert check["fix"].startswith("Parts of /proc are masked")
        assert "systempaths=unconfined" in check["fix"]

    def test_a_masked_proc_does_not_stop_a_privileged_host(self):
        assert diagnose(MASKED_PROC)["container"]["status"] == "ok"

    def test_a_proc_of_processes_alone_is_refused(self):
        check = diagnose(after("mount -t proc -o subset=pid proc /proc"))["container"]
        assert (check["status"], "ProcSubset=all" in check["fix"]) == ("failed", True)

    def test_what_the_host_has_covered_in_proc_is_still_masked(self, tmp_path):
        (tmp_path / "cover").touch(0)
        host = after(f"mount --bind {tmp_path}/cover /proc/cmdline")
        ran = run_on(host, COMMAND, "exec", "--", "cat", "/proc/cmdline", "/proc/locks")
        assert (ran.returncode, ran.stdout) == (0, "")

    @pytest.mark.parametrize("flag", ["noatime", "strictatime", "nodiratime"])
    def test_a_proc_may_keep_access_times_in_any_way(self, flag):
        host = after(f"mount -o remount,bind,{flag} /proc") + AS_CONTAINER_ROOT
        assert diagnose(host)["container"]["status"] == "ok"

    def test_root_needs_no_more_than_a_containers_capabilities(self, tmp_path):
        (tmp_path / "private").write_text("read\n")
        (tmp_path / "private").chmod(0o600)
        script = "cat /data/private; cat /etc/passwd > /dev/null; awk '{print $2 != 0}' /proc/self/uid_map"
        ran = run_on(
            AS_CONTAINER_ROOT, COMMAND, "run", "--read", f"{tmp_path}:/data", "-l", "bash", "-c", script
        )
        assert ran.stdout == "read\n1\n", ran.stderr

    @pytest.mark.guest
    def test_a_read_only_cgroup_tree_is_weak_and_says_so(self):
        limits = diagnose(READ_ONLY_CGROUPS)["limits"]
        assert limits["status"] == "weak"
        assert "Read-only file system" in limits["detail"]
        assert "writable-cgroups=true" in limits["fix"]
        assert diagnose(READ_ONLY_CGROUPS, "--preset", "strict")["container"]["status"] == "failed"

    @pytest.mark.parametrize("level", ["container", "process"])
    def test_a_first_process_that_does_not_reap_is_left_no_zombies(self, level):
        host = f"""
import agentbox, os, time
for _ in range(3):
    with agentbox.Sandbox(agentbox.Policy(isolation="{level}")) as box:
        box.run("(sleep 50 &); sleep 50 &", language="bash").check()
        box.run("").check()
        time.sleep(0.1)
print(os.getpid(), [name for name in os.listdir("/proc") if name.isdigit()])
"""
        ran = run_on(["unshare", "--pid", "--fork", "--mount-proc"], sys.executable, "-c", host)
        assert ran.stdout == "1 ['1']\n", ran.stderr

    def test_a_noexec_temporary_folder_is_named(self, tmp_path):
        host = [
            *after(f"mount -t tmpfs -o noexec x {tmp_path}"),
            "unshare",
            "--pid",
            "--fork",
            "--mount-proc",
        ]
        command = ["env", f"TMPDIR={tmp_path}", COMMAND, "run", "--isolation", "process"]
        assert run_on(host, *command, "-c", "print(1)").stdout == "1\n"
        assert "mounted noexec" in run_on(host, *command, "-l", "c", "-c", "int main() {}").stderr

    @pytest.mark.parametrize("user", [[], ["unshare", "--map-user=1", "--map-group=1"]])
    def test_an_input_on_a_noexec_nosuid_mount_stays_so(self, tmp_path, user):
        host = after(f"mount -t tmpfs -o noexec,nosuid x {tmp_path}; cp /bin/true {tmp_path}/t") + user
        script = "cmp /data/t /bin/true && echo read; /data/t; echo $?"
        ran = run_on(host, COMMAND, "run", "--read", f"{tmp_path}:/data", "-l", "bash", "-c", script)
        assert ran.stdout == "read\n126\n", ran.stderr


def test_a_git_worktree_is_an_input(box, tmp_path):
    main, tree = tmp_path / "main", tmp_path / "tree"
    script = (
        f"git init -q {main}; cd {main}; echo text > f; git add f;"
        f"git -c user.name=a -c user.email=a@example.com commit -qm first; git worktree add -q {tree}"
    )
    subprocess.run(["sh", "-ec", script], check=True, env={"PATH": os.environ["PATH"]})
    assert box.exec(["cat", "/repo/f"], read=[f"{tree}:/repo"]).stdout == "text\n"
    # Its history is in the main repository, which a .git file must not be able to bring in by naming it.
    log = ["git", "log", "--format=%s"]
    assert "not a git repository" in box.exec(log, read=[tree], cwd=tree).stderr
    assert box.exec(log, read=[tree, main / ".git"], cwd=tree).stdout == "first\n"


def test_the_manual_page_and_completions_have_every_option():
    page = subprocess.check_output(
        ["man", "--warnings", "-l", REPOSITORY / "packaging/agentbox.1"],
        text=True,
        env={"PATH": "/usr/bin", "MANWIDTH": "200"},
    )
    audits = (["audit", name] for name in ("verify", "show", "replay", "review", "respond", "report"))
    for words in (
        ["run"],
        ["exec"],
        ["batch"],
        ["shell"],
        ["policy", "show"],
        ["doctor"],
        ["verify"],
        ["mcp"],
        ["serve"],
        *audits,
    ):
        script = f'source "$1"; COMP_WORDS=(agentbox {" ".join(words)} --); COMP_CWORD={len(words) + 1}; _agentbox "$2"; echo "${{COMPREPLY[@]}}"'
        offered = run_on(
            ["bash", "-c", script, "bash"], REPOSITORY / "packaging/completion.bash", COMMAND
        ).stdout.split()
        assert len(offered) > 3
        assert [option for option in offered if option not in page] == []
    subprocess.run(["zsh", "-n", REPOSITORY / "packaging/completion.zsh"], check=True)
