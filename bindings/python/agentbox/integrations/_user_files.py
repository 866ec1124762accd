"""Reads and writes a cell's files with one user's permissions, by running the cell's own programs."""

from __future__ import annotations

import errno
import os
import posixpath

from agentbox import HostError, Result, Session

_ERRORS = {os.strerror(number): number for number in errno.errorcode}


def _check(result: Result, path: str) -> None:
    if result.start_errno or result.exit_code == 127:
        raise HostError(f"reading and writing as another user need sh, mkdir and tee or cat: {result.stderr}")
    if not result.ok:
        reason = result.stderr.strip().rpartition(": ")[2] or result.summary()
        raise OSError(_ERRORS.get(reason, errno.EIO), reason, path)


async def read_as(session: Session, user: str, path: str, max_bytes: int) -> bytes:
    process = session.spawn(["cat", "--", path], user=user, env={"LC_ALL": "C"}, timeout=600)
    data = bytearray()
    try:
        process.close_input()
        while chunk := await process.aread(1 << 20):
            data += chunk
            if len(data) > max_bytes:
                raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), path)
    finally:
        result = process.poll() or process.kill()
    _check(result, path)
    return bytes(data)


async def write_as(session: Session, user: str, path: str, data: str | bytes) -> None:
    argv = [
        "sh",
        "-c",
        'mkdir -p -- "$1" && tee -- "$2" >/dev/null',
        "sh",
        posixpath.dirname(path) or ".",
        path,
    ]
    _check(await session.aexec(argv, input=data, user=user, env={"LC_ALL": "C"}), path)
