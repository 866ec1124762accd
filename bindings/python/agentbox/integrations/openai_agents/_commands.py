"""Commands that a SandboxAgent leaves running between its turns."""

from __future__ import annotations

import asyncio
import contextlib
import signal

from agents.sandbox.session.pty_types import PtyExecUpdate, truncate_text_by_tokens

import agentbox
from agentbox.integrations._common import notes_on

_MOST_UNREAD = 1 << 20


class Command:
    def __init__(
        self, session: agentbox.Session, argv: list[str], cwd: str, timeout: float | None, tty: bool
    ) -> None:
        self._unread = bytearray()
        self._was_cut = False
        self._has_terminal = tty
        self.process = session.spawn(
            argv, cwd=cwd, timeout=timeout, terminal=tty, on_stdout=self._keep, on_stderr=self._keep
        )
        if not tty:
            self.process.close_input()

    async def type(self, text: str) -> None:
        if self._has_terminal:
            with contextlib.suppress(BrokenPipeError):
                await self.process.awrite(text)
        elif text == "\x03":
            self.process.signal(signal.SIGINT)
        else:
            raise RuntimeError("stdin is not available for this process")  # The SDK looks for these words.

    async def update(self, name: int, seconds: float, most_tokens: int | None) -> PtyExecUpdate:
        """Returns the output since the last update, once the command ends or `seconds` have passed."""
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self.process.await_result(), seconds)
        result = self.process.poll()
        text = "agentbox: earlier output was cut\n" * self._was_cut + self._unread.decode(errors="replace")
        self._unread.clear()
        self._was_cut = False
        text, tokens = truncate_text_by_tokens(
            text + (notes_on(result, even_if_ok=True) if result else ""), most_tokens
        )
        return PtyExecUpdate(
            None if result else name, text.encode(), result.exit_status if result else None, tokens
        )

    def _keep(self, text: str) -> None:
        self._unread += text.encode()
        self._was_cut |= len(self._unread) > _MOST_UNREAD
        del self._unread[:-_MOST_UNREAD]
