"""Images for the tests of tasks, and policies that run them."""

import io
import shutil
import subprocess
import tarfile
from pathlib import Path

from support import REPOSITORY

import agentbox

DEBIAN = REPOSITORY / "build/debian.tar"  # From scripts/debian-image.


def task(image, **keys):
    filesystem = {"image": image} | keys.pop("filesystem", {})
    return agentbox.Policy(preset="task", filesystem=filesystem, **keys)


def box_of(image, **keys):
    return agentbox.Sandbox(task(image, **keys), spare_cells=0)


def sh(runner, script, **options):
    """What a script prints. It must succeed."""
    return runner.exec(["sh", "-ec", script], **options).check().stdout.rstrip("\n")


def in_image(image, script, **keys):
    with box_of(image, **keys) as box:
        return sh(box, script)


def write_busybox_root(path):
    """A tar file of a small root, with two users and files that differ in owner and mode."""
    applets = subprocess.check_output(["/bin/busybox", "--list"], text=True).split()
    with tarfile.open(path, "w") as archive:

        def add(name, content=None, mode=0o755, owner=0, link=""):
            info = tarfile.TarInfo(name)
            info.mode, info.uid, info.gid, info.linkname = mode, owner, owner, link
            info.type = tarfile.SYMTYPE if link else tarfile.DIRTYPE if content is None else tarfile.REGTYPE
            info.size = len(content or b"")
            archive.addfile(info, io.BytesIO(content or b""))

        add("bin/busybox", Path(shutil.which("busybox")).read_bytes())
        for name in set(applets) - {"busybox"}:
            add(f"bin/{name}", link="busybox")
        add("etc/passwd", b"root:x:0:0::/root:/bin/sh\nann:x:1234:1234::/home/ann:/bin/sh\n", 0o644)
        add("etc/group", b"root:x:0:\nann:x:1234:\nstaff:x:50:ann\n", 0o644)
        add("etc/ssl/certs/ca-certificates.crt", b"# The image's own.\n", 0o644)
        add("root", mode=0o700)
        add("root/private", b"private", 0o600)
        add("home/ann", mode=0o750, owner=1234)
        add("tmp", mode=0o1777)
        add("tmp/built", b"", 0o644)
        add("workspace/built", b"", 0o644)
        add("opt/tree/deep/leaf", b"leaf", 0o4750, 1234)
