"""Keeps signals from ending a session's interpreter between steps. kernel.py follows this source.

Init observes each change of a handler, so changing them around every step would slow it. They stay in place,
and act according to whether a step is running. SIG_IGN would not do, since programs inherit it.
"""

import _signal  # type: ignore[import-not-found,unused-ignore]
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# By default these end a process. SignalSources::excuse_first_handlers expects them.
FATAL_SIGNALS = {
    getattr(_signal, f"SIG{name}")
    for name in ("TERM", "HUP", "QUIT", "USR1", "USR2", "ALRM", "VTALRM", "PROF")
}


class SignalGuard:
    """Stands between the code and `_signal`, so that the code sees only the handlers that it set."""

    def __init__(self, is_running_code: "Callable[[], bool]") -> None:
        self.is_running_code = is_running_code
        self.set_real, self.get_real = _signal.signal, _signal.getsignal
        self.handlers: dict[int, Any] = {}
        self.guarded = set(FATAL_SIGNALS)
        self.blocked_before_fork: set[int] = set()
        self.forks_a_copy = False
        for number in self.guarded:
            if (handler := self.get_real(number)) is not None:  # None is for a handler in C.
                self.set_handler(number, handler)
        _signal.signal, _signal.getsignal = self.set_handler, self.get_handler
        os.register_at_fork(before=self.block, after_in_parent=self.unblock, after_in_child=self.release)

    def get_handler(self, number: int) -> "Any":
        return self.handlers[number] if number in self.handlers else self.get_real(number)

    def set_handler(self, number: int, handler: "Any") -> "Any":
        before = self.get_handler(number)
        is_guarded = callable(handler) or (number in self.guarded and handler == _signal.SIG_DFL)
        self.set_real(number, self.handle if is_guarded else handler)
        self.handlers[number] = handler
        return before

    def handle(self, number: int, frame: object) -> None:
        handler = self.handlers.get(number)
        if not self.is_running_code():
            try:
                if callable(handler):
                    handler(number, frame)
            except BaseException:  # No step is there to take it.
                pass
        elif callable(handler):
            handler(number, frame)
        elif handler == _signal.SIG_DFL:
            self.set_real(number, handler)
            os.kill(os.getpid(), number)

    # A worker must end at these signals even in a long call of C, or just after it is forked.

    def block(self) -> None:
        self.blocked_before_fork = _signal.pthread_sigmask(_signal.SIG_BLOCK, FATAL_SIGNALS)

    def unblock(self) -> None:
        _signal.pthread_sigmask(_signal.SIG_UNBLOCK, FATAL_SIGNALS - self.blocked_before_fork)

    def release(self) -> None:
        while self.guarded and not self.forks_a_copy:
            if self.handlers.get(number := self.guarded.pop()) == _signal.SIG_DFL:
                self.set_real(number, _signal.SIG_DFL)
        self.unblock()
