"""The store of layers: importing, pulling, snapshots, exporting and removing."""

import json
import random
import subprocess
import tarfile

import pytest
from servers import program
from support import COMMAND, command
from task_images import box_of, in_image, sh

import agentbox
from agentbox import PolicyError

pytestmark = [pytest.mark.root, pytest.mark.usefixtures("store")]

LISTING = "find /etc /home /opt /root -xdev ! -name 'host*' ! -name resolv.conf | sort | xargs stat -c '%N %a %u:%g %F'"


def snapshot(image, script, name, **keys):
    with box_of(image, **keys) as box, box.session() as session:
        sh(session, script)
        return session.snapshot(name)


def layer_files(store):
    return [path for path in (store / "layers").rglob("*") if path.is_file() and not path.is_symlink()]


def test_images_share_the_layers_of_their_base(store):
    before = sum(path.stat().st_size for path in layer_files(store))
    for number in range(5):
        snapshot("base", f"echo {number} >/number", f"image{number}")
    assert sum(path.stat().st_size for path in layer_files(store)) - before < 100
    assert [in_image(f"image{number}", "cat /number") for number in (0, 4)] == ["0", "4"]


def random_change(chance):
    def path():
        return "/opt/" + "/".join(chance.choices(["tree", "deep", "leaf"], k=chance.randint(1, 3)))

    one, other = path(), path()
    return chance.choice(
        [
            *(f"rm -r {one}", f"mkdir -p {one}", f"rm -r {one}; mkdir {one}", f"echo {other} >{one}"),
            *(f"mv -T {one} {other}", f"ln -s nowhere {one}", f"ln {one} {other}", f"mkdir -p {one}/a"),
            *(
                f"chmod {chance.choice(['700', '2755', '1777'])} {one}",
                f"chown -h {chance.randint(0, 3)} {one}",
            ),
        ]
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_snapshot_has_what_the_session_had_also_after_an_export(seed, tmp_path):
    chance = random.Random(seed)
    script = f"{LISTING}; find /opt -type f | sort | xargs -r md5sum"
    for _ in range(5):
        with box_of("base") as box, box.session() as session:
            session.exec(["sh", "-c", "\n".join(random_change(chance) for _ in range(12))])
            expected = sh(session, script)
            session.snapshot("base")
        assert in_image("base", script) == expected
    agentbox.export_image("base", tmp_path / "layout")
    agentbox.remove_image("base")
    agentbox.prune_images()
    agentbox.import_image(tmp_path / "layout", "back")
    assert in_image("back", script) == expected


def test_a_snapshot_has_no_input_secret_or_authority(store, world, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "the-secret-value")
    for name in ("read", "write"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "from-the-host").write_text("x")
    keys = {
        "filesystem": {"read": [f"{tmp_path}/read:/in"], "write": [f"{tmp_path}/write:/out"]},
        "network": {"allow": ["api.test"]},
        "secrets": {"TOKEN": {"from_env": "TOKEN", "file": True}},
    }
    bundle = "/etc/ssl/certs/ca-certificates.crt"
    snapshot("base", f"echo >/out/new; grep BEGIN {bundle}; cp {bundle} /copy", "ready", **keys)
    seen = in_image("ready", f"cat /copy {bundle}; ls -d /in /out 2>&- || true")
    assert seen.splitlines() == ["# The image's own."] * 2
    for path in layer_files(store):
        assert path.name not in ("from-the-host", "new")
        assert path.name == "busybox" or b"CERTIFICATE" not in path.read_bytes()
    with pytest.raises(PolicyError, match="holds a secret"):
        snapshot("base", "cp /config/TOKEN /token", "leaky", **keys)
    assert agentbox.find_image("leaky") is None


def test_removing_and_pruning_leave_a_running_cell_whole(store):
    snapshot("base", "echo kept >/kept", "used")
    with box_of("used") as box, box.session() as session:
        for name in ("used", "base"):
            agentbox.remove_image(name)
        assert (agentbox.prune_images(), agentbox.list_images()) == (0, [])
        assert sh(session, "cat /kept") == sh(box, "cat /kept") == "kept"
    del box, session
    assert agentbox.prune_images() > 0
    assert layer_files(store) == []


def test_a_layer_is_unpacked_in_little_memory(tmp_path):
    with open(tmp_path / "large", "wb") as large:
        large.truncate(600 << 20)  # More than the unpacking cell's memory.
    with tarfile.open(tmp_path / "root.tar.gz", "w:gz", compresslevel=1) as archive:
        archive.add(tmp_path / "large", "large")
    agentbox.import_image(tmp_path / "root.tar.gz", "large")
    assert agentbox.find_image("large").size >= 600 << 20
    agentbox.remove_image("large")


def test_an_image_is_pulled_from_a_registry(tmp_path, store):
    snapshot("base", "echo pulled >/note", "source")
    assert command("image", "export", "source", tmp_path / "layout").stderr == ""
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(tmp_path / "registry")}},
        "http": {"addr": "127.0.0.1:5000"},
        "log": {"level": "error", "accesslog": {"disabled": True}},
    }
    (tmp_path / "registry.yml").write_text(json.dumps(settings))
    reference = "localhost:5000/team/task:1"
    with program(["docker-registry", "serve", tmp_path / "registry.yml"], 5000):
        push = [
            "skopeo",
            "copy",
            "-q",
            "--dest-tls-verify=false",
            f"oci:{tmp_path}/layout",
            f"docker://{reference}",
        ]
        subprocess.run(push, check=True)
        assert command("image", "pull", reference).returncode == 0
        missing = command("image", "pull", "localhost:5000/absent", "short")
        assert (missing.returncode, "cannot pull" in missing.stderr) == (125, True)
    assert in_image(reference, "cat /note") == "pulled"
    listed = json.loads(command("image", "list", "--json").stdout)
    assert [each["name"] for each in listed] == ["base", reference, "source"]
    assert list((store / "image-work").iterdir()) == []


def test_a_name_that_is_not_stored_gets_advice():
    with pytest.raises(PolicyError, match=r"did you mean .base"):
        box_of("bace")
    with pytest.raises(PolicyError, match="no image has the name"):
        agentbox.remove_image("absent")
    with pytest.raises(PolicyError, match="name"):
        agentbox.find_image("../up")


@pytest.mark.parametrize(
    ("cache", "arguments", "message"),
    [
        (".", ["image", "list"], "Permission denied"),
        (".", ["run", "--set", "filesystem.image=base", "-c", "1"], "Permission denied"),
        ("a/b", ["image", "prune"], "$AGENTBOX_CACHE"),
    ],
)
def test_a_cache_that_is_closed_to_the_user_is_named_as_the_cause(tmp_path, cache, arguments, message):
    tmp_path.chmod(0)
    without_capabilities = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    ran = subprocess.run(
        [*without_capabilities, COMMAND, *arguments],
        env={"AGENTBOX_CACHE": str(tmp_path / cache)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (ran.returncode, message in ran.stderr, str(tmp_path) in ran.stderr) == (125, True, True), (
        ran.stderr
    )
