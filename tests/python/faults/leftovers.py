"""What cells with storage on disk hold of the host. Each test has a cache of its own, so it sees only its own."""

import contextlib
import glob
import re
from pathlib import Path


def loop_devices_of(cache):
    """A disk that is still mounted, in any namespace, keeps its device."""
    # Once the spawner's mounts are gone, the kernel gives a file's path from the top of its file system.
    cells = cache.resolve() / "cells"
    top = next(each for each in cells.parents if each.is_mount())
    found = []
    for backing_file in glob.glob("/sys/block/loop*/loop/backing_file"):
        with contextlib.suppress(OSError):
            if f"/{cells.relative_to(top)}/" in Path(backing_file).read_text():
                found.append(Path(backing_file).parents[1].name)
    return found


def cell_folders_of(cache):
    """All but the empty disks, which the cache keeps for cells to copy."""
    return [each.name for each in cache.glob("cells/*") if not re.fullmatch(r"empty-\d+(\.lock)?", each.name)]


def storage_in_use(cache):
    return loop_devices_of(cache) + cell_folders_of(cache)
