"""A base image made from this machine's programs, and tasks that start from it."""

import os
import re
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest
from support import PATIENCE, REPOSITORY

import agentbox

BASE = "harness-base:1"
HARNESSES = Path(os.environ.get("AGENTBOX_TEST_HARNESSES", REPOSITORY / "build/harnesses"))

# In SWE-bench's shape: a git project at /testbed, with a fault that the hidden test shows.
PROJECT = {
    "Dockerfile": f"""
        FROM {BASE}
        COPY project /testbed
        WORKDIR /testbed
        RUN git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm Start
        """,
    "project/mean.sh": "total=0\nfor n; do total=$((total + n)); done\necho $((total / 2))\n",
}
HIDDEN_TEST = '[ "$(sh mean.sh 2 4)" = 3 ] && [ "$(sh mean.sh 1 2 6)" = 3 ]'
PATCH = """\
--- a/mean.sh
+++ b/mean.sh
@@ -2,2 +2,2 @@
 for n; do total=$((total + n)); done
-echo $((total / 2))
+echo $((total / $#))
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text).lstrip("\n"))
    return folder


def import_base(root):
    """BusyBox, with bash, git and tmux."""
    write(
        root,
        {
            "etc/passwd": "root:x:0:0::/root:/bin/bash\nworker:x:1000:1000::/home/worker:/bin/bash\n",
            "etc/group": "root:x:0:\nworker:x:1000:\n",
            # As much of these two as Inspect's checks use.
            "usr/bin/adduser": '#!/bin/sh\n[ $# = 4 ] && echo "$4:x:1001:1001::/:/bin/sh" >>/etc/passwd\n',
            "usr/bin/userdel": '#!/bin/sh\nsed -i "/^$2:/d" /etc/passwd\n',
        },
    )
    for folder in ("root", "home/worker", "tmp"):
        (root / folder).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    for script in (root / "usr/bin").iterdir():
        script.chmod(0o755)
    (root / "bin").symlink_to("usr/bin")
    shutil.copytree("/usr/lib/locale/C.utf8", root / "usr/lib/locale/C.utf8")
    for program in ("/bin/busybox", "/bin/bash", "/usr/bin/git", "/usr/bin/tmux"):
        shutil.copy(program, root / "usr/bin")
        needed = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
        for library in re.findall(r"(/\S+) \(", needed):
            (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, root / library[1:])
    for applet in subprocess.check_output(["/bin/busybox", "--list"], text=True).split():
        if not (root / "usr/bin" / applet).exists():
            (root / "usr/bin" / applet).symlink_to("busybox")
    agentbox.import_image(root, BASE)


def run_harness(*argv, **options):
    """Runs a program of the Python that has Harbor and mini-swe-agent, and returns what it prints."""
    if not (HARNESSES / "bin/harbor").exists():
        pytest.skip("needs Python 3.12, which scripts/setup --tests installs with micromamba")
    offline = {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "HF_HUB_OFFLINE": "1"}
    path = f"{HARNESSES / 'bin'}:{os.environ['PATH']}"
    own = {"PATH": path, "HOME": os.getcwd(), "MSWEA_SILENT_STARTUP": "1"}
    ended = subprocess.run(
        argv,
        env=os.environ | offline | own | options.pop("env", {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=10 * PATIENCE,
        check=False,
        **options,
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout
