"""A cell under the task preset: root, a writable root, and storage on disk."""

import json
import os
import subprocess
import sys

import pytest
from support import PATIENCE, alarms, at_level, command, eventually
from task_images import box_of, in_image, sh, task

import agentbox
from agentbox import Policy, PolicyError

pytestmark = [pytest.mark.root, pytest.mark.usefixtures("store")]


@pytest.mark.guest
def test_the_image_is_shown_as_built():
    script = "stat -c '%a %u:%g' /opt/tree/deep/leaf /home/ann /tmp; readlink /bin/sh; ls /tmp/* /workspace/*"
    assert in_image("base", script).splitlines() == [
        *("4750 1234:1234", "750 1234:1234", "1777 0:0"),
        *("busybox", "/tmp/built", "/workspace/built"),
    ]


@pytest.mark.guest
@pytest.mark.parametrize("storage", ["disk", "memory"])
def test_root_changes_anything_in_its_own_copy(storage):
    script = """
        mv /opt/tree /opt/moved; chown 77:78 /opt/moved/deep/leaf; rm /root/private; echo new >/etc/new
        echo 10.1.1.1 own >>/etc/hosts; stat -c %u:%g /opt/moved/deep/leaf
    """
    if storage == "memory" and [int(part) for part in os.uname().release.split(".")[:2]] < [6, 6]:
        with pytest.raises(agentbox.HostError, match='storage = "disk"'):
            in_image("base", "true", filesystem={"storage": storage}, limits={"disk": "64MiB"})
        return
    with box_of("base", filesystem={"storage": storage}, limits={"disk": "64MiB"}) as box:
        result = box.exec(["sh", "-ec", script]).check()
        assert (result.stdout, result.violations) == ("77:78\n", [])
        assert (result.enforced.root, result.enforced.writable_root) == (True, True)
        assert sh(box, "cat /opt/tree/deep/leaf /root/private; test ! -e /etc/new") == "leafprivate"


def test_a_step_of_python_in_an_image_without_it_says_so():
    with agentbox.Sandbox(task("base")) as box, box.session() as session:
        told = session.run("1").for_model()
    assert "cannot run Python: No such file" in told and "variables were lost" not in told


def test_other_users_have_only_their_own_rights():
    script = "id; echo $HOME; touch ~/own; cat /root/private || touch /etc/new || echo refused"
    expected = "uid=1234(ann) gid=1234(ann) groups=50(staff),1234(ann)\n/home/ann\nrefused"
    assert in_image("base", script, user="ann") == expected
    with box_of("base") as box, box.session(user="ann") as session:
        assert sh(box, script, user="ann") == sh(session, script) == expected
        assert sh(session, "cat /root/private; su ann -c 'id -u'", user="root") == "private1234"
        assert sh(box, "id -u; id -g", user="4321:50") == "4321\n50"
        with pytest.raises(PolicyError, match="nobody-here"):
            box.exec(["id"], user="nobody-here")
    with box_of("base", user="ann") as box, pytest.raises(PolicyError, match="root"):
        box.exec(["id"], user="root")


def test_root_without_a_writable_root_writes_only_the_usual_places():
    with box_of("base", filesystem={"writable_root": False}) as box:
        result = box.exec(["sh", "-c", "touch /tmp/a /workspace/a && ls /tmp; touch /opt/new"])
    assert (result.stdout, alarms(result)) == ("a\nbuilt\n", [("write", "/opt/new", "high")])


def test_root_cannot_mount_or_configure_the_network():
    script = (
        "mount -t tmpfs none /tmp && echo mounted; ip link set lo down && echo down; hostname x && echo named"
    )
    outside = subprocess.run(
        ["unshare", "--mount", "--net", "--uts", "/bin/busybox", "sh", "-c", script],
        capture_output=True,
        text=True,
        check=True,
    )
    assert outside.stdout == "mounted\ndown\nnamed\n"
    with box_of("base") as box:
        result = box.exec(["sh", "-c", script])
    assert result.stdout == ""
    assert {target for _, target, _ in alarms(result)} == {"mount", "sethostname"}


def test_root_makes_no_raw_socket_or_device(tmp_path):
    script = "ping -c 1 127.0.0.1 >/dev/null && echo pinged; mknod null c 1 3 && echo made"
    outside = subprocess.check_output(
        ["unshare", "--net", "/bin/busybox", "sh", "-c", f"ip link set lo up; {script}"],
        cwd=tmp_path,
        text=True,
    )
    assert outside == "pinged\nmade\n"
    with box_of("base") as box:
        result = box.exec(["sh", "-c", script])
    assert result.stdout == ""
    assert [line.split(":")[0] for line in result.stderr.splitlines()] == ["ping", "mknod"]


def test_a_setting_that_packages_tune_is_refused_without_an_alarm():
    opens = "true >>/proc/sys/vm/max_map_count || true >>/proc/sys/kernel/core_pattern || echo refused"
    with box_of("base") as box:
        result = box.exec(["sh", "-c", opens])
    assert (result.stdout, alarms(result)) == (
        "refused\n",
        [("write", "/proc/sys/kernel/core_pattern", "critical")],
    )


@pytest.mark.cgroups
def test_files_on_disk_do_not_count_as_memory():
    script = "dd if=/dev/zero of=/large bs=1M count=200 2>/dev/null; wc -c </large"
    assert in_image("base", script, limits={"memory": "64MiB"}) == str(200 << 20)


@pytest.mark.guest
def test_the_disk_is_limited():
    with box_of("base", limits={"disk": "16MiB"}) as box:
        result = box.exec(["sh", "-c", "dd if=/dev/zero of=/large bs=1M count=64 && sleep 20"])
    assert not result.ok
    assert "limits.disk" in [each.target for each in result.violations], (result.stderr, result.enforced.disk)


def test_the_command_names_the_limit_that_a_failing_program_reached():
    flags = ["--preset", "task", "--image", "base", "--set", "limits.disk=16MiB"]
    assert (
        "limits.disk"
        in command("exec", *flags, "--", "dd", "if=/dev/zero", "of=/large", "bs=1M", "count=64").stderr
    )


def test_a_disk_that_cannot_fit_in_memory_names_the_fix():
    policy = Policy(limits={"disk": "8GiB", "memory": "1GiB"})
    with pytest.warns(agentbox.HostWarning, match='filesystem.storage = "disk"'):
        agentbox.Sandbox(policy, spare_cells=0).close()
    assert 'filesystem.storage = "disk"' in "".join(agentbox.check(policy))


def test_what_a_killed_host_leaves_is_swept(store):
    source = """if True:
        import agentbox, time
        policy = agentbox.Policy(preset="task", filesystem={"image": "base"}, limits={"disk": "none"})
        session = agentbox.Sandbox(policy).session()
        session.write_file("/left-behind", "x")
        print(flush=True)
        time.sleep(60)
    """
    # Ending the namespace's first process kills the helpers too, before they can clean up.
    host = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", sys.executable, "-c", source]
    with subprocess.Popen(host, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.kill()

    def is_left():
        return any("left-behind" in files for _, _, files in os.walk(store / "cells"))

    assert is_left()
    eventually(lambda: in_image("base", "true") == "" and not is_left())


def test_an_overlay_replaces_the_images_own_project(tmp_path):
    (tmp_path / "leaf").write_text("host\n")
    with box_of("base") as box:
        result = box.exec(["sh", "-ec", "pwd; ls; echo cell >leaf"], overlay=f"{tmp_path}:/opt/tree").check()
    assert result.stdout == "/opt/tree\nleaf\n"
    assert ("+cell" in result.changes.diff(), (tmp_path / "leaf").read_text()) == (True, "host\n")


def test_without_an_image_the_preset_has_no_root():
    with agentbox.Sandbox(Policy(preset="task"), spare_cells=0) as box:
        result = box.exec(["sh", "-c", "id -u; touch /usr/new"])
    assert result.stdout == "1000\n"
    assert (result.enforced.root, result.enforced.writable_root, result.enforced.debuggers) == (
        False,
        False,
        True,
    )


@pytest.mark.parametrize("level", ["process", "gvisor", "microvm", "wasm"])
def test_other_levels_refuse_by_name(level, tmp_path):
    for key, keys in {
        "user": {"user": "root"},
        "filesystem.writable_root": {"filesystem": {"image": "base", "writable_root": True}},
        "filesystem.write": {"filesystem": {"write": [tmp_path]}},
    }.items():
        with pytest.raises(PolicyError, match=f"{key}: .*{level}"):
            agentbox.Sandbox(at_level(level, **keys))


@pytest.mark.cgroups
def test_gvisor_has_storage_on_disk():
    limits = {"memory": "192MiB", "disk": "320MiB"}
    script = "head -c 256M /dev/zero >/tmp/a && echo fits; head -c 256M /dev/zero >/tmp/b"
    with agentbox.Sandbox(at_level("gvisor", preset="task", limits=limits), spare_cells=0) as box:
        result = box.exec(["sh", "-c", script])
        assert (result.stdout, result.enforced.disk) == ("fits\n", "exact")
        assert "No space" in result.stderr
        with box.session() as session:
            assert session.exec(["sh", "-c", "echo made >a"]).files == {"a": b"made\n"}


@pytest.mark.parametrize("level", ["container", "gvisor", pytest.param("microvm", marks=pytest.mark.slowest)])
def test_a_debugger_traces_programs_but_not_init(level, monkeypatch):
    monkeypatch.undo()  # The usual cache has the microVM's kernel.
    source = """if True:
        import ctypes, os, time
        child = os.fork() or time.sleep(30)
        print([ctypes.CDLL(None).ptrace(16, pid, 0, 0) for pid in (child, 1)])  # PTRACE_ATTACH
    """
    for debuggers, expected in (True, "[0, -1]\n"), (False, "[-1, -1]\n"):
        with agentbox.Sandbox(at_level(level, debuggers=debuggers), spare_cells=0) as box:
            assert box.run(source).stdout == expected


def test_a_tool_gets_only_the_grants_that_it_asks_for(tmp_path):
    ceiling = task("base", filesystem={"write": [f"{tmp_path}:/out"]})
    plain = agentbox.explain(ceiling, tool={"name": "plain"}).policy
    assert (plain.user, plain.filesystem.writable_root, plain.filesystem.write) == ("sandbox", False, [])
    greedy = agentbox.Manifest(
        name="greedy", user="root", writable_root=True, write=[str(tmp_path)], programs="*"
    )
    assert agentbox.explain(ceiling, tool=greedy).policy.user == "root"
    withheld = " ".join(agentbox.explain(tool=greedy).withheld)
    assert all(word in withheld for word in ("user", "writable_root", "write "))


def test_the_check_and_the_report_name_the_grants(tmp_path):
    (out := tmp_path / "out").mkdir()
    policy = task("base", filesystem={"write": [f"{out}:/out"]})
    assert [line.split()[0] for line in agentbox.check(policy)] == [
        "user",
        "filesystem.writable_root:",
        "filesystem.write",
    ]
    log = tmp_path / "audit.jsonl"
    with agentbox.Sandbox(policy, audit_log=log, spare_cells=0) as box:
        assert sh(box, "id -g; echo >/out/made", user="0:50") == "50"
    command("audit", "report", log, "--output", tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text()
    assert all(words in report for words in ("could be root", "own copy of the image", "folder of the host"))
    assert "had no capabilities" not in report

    (out / "made").unlink()
    replay = agentbox.audit.replay(log, policy=policy)
    assert (replay.result.stdout, os.listdir(out)) == ("50\n", [])
    assert any(each.startswith("write ") for each in replay.withheld)


def test_the_doctor_says_how_users_and_the_disk_are_held():
    checks = json.loads(command("doctor", "--json", "--preset", "task", "--image", "base").stdout)["checks"]
    assert {"users", "disk"} <= {each["name"] for each in checks}


def test_linked_sessions_find_each_other_by_name():
    fetch = "for try in $(seq 100); do wget -qO- http://{}:8000/name && exit; sleep 0.1; done; false"
    with box_of("base") as box, box.session() as web, box.session() as db, box.session() as other:
        agentbox.link({"web": web, "db": db})
        agentbox.link({"alone": other})
        for name, session in {"web": web, "db": db, "alone": other}.items():
            session.write_file("name", name)
            session.spawn(["httpd", "-f", "-p", "8000"])
        assert [sh(web, fetch.format("db")), sh(db, fetch.format("web")), sh(db, fetch.format("db"))] == [
            "db",
            "web",
            "db",
        ]
        assert sh(other, fetch.format("alone")) == "alone"
        address = sh(web, "grep ' db$' /etc/hosts").split()[0]
        outsider = other.exec(["wget", "-qO-", f"http://{address}:8000/name"], timeout=PATIENCE)
        assert (outsider.ok, alarms(outsider)) == (False, [("network", f"{address}:8000", "high")])
        with pytest.raises(PolicyError, match="only once"):
            agentbox.link({"web": web, "db": db})


def test_a_linked_session_cannot_reach_the_proxy_of_another(world):
    fetch = "wget -qO- --header 'Host: api.test' http://{}/hello"
    with (
        box_of("base", network={"allow": ["http://api.test"]}) as online,
        box_of("base") as offline,
        online.session() as web,
        offline.session() as client,
    ):
        agentbox.link({"web": web, "client": client})
        assert sh(web, fetch.format("api.test")) == "hello"

        # As in Docker, a port with no server refuses, although the proxy listens on it inside that cell.
        for session, place in (client, "web"), (client, "web:443"), (client, "web:63100"), (web, "web"):
            assert "Connection refused" in session.exec(["sh", "-c", fetch.format(place)]).stderr

        web.write_file("hello", "own")
        sh(web, "httpd")
        assert sh(client, fetch.format("web")) == sh(web, fetch.format("web")) == "own"
        assert sh(web, fetch.format("api.test")) == "hello"
        assert web.close().violations == []


@pytest.mark.parametrize("allow", [[], ["http://api.test"]])
def test_looking_for_a_service_that_is_not_there_is_no_violation(world, allow):
    with box_of("base", network={"allow": allow}) as box, box.session() as client, box.session() as web:
        agentbox.link({"client": client, "Web": web})
        results = [client.exec(["nslookup", "-type=AAAA", "web"]), client.exec(["wget", "http://localhost"])]
        assert "Connection refused" in results[-1].stderr
        web.close()
        eventually(lambda: "eth" not in sh(client, "ip link"))
        results.append(client.exec(["wget", "http://web"]))
        assert "No route to host" in results[-1].stderr
        assert [each.violations for each in results] == [[], [], []]
        assert alarms(client.exec(["nslookup", "-type=AAAA", "other"])) == [("network", "other", "high")]


def test_a_branch_has_the_changes_to_the_root():
    with box_of("base") as box, box.session() as session:
        sh(session, "rm -r /opt/tree; echo trunk >/etc/new; chown ann /etc/new")
        with session.branch() as branch:
            assert (
                sh(branch, "ls /opt; stat -c %U /etc/new; cat /etc/new; echo branch >/etc/new")
                == "ann\ntrunk"
            )
        assert sh(session, "cat /etc/new") == "trunk"


def test_folders_go_in_and_come_out(tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    (tmp_path / "in/deep/run").write_text("#!/bin/sh\necho ran")
    (tmp_path / "in/deep/run").chmod(0o755)
    with box_of("base") as box, box.session() as session:
        with pytest.raises(PermissionError):
            session.upload(tmp_path / "in", "/srv/new", user="ann")
        session.upload(tmp_path / "in", "/srv/new")
        session.write_file("/etc/hosts", "10.1.1.1 own")
        assert session.read_file("/etc/hosts") == b"10.1.1.1 own"
        assert (
            sh(session, "cd /srv/new; deep/run; chmod u+s deep/run; ln -s /etc out; ln -s deep inside")
            == "ran"
        )
        assert session.download("/srv/new", tmp_path / "back") == ["out"]
        with pytest.raises(FileNotFoundError, match="/nowhere"):
            session.download("/nowhere", tmp_path / "none")
        with pytest.raises(PolicyError, match="whole path"):
            session.download("/etc/passwd", f"{tmp_path}/")
        sh(session, "mkdir -p /bare/a/hooks; cd /bare/a; touch HEAD config hooks/update")
        assert session.download("/bare", tmp_path / "bare") == ["a/config", "a/hooks/update"]
    assert (tmp_path / "back/inside/run").stat().st_mode & 0o7111 == 0o111
