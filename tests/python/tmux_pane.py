"""A real terminal with a real shell in it, for tests that use the command as a person does."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from support import children_of, command_line, eventually


class Pane:
    def __init__(self, socket: Path) -> None:
        self.socket = socket
        self.questions = 0

    def tmux(self, *arguments: str | Path) -> str:
        argv = ["tmux", "-u", "-f", "/dev/null", "-S", self.socket, *arguments]
        return subprocess.check_output(argv, text=True, stdin=subprocess.DEVNULL)

    def lines(self) -> list[str]:
        return [line.rstrip() for line in self.tmux("capture-pane", "-p", "-J").rstrip().splitlines()]

    def state(self, name: str) -> str:
        return self.tmux("display-message", "-p", f"#{{{name}}}").strip()

    def press(self, *keys: str) -> None:
        self.tmux("send-keys", *keys)

    def type(self, line: str) -> None:
        before = self.lines()
        self.tmux("send-keys", "-l", "--", line + "\r")
        if before[-1].endswith(">"):  # Otherwise this prompt could be taken for the next.
            eventually(lambda: self.lines() != before)

    def resize(self, rows: int, columns: int) -> None:
        self.tmux("resize-window", "-y", str(rows), "-x", str(columns))
        size = ["stty", "-F", self.state("pane_tty"), "size"]
        eventually(lambda: subprocess.check_output(size, text=True) == f"{rows} {columns}\n")

    def expect(self, start: str) -> str:
        """Waits for a line that starts so, and returns the rest of the last one."""
        try:
            found = eventually(lambda: [line for line in self.lines() if line.startswith(start)])
        except AssertionError:
            raise AssertionError("\n".join([f"no line starts with {start!r}:", *self.lines()])) from None
        return str(found[-1].removeprefix(start))

    def await_prompt(self, prompt: str = "host>") -> None:
        try:
            eventually(lambda: self.lines()[-1:] == [prompt])
        except AssertionError:
            raise AssertionError("\n".join([f"no prompt {prompt!r}:", *self.lines()])) from None

    def value_of(self, word: str, prompt: str = "host>") -> str:
        """What a word expands to, in the shell that has that prompt."""
        self.await_prompt(prompt)
        self.questions += 1
        self.type(f'echo "answer {self.questions}: {word}"')
        return self.expect(f"answer {self.questions}:").strip()

    def run(self, line: str) -> None:
        """Starts a command in the user's shell, and returns once it has the terminal's keys."""
        self.await_prompt()
        self.type(line)
        eventually(lambda: "-opost" in self.settings())

    def settings(self) -> list[str]:
        return subprocess.check_output(["stty", "-a", "-F", self.state("pane_tty")], text=True).split()

    def command_pid(self) -> int:
        (pid,) = (
            child
            for child in children_of(int(self.state("pane_pid")))
            if command_line(child)[:1] == ["agentbox"]
        )
        return int(pid)


@contextlib.contextmanager
def open_pane(folder: Path) -> Iterator[Pane]:
    with tempfile.TemporaryDirectory() as home:  # A socket's path must be short.
        pane = Pane(Path(home, "tmux"))
        variables = ["PS1=host> ", "HISTFILE=", "LANG=C.UTF-8", f"PATH={os.environ['PATH']}"]
        pane.tmux(
            "new-session", "-d", "-x", "100", "-y", "30", "-c", folder, "env", *variables, "bash", "--norc"
        )
        try:
            pane.await_prompt()
            yield pane
        finally:
            pane.tmux("kill-server")
