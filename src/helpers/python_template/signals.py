"""Keeps signals from ending a session's interpreter between steps. kernel.py follows this source.

Init observes each change of a handler, so changing them around every step would slow it. They stay in place,
and act according to whether a step is running.
"""

import _signal  # type: ignore[import-not-found,unused-ignore]
import faulthandler
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# These would end the process. They do nothing, unless the code gives them a handler.
IGNORED_SIGNALS = {
    getattr(_signal, f"SIG{name}") for name in ("HUP", "QUIT", "USR1", "USR2", "ALRM", "VTALRM", "PROF")
}
GUARDED_SIGNALS = {_signal.SIGTERM, *IGNORED_SIGNALS}
NO_DESCRIPTOR = 1 << 30


def ignore_signal(number: int) -> None:
    """Programs would inherit SIG_IGN, and a handler in Python interrupts system calls, which makes init trace
    the process. faulthandler's has neither fault, and here it has nowhere to write."""
    faulthandler.register(number, NO_DESCRIPTOR, all_threads=False)


class SignalGuard:
    """Stands between the code and `_signal`, so that the code sees only the handlers that it set."""

    def __init__(self, is_running_code: "Callable[[], bool]") -> None:
        self.is_running_code = is_running_code
        self.set_real, self.get_real = _signal.signal, _signal.getsignal
        self.handlers: dict[int, Any] = {}
        self.guarded: set[int] = set()  # Those whose default action is held off.
        self.wanted = set(GUARDED_SIGNALS)
        self.blocked_before_fork: set[int] = set()
        self.forks_a_copy = False
        for number in self.wanted:
            if self.get_real(number) == _signal.SIG_DFL:
                self.guard(number)
        _signal.signal, _signal.getsignal = self.set_handler, self.get_handler
        os.register_at_fork(before=self.block, after_in_parent=self.unblock, after_in_child=self.release)

    def guard(self, number: int) -> None:
        self.guarded.add(number)
        if number in IGNORED_SIGNALS:
            ignore_signal(number)
        else:
            self.handlers[number] = _signal.SIG_DFL
            self.set_real(number, self.handle)

    def get_handler(self, number: int) -> "Any":
        return self.handlers[number] if number in self.handlers else self.get_real(number)

    def set_handler(self, number: int, handler: "Any") -> "Any":
        before = self.get_handler(number)
        if number in self.guarded & IGNORED_SIGNALS:
            faulthandler.unregister(number)
        self.set_real(number, self.handle if callable(handler) else handler)
        self.handlers[number] = handler
        self.guarded.discard(number)
        if number in self.wanted and handler == _signal.SIG_DFL:
            self.guard(number)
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

    # A worker must end at these signals, even if one comes the moment that it is forked.

    def block(self) -> None:
        self.blocked_before_fork = _signal.pthread_sigmask(_signal.SIG_BLOCK, self.wanted)

    def unblock(self) -> None:
        _signal.pthread_sigmask(_signal.SIG_UNBLOCK, GUARDED_SIGNALS - self.blocked_before_fork)

    def release(self) -> None:
        if not self.forks_a_copy:
            self.wanted.clear()
            for number in list(self.guarded):
                self.set_handler(number, _signal.SIG_DFL)
        self.unblock()
