"""filesystem.image, with images that the tests make and that skopeo converts."""

import gzip
import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import at_level, command, eventually, printed

import agentbox
from agentbox import Policy, PolicyError

LIST = "cd /opt && find . | sort | xargs"


@pytest.fixture(autouse=True)
def cache(request, tmp_path, monkeypatch):
    if "minimal" not in request.fixturenames:
        monkeypatch.setenv("AGENTBOX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/layers"


def layer(members):
    """Bytes are a file, None a folder, "-> x" a link and "=> x" a hard link."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.mode = 0o4700
            if isinstance(content, bytes):
                info.size = len(content)
            elif content is None:
                info.type = tarfile.DIRTYPE
            else:
                info.type = {"-": tarfile.SYMTYPE, "=": tarfile.LNKTYPE, "c": tarfile.CHRTYPE}[content[0]]
                info.linkname = content[3:]
            archive.addfile(info, io.BytesIO(content) if info.size else None)
    return packed.getvalue()


def base():
    with open("/bin/busybox", "rb") as program:
        applets = {f"usr/bin/{name}": "=> usr/bin/busybox" for name in ("sh", "find", "sort", "xargs", "cat")}
        return {"usr/bin/busybox": program.read(), "bin": "-> usr/bin", **applets}


def digest(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


def oci(folder, *layers, **more):
    """Returns the image's digest."""
    (folder / "blobs/sha256").mkdir(parents=True)

    def blob(kind, content):
        (folder / "blobs/sha256" / digest(content)[7:]).write_bytes(content)
        return {
            "mediaType": f"application/vnd.oci.image.{kind}",
            "digest": digest(content),
            "size": len(content),
        }

    plain = [layer(each) for each in layers]
    settings = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": ["PATH=/bin", "FROM_IMAGE=yes", "HOME=/root"]},
        "rootfs": {"type": "layers", "diff_ids": [digest(each) for each in plain]},
    } | more
    manifest = {
        "schemaVersion": 2,
        "config": blob("config.v1+json", json.dumps(settings, separators=",:").encode()),
        "layers": [blob("layer.v1.tar+gzip", gzip.compress(each, 1)) for each in plain],
    }
    index = {"schemaVersion": 2, "manifests": [blob("manifest.v1+json", json.dumps(manifest).encode())]}
    (folder / "index.json").write_text(json.dumps(index))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return manifest["config"]["digest"]


def shell(image, script, **keys):
    with agentbox.Sandbox(Policy(filesystem={"image": image} | keys), spare_cells=0) as box:
        return box.exec(["sh", "-c", script]).check()


@pytest.mark.parametrize("form", ["layout", "oci-archive", "docker-archive", "zstd"])
def test_layers_and_whiteouts_in_each_form(form, tmp_path):
    lower = {"opt/gone": b"", "opt/tree/a": b"", "opt/opaque/old": b"", "opt/was_folder/a": b"", "opt/é": b""}
    upper = {
        "opt/.wh.gone": b"",
        "opt/.wh.tree": b"",
        "opt/opaque/new": b"",
        "opt/opaque/.wh..wh..opq": b"",
        "opt/was_folder": b"file",
        "opt/device": "c",
        "lib": "-> usr/lib",
        "lib/through_link": b"linked",
    }
    image = tmp_path / "layout"
    expected = oci(image, base() | lower, upper)
    if form != "layout":
        image = tmp_path / "copy"
        to = ["--dest-compress-format=zstd", f"oci:{image}"] if form == "zstd" else [f"{form}:{image}"]
        subprocess.run(
            ["skopeo", "--insecure-policy", "copy", "-q", f"oci:{tmp_path}/layout", *to], check=True
        )
    result = shell(image, f"{LIST}; cat was_folder /usr/lib/through_link; echo $FROM_IMAGE $HOME")
    assert result.stdout == ". ./opaque ./opaque/new ./was_folder ./é\nfilelinkedyes /home/agent\n"
    assert result.enforced.image == agentbox.unpack_image(image)
    assert result.enforced.image == expected


def test_the_root_is_the_images_alone_and_is_read_only(tmp_path, box, cache):
    oci(
        tmp_path / "i",
        base() | {"etc/own": b"own", "etc/passwd": b"theirs", "etc/shadow": b"x", "tmp/a": b""},
    )
    script = "for p in /usr/lib/os-release /etc/own /etc/shadow /tmp/a; do [ ! -e $p ] || echo $p; done"
    assert box.exec(["sh", "-c", script]).stdout == "/usr/lib/os-release\n"
    result = shell(tmp_path / "i", f"{script}; echo >/usr/bin/new || cat /etc/passwd")
    assert result.stdout.startswith("/etc/own\nroot:x:0")
    assert cache.stat().st_mode & 0o077 == 0  # Its layers keep their set-id bits.
    with (
        agentbox.Sandbox(Policy(filesystem={"image": tmp_path / "i"})) as pinned,
        pytest.raises(PolicyError, match='it has no "python3"'),
    ):
        pinned.run("")


def test_nothing_is_written_outside(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    links = {str(outside)[1:]: None, "whole": f"-> {outside}", "up": "-> " + "../" * 30 + str(outside)}
    oci(tmp_path / "links", base() | links | {"whole/a": b"a", "up/b": b"b"}, {"whole/c": b"c", "up/d": b"d"})
    assert shell(tmp_path / "links", "cat /usr/bin/sh >/dev/null").ok
    assert len(list(tmp_path.glob(f"cache/layers/*/root{outside}/[ab]"))) == 2
    oci(tmp_path / "dots", {"../" * 30 + f"{outside}/c": b"c"})
    with pytest.raises(PolicyError, match="leads out"):
        agentbox.unpack_image(tmp_path / "dots")
    assert list(outside.iterdir()) == []


def test_each_blob_is_verified(tmp_path, cache):
    oci(tmp_path / "good", {"a": b"1"})
    blobs = sorted((tmp_path / "good/blobs/sha256").iterdir())
    assert len(blobs) == 3
    for blob in blobs:
        whole = blob.read_bytes()
        blob.write_bytes(gzip.compress(layer({"a": b"2"})) if whole.startswith(b"\x1f") else whole + b" ")
        with pytest.raises(PolicyError, match=r"filesystem.image: .* does not match its digest"):
            agentbox.unpack_image(tmp_path / "good")
        blob.write_bytes(whole)
    oci(tmp_path / "other", {"a": b"2"}, rootfs={"diff_ids": [digest(layer({"a": b"1"}))]})
    with pytest.raises(PolicyError, match="does not match its digest"):
        agentbox.unpack_image(tmp_path / "other")
    assert list(cache.glob("*/root")) == []
    assert agentbox.unpack_image(tmp_path / "good")


def test_a_copy_of_a_cached_images_configuration_does_not_pass_for_it(tmp_path):
    expected = oci(tmp_path / "real", {"a": b"1"})
    assert (
        oci(
            tmp_path / "poser",
            {"a": b"2"},
            rootfs={"type": "layers", "diff_ids": [digest(layer({"a": b"1"}))]},
        )
        == expected
    )
    assert agentbox.unpack_image(tmp_path / "real") == expected
    with pytest.raises(PolicyError, match="does not match its digest"):
        agentbox.unpack_image(tmp_path / "poser")


def test_a_source_is_verified_again_only_when_it_changes(tmp_path, cache):
    expected = oci(tmp_path / "i", {"a": bytes(5 << 20)})
    eventually(lambda: agentbox.unpack_image(tmp_path / "i") and list(cache.parent.glob("image-sources/*")))
    too_small_to_read_it = Policy(filesystem={"image": tmp_path / "i", "image_size": "1MiB"})
    assert agentbox.unpack_image(too_small_to_read_it) == expected
    shutil.rmtree(cache)
    assert agentbox.unpack_image(tmp_path / "i") == expected

    [blob] = [each for each in (tmp_path / "i/blobs/sha256").iterdir() if each.read_bytes()[0] == 0x1F]
    before, content = blob.stat(), blob.read_bytes()
    blob.write_bytes(content[:4] + b"time" + content[8:])
    os.utime(blob, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(PolicyError, match="does not match its digest"):
        agentbox.unpack_image(tmp_path / "i")


def test_an_index_gives_the_image_for_this_system_and_processor(tmp_path):
    expected = oci(tmp_path / "i", {"a": b""})
    [own] = json.loads((tmp_path / "i/index.json").read_text())["manifests"]
    others = [
        {"digest": digest(b"absent"), "platform": {"os": "linux", "architecture": "amd64"} | platform}
        for platform in ({"os": "windows"}, {"os": "freebsd"}, {"architecture": "arm64"}, {"variant": "v3"})
    ]
    own["platform"] = {"os": "linux", "architecture": "amd64"}
    (tmp_path / "i/index.json").write_text(json.dumps({"manifests": [*others, own]}))
    assert agentbox.unpack_image(tmp_path / "i") == expected
    (tmp_path / "i/index.json").write_text(json.dumps({"manifests": others[:1]}))
    with pytest.raises(PolicyError, match="it holds 0 images for linux/amd64"):
        agentbox.unpack_image(tmp_path / "i")


@pytest.mark.parametrize(
    "members", [{"large": bytes(3 << 20)}, dict.fromkeys(map(str, range(3000)), b"")], ids=["bytes", "files"]
)
def test_its_size_is_limited(members, tmp_path):
    oci(tmp_path / "i", members)
    with pytest.raises(PolicyError, match=r"larger than filesystem\.image_size"):
        agentbox.unpack_image(Policy(filesystem={"image": tmp_path / "i", "image_size": "2MiB"}))
    assert agentbox.unpack_image(tmp_path / "i")


def test_what_is_no_image_gets_advice(tmp_path):
    oci(tmp_path / "arm", {}, architecture="arm64")
    oci(tmp_path / "windows", {}, os="windows")
    oci(tmp_path / "two", {})
    index = json.loads((tmp_path / "two/index.json").read_text())
    (tmp_path / "two/index.json").write_text(json.dumps({"manifests": 2 * index["manifests"]}))
    oci(tmp_path / "broken", {})
    (tmp_path / "broken/index.json").write_text("{")
    (tmp_path / "text").write_text("hello")
    for name, words in {
        "arm": 'it is for "arm64"',
        "windows": "not for Linux",
        "two": "it holds 2 images",
        "broken": "malformed",
        "text": "is no tar file",
        "missing": "does not exist",
    }.items():
        with pytest.raises(PolicyError, match=f"filesystem.image: .*{words}"):
            agentbox.unpack_image(tmp_path / name)


def test_processes_share_the_cache_and_a_crash_leaves_no_part(tmp_path, cache):
    expected = oci(tmp_path / "i", base())
    (cache.parent / "image-work/killed/root/stale").mkdir(parents=True)
    with ThreadPoolExecutor(4) as threads:
        runs = list(threads.map(lambda _: command("image", "unpack", tmp_path / "i"), range(4)))
    assert {(run.stdout, run.stderr) for run in runs} == {(expected + "\n", "")}
    [only] = cache.glob("*/root")
    assert (sorted(os.listdir(only)), os.listdir(cache.parent / "image-work")) == (["bin", "usr"], [])


def test_a_folder_is_pinned_by_its_content(tmp_path):
    (tmp_path / "root/bin").mkdir(parents=True)
    shutil.copy("/bin/busybox", tmp_path / "root/bin/sh")
    (tmp_path / "root/note").write_text("first")
    (tmp_path / "root/manifest.json").write_text("{}")
    with agentbox.Sandbox(Policy(filesystem={"image": tmp_path / "root"}), spare_cells=0) as box:
        (tmp_path / "root/note").write_text("later")
        result = box.exec(["sh", "-c", "read word </note; echo $word"])
    assert result.stdout == "first\n"
    assert result.enforced.image != agentbox.unpack_image(tmp_path / "root")


@pytest.fixture(scope="module")
def minimal(tmp_path_factory):
    root = tmp_path_factory.mktemp("minimal") / "root"
    agentbox.build_image(root, "python", ["requests"])
    yield root
    agentbox.prune_images()


@pytest.mark.parametrize("level", ["container", "gvisor", pytest.param("microvm", marks=pytest.mark.slowest)])
def test_a_minimal_root_has_its_runtime_and_packages_and_no_other_program(level, minimal):
    source = """
        import importlib.util, os, requests, sqlite3, ssl, zoneinfo
        zoneinfo.ZoneInfo("Asia/Tokyo")
        print([name for name in ("pip", "ensurepip", "numpy") if importlib.util.find_spec(name)])
        print({name[:7] for folder in os.get_exec_path() if os.path.isdir(folder) for name in os.listdir(folder)})
    """
    with agentbox.Sandbox(at_level(level, filesystem={"image": minimal}), spare_cells=0) as box:
        assert printed(box, source) == "[]\n{'python3'}"


def test_a_session_and_the_strict_preset_work_in_an_image(minimal):
    with agentbox.Sandbox(Policy(preset="strict", filesystem={"image": minimal})) as box:
        assert box.run("print(1)").stdout == "1\n"
        with box.session() as session:
            assert session.run("6 * 7").value == "42"


def test_the_command_builds_a_root_for_node(tmp_path):
    assert command("image", "build", tmp_path / "root", "--runtime", "javascript").stderr == ""
    ran = command("run", "--set", f"filesystem.image={tmp_path}/root", "-l", "js", "-c", "console.log(42)")
    assert (ran.stdout, ran.stderr) == ("42\n", "")
    for arguments, words in [
        ([tmp_path / "root"], "Name a new folder"),
        ([tmp_path / "a", "--package", "no-such-package"], "is not installed"),
        ([tmp_path / "a", "--package", "pip"], "is a package manager"),
        ([tmp_path / "a", "--runtime", "bash"], 'is not "python" or "javascript"'),
    ]:
        assert words in command("image", "build", *arguments).stderr
    assert not (tmp_path / "a").exists()
