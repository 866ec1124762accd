"""Keeps what a client can provoke from filling the server's log."""

from __future__ import annotations

import logging
import time

_SECONDS_BETWEEN_REPEATS = 3600


class RepeatFilter(logging.Filter):
    """Passes each kind of error once an hour."""

    def __init__(self) -> None:
        super().__init__()
        self._quiet_until: dict[tuple[str, int, object], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        kind = record.pathname, record.lineno, record.exc_info and record.exc_info[0]
        if time.monotonic() < self._quiet_until.get(kind, 0):
            return False
        self._quiet_until[kind] = time.monotonic() + _SECONDS_BETWEEN_REPEATS
        return True
