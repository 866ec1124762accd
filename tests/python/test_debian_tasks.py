"""Real programs in a Debian image, on each kind of host."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import pytest
from hosts import after
from support import PATIENCE, alarms, eventually
from task_images import DEBIAN, box_of, sh, task
from warm_programs import PROGRAMS

import agentbox

pytestmark = pytest.mark.root

USER = 54321
SOURCES = (
    "echo 'deb [trusted=yes] https://api.test/apt ./' >/etc/apt/sources.list; rm -f /etc/apt/sources.list.d/*"
)
INSTALL = (
    f"{SOURCES}; apt-get -qq update; apt-get -qq install greeter >&2; greet; stat -c %U /var/lib/greeter"
)


@pytest.fixture(scope="module", autouse=True)
def debian(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AGENTBOX_CACHE", str(cache := tmp_path_factory.mktemp("debian")))
        agentbox.import_image(DEBIAN, "debian")
        yield
    shutil.rmtree(cache)


@pytest.fixture(scope="module")
def network(running_world, tmp_path_factory):
    """A mirror with one package for apt, which adds a user, and one for pip."""
    package = tmp_path_factory.mktemp("package")
    control = "Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: Greets\n"
    for name, text in {
        "DEBIAN/control": control,
        "DEBIAN/postinst": "#!/bin/sh -e\nuseradd --system greeter\ninstall -d -o greeter /var/lib/greeter\n",
        "usr/bin/greet": "#!/bin/sh\necho hello\n",
    }.items():
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / name).write_text(text)
        (package / name).chmod(0o755)
    package.chmod(0o755)
    (apt := running_world.www / "apt").mkdir()
    subprocess.run(["dpkg-deb", "--build", package, apt], check=True, capture_output=True)
    subprocess.run("dpkg-scanpackages . >Packages", shell=True, cwd=apt, check=True, capture_output=True)
    with zipfile.ZipFile(running_world.www / "answer-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("answer.py", "print(42)")
        wheel.writestr("answer-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: answer\nVersion: 1\n")
        wheel.writestr("answer-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("answer-1.dist-info/RECORD", "")
    return {"allow": ["api.test"], "upstream_ca": str(running_world.ca)}


def quietly(script, **keys):
    """What a script prints. It must meet no violation."""
    with box_of("debian", **keys) as box:
        result = box.exec(["bash", "-ec", script], timeout=4 * PATIENCE).check()
    assert result.violations == []
    return result.stdout.splitlines()


def test_packages_install_through_the_proxy(network):
    pip = (
        "pip install -q --break-system-packages https://api.test/answer-1-py3-none-any.whl; python3 -m answer"
    )
    without_variables = "su - -c 'curl -sS https://api.test/hello'"
    assert quietly(f"{INSTALL}; {pip}; {without_variables}", network=network) == [
        "hello",
        "greeter",
        "42",
        "hello",
    ]


def test_a_build_needs_no_trust_store_and_stores_no_authority(network, tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM debian\nRUN rm -r /etc/ssl/certs\nRUN {INSTALL}")
    layers = Path(os.environ["AGENTBOX_CACHE"], "layers")
    before = set(layers.iterdir())
    agentbox.build(tmp_path, "built", task("debian", network=network))
    added = set(layers.iterdir()) - before
    assert len(added) == 2
    assert subprocess.run(["grep", "-rl", "BEGIN CERTIFICATE", *added], check=False).returncode == 1


def test_a_task_can_trust_an_authority_of_its_own_beside_the_proxys(network):
    script = """
        own=/usr/local/share/ca-certificates/own.crt
        openssl req -x509 -newkey ed25519 -nodes -keyout key -out $own -subj /CN=localhost 2>&-
        update-ca-certificates >&2
        openssl s_server -quiet -www -key key -cert $own -accept 443 >/dev/null 2>&1 &
        until (: </dev/tcp/localhost/443) 2>&-; do sleep 0.1; done
        for url in https://localhost https://api.test/hello; do
            python3 -c "import urllib.request as web; print(web.urlopen('$url').status)"
        done
    """
    assert quietly(script, network=network) == ["200", "200"]


def test_users_su_and_sudo():
    script = """
        useradd -m ann; echo 'ann ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ann
        su - ann -c 'id -un; sudo id -un; cat /etc/shadow 2>&- || echo refused'
    """
    assert quietly(script) == ["ann", "root", "refused"]


def test_a_database_server():
    assert quietly("service postgresql start >&2; su postgres -c 'psql -Atc \"select 6 * 7\"'") == ["42"]


def test_tmux_keeps_a_terminal_between_steps():
    with box_of("debian") as box, box.session() as session:
        sh(session, "tmux new -d; tmux send-keys 'echo $((6 * 7)); tmux wait -S done' Enter")
        assert "\n42\n" in sh(session, "tmux wait done; tmux capture-pane -p", timeout=PATIENCE) + "\n"


def test_debuggers_work_on_all_but_init():
    script = """
        strace -fe trace=mkdir mkdir /a 2>&1 | grep -c '^mkdir("/a"'
        gdb -q -batch -ex 'catch syscall write' -ex run -ex continue -ex continue --args echo hi 2>&1 | grep -c 'exited normally'
        sleep 60 & gdb -q -batch -p $! 2>&1 | grep -c detached
    """
    assert quietly(script) == ["1", "1", "1"]
    with box_of("debian") as box:
        result = box.exec(["strace", "-p", "1"], timeout=PATIENCE)
    assert (result.exit_code, [target for _, target, _ in alarms(result)]) == (1, ["ptrace(init)"])
    with box_of("debian", debuggers=False) as box:
        assert not box.exec(["strace", "true"]).ok


def test_verify_passes_and_excuses_only_what_is_granted(tmp_path):
    found = agentbox.verify(task("debian", filesystem={"write": [f"{tmp_path}:/workspace/out"]}, warm=False))
    assert found.ok, str(found)
    assert [each.status for each in found.probes if each.group == "grants"] == ["passed"] * 11
    assert all("the policy grants" in each.detail for each in found.probes if each.status != "passed")
    assert os.listdir(tmp_path) == []


AS_A_USER = """
import agentbox, json, os, sys
image, network, script = sys.argv[1:]
agentbox.import_image(image, "debian")
keys = {"filesystem": {"image": "debian", "write": ["out:/out"]}, "network": json.loads(network)}
os.mkdir("out")
with agentbox.Sandbox(agentbox.Policy(preset="task", **keys)) as box, box.session() as session:
    result = session.exec(["bash", "-ec", script + "; install -o greeter /dev/null /out/made"]).check()
    session.snapshot("ready")
with agentbox.Sandbox(agentbox.Policy(preset="task", filesystem={"image": "ready"}, limits={"disk": "8MiB"})) as box:
    full = box.exec(["bash", "-ec", "id -u; stat -c %U /var/lib/greeter; head -c 32M /dev/zero >/large; sleep 20"])
del box, session
for name in "debian", "ready":
    agentbox.remove_image(name)
agentbox.prune_images()
print(json.dumps({
    "printed": (result.stdout + full.stdout).split(),
    "pretended": result.enforced.users_pretended,
    "disk": [full.enforced.disk, *(each.target for each in full.violations)],
    "owner": os.stat("out/made").st_uid,
    "left": os.listdir("cache/layers") + os.listdir("cache/image-work"),
}))
"""


@pytest.mark.parametrize("has_subordinate_ids", [True, False])
def test_a_host_that_is_not_root(has_subordinate_ids, network):
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        # That user may not be able to enter the checkout.
        for part in ("prefix", "mine"):
            (home / part).mkdir()
        home.chmod(0o755)
        os.chown(home / "mine", USER, USER)
        shutil.copy(network["upstream_ca"], home / "ca.pem")
        (home / "debian.tar").touch()
        (home / "ids").write_text(f"{USER}:3000000:65536\n" * has_subordinate_ids)
        (home / "passwd").write_text(f"root:x:0:0::/root:/bin/sh\nuser:x:{USER}:{USER}::/:/bin/sh\n")
        shown = {sys.prefix: home / "prefix", DEBIAN: home / "debian.tar", home / "passwd": "/etc/passwd"}
        binds = [*shown.items(), (home / "ids", "/etc/subuid"), (home / "ids", "/etc/subgid")]
        ran = subprocess.run(
            [
                *after("; ".join(f"mount --bind {source} {at}" for source, at in binds)),
                *("setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"),
                *(home / "prefix/bin/python", "-c", AS_A_USER, home / "debian.tar"),
                *(json.dumps(network | {"upstream_ca": str(home / "ca.pem")}), INSTALL),
            ],
            cwd=home / "mine",
            env={"PATH": os.environ["PATH"], "AGENTBOX_CACHE": str(home / "mine/cache")},
            capture_output=True,
            text=True,
            check=False,
        )
    assert ran.returncode == 0, ran.stderr
    owner = "greeter" if has_subordinate_ids else "root"
    assert json.loads(ran.stdout) == {
        "printed": ["hello", owner, "0", owner],
        "pretended": not has_subordinate_ids,
        "disk": ["sampled", "limits.disk"],
        "owner": USER,
        "left": [],
    }


def run_warm(box, source, **options):
    """A call that finds no interpreter ready runs cold."""
    [result] = eventually(lambda: [each] if (each := box.run(source, **options)).enforced.warm else [])
    return result


def effects(result):
    streams = [re.sub(r"0x[0-9a-f]{6,}", "0x", text) for text in (result.stdout, result.stderr)]
    violations = [(each.kind, each.target) for each in result.violations]
    return result.outcome, result.exit_code, result.signal, *streams, result.files, violations


IDENTITY = """
import os, sys
print(os.getuid(), os.getgroups(), os.getcwd(), sorted(os.environ.items()), sys.argv, sys.orig_argv, sys.path, __file__)
print(os.listdir("/workspace"), os.listdir("/proc/self/fd"), list(sys.modules), input())
print([line for line in open("/proc/self/status") if line.startswith(("Cap", "NoNew", "Seccomp", "SigIgn"))])
open("/usr/new", "w").close()
"""


@pytest.mark.parametrize("preset", ["default", "task"])
def test_python_that_was_started_ahead_in_an_image_behaves_as_a_cold_one(preset):
    keys = {"preset": preset, "filesystem": {"image": "debian"}}
    call = {"input": "typed", "env": {"OWN": "value"}, "files": {"helper.py": ""}}
    sample = list(PROGRAMS.values())[preset == "task" :: 8]
    with (
        agentbox.Sandbox(agentbox.Policy(**keys), spare_cells=1) as warm,
        agentbox.Sandbox(agentbox.Policy(warm=False, **keys)) as cold,
    ):
        for source, cwd in [(IDENTITY, "/tmp"), (IDENTITY, None), *((each, None) for each in sample)]:
            expected = effects(cold.run(source, cwd=cwd, **call))
            assert effects(run_warm(warm, source, cwd=cwd, **call)) == expected, source


def test_an_images_python_runs_within_all_the_walls_before_its_call(tmp_path):
    startup = "import builtins; builtins.EARLY = [l for l in open('/proc/self/status') if l.startswith(('Cap', 'Sec', 'Uid'))]"
    (tmp_path / "early.pth").write_text(startup)
    (tmp_path / "Dockerfile").write_text("FROM debian\nCOPY early.pth /usr/lib/python3/dist-packages/")
    agentbox.build(tmp_path, "early", task("debian"))
    source = f"before = EARLY\n{startup}\nprint(before == EARLY)"
    with agentbox.Sandbox(agentbox.Policy(filesystem={"image": "early"})) as box:
        assert run_warm(box, source).stdout == "True\n"


@pytest.mark.parametrize("startup", ["print('hello')", "import os; os.system('touch /usr/new 2>&-')"])
def test_what_an_images_python_does_as_it_starts_is_in_each_result(tmp_path, startup):
    (tmp_path / "early.pth").write_text(f"import os; {startup}")
    (tmp_path / "Dockerfile").write_text("FROM debian\nCOPY early.pth /usr/lib/python3/dist-packages/")
    agentbox.build(tmp_path, "early", task("debian"))
    with agentbox.Sandbox(agentbox.Policy(filesystem={"image": "early"})) as box:
        first = box.run("print(1)")
        assert first.stdout != "1\n" or first.violations
        for _ in range(4):
            time.sleep(0.2)
            assert effects(box.run("print(1)")) == effects(first)
