"""A spare that is given its inputs or overlay late is like a cell that was built with them."""

import itertools
import os
import socket

import pytest
from spares import SAY_START, on_a_spare, ticks_now
from support import eventually

import agentbox
from agentbox import Manifest, Policy, PolicyError

LOOK = """
import glob, os, socket
def attempt(action):
    try: action(); return "done"
    except OSError as error: return error.strerror
for place in PLACES:
    print(place, sorted(os.listdir(place)), open(place + "/a").read(), os.stat(place).st_uid)
    print(attempt(lambda: open(place + "/a", "a").write("!")), attempt(lambda: os.mkdir(place + "/made")))
    print(attempt(lambda: socket.socket(socket.AF_UNIX).connect(place + "/socket")))
    print(attempt(lambda: open(os.path.dirname(place) + "/beside", "w")))
print(attempt(lambda: open("/new", "w")), sorted(os.listdir("/")), len(glob.glob("/proc/[0-9]*")))
print([line for line in open("/proc/self/status") if line.startswith(("Cap", "NoNew", "Seccomp"))])
print([line for line in open("/proc/1/status") if line.startswith("Cap")], len(os.listdir("/proc/self/fd")))
"""


@pytest.fixture
def folder(tmp_path):
    (made := tmp_path / "folder").mkdir()
    (made / "a").write_text("one")
    (made / ".env").write_text("hidden")
    with socket.socket(socket.AF_UNIX) as server, pytest.MonkeyPatch.context() as patch:
        patch.chdir(made)
        server.bind("socket")
        server.listen()
        yield made


def effects(result):
    changes = result.changes and [(each.path, each.kind) for each in result.changes.files]
    violations = [(each.kind, each.target) for each in result.violations]
    return result.check().stdout, result.files, changes, violations


@pytest.mark.guest
@pytest.mark.parametrize("keys", [{}, {"warm": False}, {"observe": {"enabled": False}}], ids=str)
def test_it_sees_and_may_do_the_same(folder, keys):
    policy = Policy(filesystem={"hide": [".env"]}, **keys)
    inputs = ["/data/deep/er", "/usr/share/given", "/home/someone/project", "/tmp/in", "/workspace/in"]
    calls = [
        (inputs, {"read": [f"{folder}:{place}" for place in inputs]}),
        (["/workspace"], {"overlay": folder}),
        (["/srv/app", "/srv/app/in"], {"overlay": f"{folder}:/srv/app", "read": [f"{folder}:/srv/app/in"]}),
    ]
    with agentbox.Sandbox(policy) as ahead, agentbox.Sandbox(policy, spare_cells=0) as direct:
        for places, options in calls:
            source = LOOK.replace("PLACES", repr(places))
            late = on_a_spare(ahead, source, **options)
            assert effects(late) == effects(direct.run(f"{SAY_START}exec({source!r})", **options))
            assert ".env" not in late.stdout and bool(late.violations) == policy.observe.enabled
    assert (folder / "a").read_text() == "one"


@pytest.mark.parametrize("way", ["read", "overlay"])
def test_it_shows_the_folder_as_it_is_at_the_call(tmp_path, way):
    numbers = itertools.count()
    folder = tmp_path / "folder"
    folder.mkdir()

    def replace_the_folder():
        folder.rename(tmp_path / str(next(numbers)))
        folder.mkdir()
        (folder / "new").write_text("now")
        (folder / ".env").write_text("hidden")

    options = {"read": [f"{folder}:/in"]} if way == "read" else {"overlay": f"{folder}:/in"}
    source = "import os; print(sorted(set(os.listdir('/in')) - {'main.py'}), open('/in/new').read())"
    with agentbox.Sandbox(Policy(filesystem={"hide": [".env"]})) as box:
        assert on_a_spare(box, source, before=replace_the_folder, **options).stdout == "['new'] now\n"


def test_one_calls_places_are_not_in_the_next_ones_root(folder):
    with agentbox.Sandbox() as box:
        for name in "first", "second":
            source = "import os; print({'first', 'second'} & set(os.listdir('/')))"
            assert on_a_spare(box, source, read=[f"{folder}:/{name}"]).stdout == f"{{'{name}'}}\n"


def test_an_input_that_cannot_be_shown_is_refused_and_later_calls_work(folder):
    with agentbox.Sandbox() as box:
        on_a_spare(box, "", read=[folder])
        for _ in range(3):
            with pytest.raises(PolicyError, match="is in the way"):
                box.run("", read=[f"{folder}:/etc/passwd/inside"])
            assert on_a_spare(box, "", read=[folder]).ok


def test_the_program_of_a_late_overlay_has_landlock_rules_of_its_own(folder):
    """A process may have 16 layers of rules, so what it can add tells how many it has."""
    source = """
        import ctypes, struct
        call = ctypes.CDLL(None).syscall
        rules = call(444, struct.pack("Q", 1), 8, 0)
        print(16 - sum(call(446, rules, 0) == 0 for _ in range(16)))
    """
    with agentbox.Sandbox() as box:
        plain, late = on_a_spare(box, source), on_a_spare(box, source, overlay=folder)
    assert int(late.stdout) == int(plain.stdout) + bool(plain.enforced.landlock)


def test_a_tool_reads_its_late_inputs_and_starts_no_program(folder):
    source = f"""
        import subprocess
        print(open("{folder}/a").read())
        try: subprocess.run(["true"])
        except PermissionError: print("refused")
    """
    with agentbox.Sandbox(Policy(filesystem={"read": [folder]})) as box:
        box.register_tool(Manifest("reads", read=[folder]))
        box.register_tool(Manifest("plain"))
        assert on_a_spare(box, source, tool="reads").stdout == "one\nrefused\n"
        assert (
            on_a_spare(box, source.replace(f'open("{folder}/a").read()', ""), tool="plain").stdout
            == "\nrefused\n"
        )


@pytest.mark.parametrize("preset", ["task", "default"])
def test_a_spare_in_an_image_takes_an_overlay(store, folder, preset):
    script = (
        "cut -d' ' -f22 /proc/1/stat >&2; cat a; echo two > a; ls /sys; touch /new || echo refused; mv a b"
    )
    policy = Policy(preset=preset, filesystem={"image": "base"})

    def call(box):
        return box.exec(["sh", "-c", script], overlay=f"{folder}:/srv/app")

    def call_on_a_spare():
        ticks = ticks_now()
        result = call(ahead)
        return [result] if int(result.stderr.split()[0]) < ticks - 1 else []

    with agentbox.Sandbox(policy) as ahead, agentbox.Sandbox(policy, spare_cells=0) as direct:
        [late] = eventually(call_on_a_spare)
        assert effects(late) == effects(call(direct))
    assert late.files == {"b": b"two\n"} and os.listdir(folder).count("a") == 1
