"""agentbox's exceptions. A failure of the code in a cell is reported in Result instead."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agentbox.result import Result


class Error(Exception):
    """The base of all of agentbox's errors."""


class PolicyError(Error):
    """The request is wrong: a bad policy, job or path."""


class HostError(Error):
    """This machine cannot do what was asked."""


class RunError(Error):
    """Raised by Result.check when the program did not exit with 0."""

    result: Result


class HostWarning(UserWarning):
    """The host enforces or reports less firmly, or grants less, than the policy asks. See Result.enforced."""


class FileError(Error, OSError):
    """A session's file could not be used. It is also the usual kind of OSError, such as FileNotFoundError."""

    def __reduce__(self) -> tuple[object, ...]:
        return file_error, (self.errno, self.strerror)


@functools.cache
def _kind_of_file_error(number: int) -> type[FileError]:
    usual = type(OSError(number, ""))
    return (
        FileError
        if usual is OSError
        else type(usual.__name__, (FileError, usual), {"__module__": "agentbox"})
    )


def file_error(number: int, message: str) -> FileError:
    return _kind_of_file_error(number)(number, message)
