"""Finding, preparing and confining the engines."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import at_level, command, command_line, descendants_of, eventually, groups_of_spawner

import agentbox
from agentbox import HostError, Policy, PolicyError


def engines_named(name):
    return [pid for pid in descendants_of(os.getpid()) if name in "".join(command_line(pid)[:1])]


@pytest.mark.parametrize(("level", "name"), [("microvm", "qemu"), ("gvisor", "runsc-sandbox")])
def test_an_engine_is_confined_and_ends_with_its_cell(level, name):
    with agentbox.Sandbox(at_level(level), spare_cells=0) as box:
        earlier = engines_named(name)
        with box.session() as session:
            session.exec(["true"]).check()
            pid = next(each for each in engines_named(name) if each not in earlier)
            own = Path("/proc", str(pid))
            status = dict(line.split(":\t", 1) for line in (own / "status").read_text().splitlines())
            assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
            assert "0" not in status["Uid"].split()
            for space in ("net", "mnt", "pid", "user"):
                assert (own / "ns" / space).readlink() != Path("/proc/self/ns", space).readlink()
            assert not (own / "root" / __file__.lstrip("/")).exists()
            assert Path("/proc/self/root", __file__.lstrip("/")).exists()
            [spawner] = [each for each in descendants_of(os.getpid()) if pid in descendants_of(each)][:1]
            assert ("agentbox-cells" in (own / "cgroup").read_text()) == bool(groups_of_spawner(spawner))
            if level == "microvm":
                assert "-nic none" in " ".join(command_line(pid))
                assert "-bios qboot.rom" in " ".join(command_line(pid))
                shared = [
                    any((own / "root" / top / "proc").iterdir()) for top in ("", "run/.agentbox/shared")
                ]
                assert shared == [True, False]
        eventually(lambda: not own.exists())
    assert not groups_of_spawner(spawner)


@pytest.mark.slowest
def test_spare_vms_are_booted_ahead_and_each_is_used_once():
    with agentbox.Sandbox(at_level("microvm"), spare_cells=1) as box:
        booted = set(engines_named("qemu"))
        assert booted
        for _ in booted:
            box.exec(["true"]).check()
        eventually(lambda: (pids := engines_named("qemu")) and booted.isdisjoint(pids))


@pytest.mark.slowest
def test_a_vm_that_stalls_as_it_boots_is_replaced():
    with agentbox.Sandbox(at_level("microvm"), spare_cells=0) as box, ThreadPoolExecutor() as threads:
        box.exec(["true"]).check()  # It takes the VM that the Sandbox began with.
        eventually(lambda: not engines_named("qemu"))
        opening = threads.submit(box.session)
        [stalled] = eventually(lambda: engines_named("qemu"))
        os.kill(stalled, signal.SIGSTOP)
        with opening.result() as session:
            assert session.exec(["echo", "booted"]).stdout == "booted\n"
            [running] = engines_named("qemu")
            assert running != stalled and not Path("/proc", str(stalled)).exists()


def test_emulation_satisfies_no_risk():
    for risk in ({"tier": 1}, {"tier": 3}, {"may": "outside_input"}):
        with pytest.raises(HostError, match="satisfies no risk"):
            agentbox.Sandbox(at_level("microvm", risk=risk))
    with agentbox.Sandbox(at_level(["microvm", "container"], risk={"tier": 1})) as box:
        assert box.run("").enforced.isolation == "container"
    diagnosis = agentbox.doctor(at_level("microvm", risk={"tier": 3}))
    assert (diagnosis.ok, "satisfies no risk" in str(diagnosis)) == (False, True), diagnosis
    assert "no boundary" in agentbox.check(at_level("microvm"))[0]


def test_input_from_outside_runs_under_gvisor():
    with agentbox.Sandbox(Policy(risk={"may": "outside_input"}), spare_cells=0) as box:
        assert box.run("").check().enforced.isolation == "gvisor"


def test_kvm_is_the_default_and_a_list_falls_back():
    """The tests' /dev/kvm is /dev/null."""
    with pytest.raises(HostError, match="no /dev/kvm"):
        agentbox.Sandbox(Policy(isolation="microvm"))
    with agentbox.Sandbox(Policy(isolation=["microvm", "container"])) as box:
        assert box.run("").enforced.isolation == "container"


def test_the_doctor_gives_each_engines_install_line(tmp_path, monkeypatch):
    found = {check.name: check for check in agentbox.doctor(at_level("container")).checks}
    assert [found[level].status for level in ("gvisor", "microvm", "wasm")] == ["ok"] * 3
    monkeypatch.setenv("AGENTBOX_CACHE", str(tmp_path))
    diagnosis = agentbox.doctor()
    [microvm] = [check for check in diagnosis.checks if check.name == "microvm"]
    assert (diagnosis.ok, microvm.status, microvm.fix) == (True, "absent", "Run: agentbox prepare microvm")


@pytest.mark.parametrize("level", ["gvisor", "wasm"])
def test_the_doctor_tries_the_policys_level(level):
    report = command("doctor", "--isolation", level)
    assert report.returncode == 0 and f"{level:<11}ok      a cell ran" in report.stdout, report.stdout
    assert "python     ok" in report.stdout


def test_preparing_is_done_once_and_a_failure_leaves_nothing(tmp_path, monkeypatch):
    lines = []
    agentbox.prepare("microvm", on_progress=lines.append)
    assert [line.split(" in ")[0] for line in lines] == ["the kernel is ready"]
    with pytest.raises(PolicyError, match="nothing to prepare"):
        agentbox.prepare("gvisor")

    monkeypatch.setenv("AGENTBOX_CACHE", str(tmp_path / "cache"))
    (tmp_path / "apt-get").write_text("#!/bin/sh\necho no mirror; exit 1")
    (tmp_path / "apt-get").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    failed = command("prepare", "microvm")
    assert failed.returncode == 125 and "downloading" in failed.stderr
    assert failed.stderr.endswith("cannot prepare the microVM: no mirror\n")
    assert [path.suffix for path in (tmp_path / "cache").iterdir()] == [".lock"]


def test_a_cache_that_others_can_write_is_refused(tmp_path, monkeypatch):
    tmp_path.chmod(0o777)
    monkeypatch.setenv("AGENTBOX_CACHE", str(tmp_path))
    with pytest.raises(HostError, match="others can write"):
        agentbox.Sandbox(at_level("wasm"))


def test_a_vm_that_cannot_boot_says_why(tmp_path, monkeypatch):
    (tmp_path / "microvm-1").mkdir()
    for name in ("kernel", "initrd"):
        (tmp_path / "microvm-1" / name).write_text("")
    monkeypatch.setenv("AGENTBOX_CACHE", str(tmp_path))
    with pytest.raises(HostError, match=r"ended before its cell was ready:\n  qemu"):
        agentbox.Sandbox(at_level("microvm"))


def test_check_tells_what_a_level_would_refuse():
    [warning] = agentbox.check(Policy(isolation="wasm", network={"allow": "api.test"}))
    assert warning.startswith('network.allow: isolation = "wasm"')


def test_a_gvisor_session_that_runs_out_of_memory_is_closed():
    with (
        agentbox.Sandbox(at_level("gvisor", limits={"memory": "200MiB"}), spare_cells=0) as box,
        box.session() as session,
    ):
        others = [session.spawn(["sleep", "60"]) for _ in range(3)]
        assert session.run("x = [b'x' * n for n in [1 << 20] * 300]").outcome == "out_of_memory"
        assert {each.wait().outcome for each in others} == {"out_of_memory"}
        with pytest.raises(PolicyError, match="ran out of memory"):
            session.run("1")


def test_a_vm_that_would_thrash_is_out_of_memory():
    with agentbox.Sandbox(at_level("microvm", limits={"memory": "100MiB", "cpus": 1}), spare_cells=0) as box:
        assert box.run("x = [b'x' * n for n in [1 << 20] * 250]", timeout=120).outcome == "out_of_memory"
