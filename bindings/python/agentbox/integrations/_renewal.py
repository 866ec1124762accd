"""Carries a model's work from a session that has ended to a new one, since its files exist nowhere else."""

from __future__ import annotations

import contextlib
import io
import tarfile
import tempfile
import time
from dataclasses import dataclass

import agentbox
from agentbox.session import SessionOptions

_NEVER_CARRIED = "variables, processes, installed packages or changes elsewhere in the sandbox"


@dataclass(frozen=True)
class Renewal:
    session: agentbox.Session
    carried: str
    """What the new session has, in words for the model."""
    has_all_files: bool


def reason_of(error: agentbox.Error) -> str:
    """Why a session has ended. The rest of the message is advice for a programmer."""
    return str(error).partition("; open another")[0]


def renew(box: agentbox.Sandbox, ended: agentbox.Session, options: SessionOptions) -> Renewal:
    if options.get("overlay"):
        with contextlib.suppress(agentbox.Error):  # As when a file was masked. Then the rest is carried.
            session = ended.branch()
            ended.close()
            return Renewal(session, f"the workspace and its commits, and no {_NEVER_CARRIED}", True)
    session = box.session(**options)
    try:
        last = ended.close()
        lost = [*last.files_omitted, *last.files_masked, *_too_large(last, box.policy.limits.disk)]
        with tempfile.NamedTemporaryFile() as archive:
            _write_archive(last, last.files.keys() - lost, archive.name)
            for name in last.files_deleted:
                with contextlib.suppress(FileNotFoundError):
                    session.remove(name)
            session.restore(archive.name)
    except (agentbox.Error, OSError) as error:
        return Renewal(session, f"no files or variables ({error})", False)
    if last.changes is not None and last.changes.commits:
        lost.append("the new commits")
    if "." in lost and not last.files:
        return Renewal(session, "no files or variables", False)
    exceptions = f" except {lost!r:.1000}" if lost else ""
    return Renewal(session, f"the files of /workspace{exceptions}, and no {_NEVER_CARRIED}", not lost)


def _too_large(last: agentbox.Result, disk: int | None) -> list[str]:
    """If the disk's limit ended the session, the largest files, which would end the new one too."""
    if disk is None or all(each.target != "limits.disk" for each in last.violations):
        return []
    names = sorted(last.files, key=lambda name: len(last.files[name]))
    size, left_out = sum(map(len, last.files.values())), []
    while size > disk * 0.9:
        left_out.append(names.pop())
        size -= len(last.files[left_out[-1]])
    return left_out


def _write_archive(result: agentbox.Result, names: set[str], path: str) -> None:
    with tarfile.open(path, "w") as archive:
        for name, mode in result.folders.items():
            folder = tarfile.TarInfo(name)
            folder.type, folder.mode = tarfile.DIRTYPE, mode
            archive.addfile(folder)
        for name in names:
            file = tarfile.TarInfo(name)
            file.size, file.mode, file.mtime = len(result.files[name]), result.file_modes[name], time.time()
            archive.addfile(file, io.BytesIO(result.files[name]))
