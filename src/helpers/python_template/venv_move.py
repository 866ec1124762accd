"""Corrects the paths that installers wrote in a session's virtualenv, after a branch has copied it.

It is for a cell with no mounts of its own. The folders of such cells are side by side, and named by number.
It runs in the workspace, and its argument is the virtualenv's path within the cell's folder.
"""

import contextlib
import glob
import os
import re
import sys

FOLDER = os.path.dirname(os.getcwdb())
ANY_CELL = re.compile(re.escape(os.path.dirname(FOLDER)) + rb"/\d+(?=/)")
WITH_PATHS = ("*.pth", "*.egg-link", "__editable__*.py", "_editable_*.py", "*.dist-info/direct_url.json")

os.chdir(os.fsdecode(FOLDER) + sys.argv[1])
for pattern in ("bin/*", *(f"lib/*/site-packages/{each}" for each in WITH_PATHS)):
    for path in glob.glob(pattern):
        if os.path.islink(path) or not os.path.isfile(path):
            continue
        with contextlib.suppress(OSError), open(path, "r+b") as file:
            if b"\0" not in (start := file.read(1024)):
                text = ANY_CELL.sub(lambda _: FOLDER, start + file.read())
                file.seek(0)
                file.write(text)
                file.truncate()
