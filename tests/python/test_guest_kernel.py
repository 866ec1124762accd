"""`prepare microvm`, with the real apt and small packages that are laid out as each distribution's are."""

import struct
import subprocess
from pathlib import Path

import pytest

import agentbox
from agentbox import HostError

VERSION = "9.9-1"
BARE_KERNEL = b"\x7fELF" + struct.pack("<3I", 4, 8, 18) + b"Xen\0" + bytes(999)


def packed_by(tool, content):
    return subprocess.run([tool, "-c"], input=content, capture_output=True, check=True).stdout


def boot_image(tool, bare):
    """As the x86 boot protocol lays one out, with one sector of set-up."""
    payload = packed_by(tool, bare) + (b"" if tool == "gzip" else struct.pack("<I", len(bare)))
    header = bytearray(1024 + 100)
    header[0x1F1] = 1
    struct.pack_into("<2I", header, 0x248, 100, len(payload))
    return bytes(header) + payload + b"signature"


def use_repository(folder, packages, monkeypatch):
    """Points apt at these packages alone, each given as what it depends on and its files."""
    (folder / "lists/partial").mkdir(parents=True)
    packages = packages | {"busybox-static": ("", {"bin/busybox": Path("/bin/busybox").read_bytes()})}
    for name, (depends, files) in packages.items():
        control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: a\nDepends: {depends}\nDescription: a\n"
        for path, content in (files | {"DEBIAN/control": control.encode()}).items():
            (file := folder / name / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
            file.chmod(0o755)
        subprocess.run(["dpkg-deb", "-Znone", "--build", name], cwd=folder, check=True, capture_output=True)
    subprocess.run("dpkg-scanpackages . >Packages", shell=True, cwd=folder, check=True, capture_output=True)
    (folder / "sources.list").write_text(f"deb [trusted=yes] copy:{folder} ./\n")
    (folder / "apt.conf").write_text(
        f'Dir::Etc "{folder}"; Dir::State "{folder}"; Dir::Cache "{folder}"; Dir::State::status "/dev/null";'
    )
    monkeypatch.setenv("APT_CONFIG", str(folder / "apt.conf"))
    subprocess.run(["apt-get", "update"], check=True, capture_output=True)


def packages_of(release, bare=BARE_KERNEL, built_in="virtio_mmio virtio_console 9pnet_virtio overlay"):
    image, modules, base = (f"linux-{part}-{VERSION}" for part in ("image", "modules", "base"))
    kernel_tool, module_tool, suffix = {
        "debian-12": ("xz", "cat", ""),
        "debian-13": ("zstd", "xz", ".xz"),
        "debian-14": ("zstd", "xz", ".xz"),
        "ubuntu": ("gzip", "zstd", ".zst"),
    }[release]
    packed = boot_image(kernel_tool, bare)
    kernel = {f"boot/vmlinuz-{VERSION}": packed}
    module = packed_by(module_tool, b"module 9p") if suffix else b"module 9p"
    drivers = {f"usr/lib/modules/{VERSION}/kernel/9p.ko{suffix}": module}
    list_of_built_in = {
        f"usr/lib/modules/{VERSION}/modules.builtin": "".join(
            f"a/{each}.ko\n" for each in built_in.split()
        ).encode(),
    }
    if release == "ubuntu":
        return {
            "linux-image-generic": (f"{image}, linux-firmware", {}),
            image: (modules, kernel),
            modules: (f"{image} | linux-image-unsigned-{VERSION}", drivers | list_of_built_in),
        }
    if release == "debian-14":
        return {
            "linux-image-amd64": (f"linux-base-amd64, {image}", {}),
            image: (f"dracut | initramfs-tools, linux-binary-{VERSION}, {modules}", {}),
            f"linux-binary-{VERSION}": (base, {f"usr/lib/modules/{VERSION}/vmlinuz": packed}),
            modules: (f"kmod, {base}", drivers),
            base: ("", list_of_built_in),
        }
    return {"linux-image-amd64": (image, {}), image: ("kmod", kernel | drivers | list_of_built_in)}


@pytest.fixture
def prepare_from(tmp_path, monkeypatch):
    def prepare(packages):
        use_repository(tmp_path / "repository", packages, monkeypatch)
        monkeypatch.setenv("AGENTBOX_CACHE", str(tmp_path / "cache"))
        agentbox.prepare("microvm")
        return [(tmp_path / "cache/microvm-1" / name).read_bytes() for name in ("kernel", "initrd")]

    return prepare


@pytest.mark.parametrize("release", ["debian-12", "debian-13", "debian-14", "ubuntu"])
def test_a_kernel_is_prepared_from_packages_in_each_releases_shape(release, prepare_from):
    kernel, initrd = prepare_from(packages_of(release))
    assert (kernel, b"module 9p" in initrd, len(initrd) % 4096) == (BARE_KERNEL, True, 0)


def test_a_kernel_that_cannot_boot_bare_stays_packed(prepare_from):
    kernel, _ = prepare_from(packages_of("debian-13", bare=b"\x7fELF"))
    assert kernel == boot_image("zstd", b"\x7fELF")


def test_a_kernel_that_lacks_a_driver_is_refused(prepare_from):
    with pytest.raises(HostError, match="has no module virtio_mmio"):
        prepare_from(packages_of("debian-13", built_in=""))
