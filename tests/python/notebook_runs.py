"""Runs a notebook's cells in a real ipykernel and in a session, and gives what each showed in one form."""

import contextlib
import os
import re
import sys
from dataclasses import dataclass

from jupyter_client import KernelManager
from support import PATIENCE

# What differs between any two runs, or tells only where the code ran.
VARYING = [
    (r"( object)? at 0x[0-9a-fA-F]{6,}", " at ADDRESS"),
    (r"[\d.]+(e[+-]\d+)? [mμn]?s\b", "TIME"),
    # IPython adds these lines when a timing was slow, as any may be on a busy machine.
    (r"(?m)^(The slowest run took .*|(Compiler time|Compiler |Parser   ): TIME)\n", ""),
    (r"\S*/ipykernel_\d+/\d+\.py|<step \d+[^>]*>|<timed \w+>", "CELL"),
    (r"\r\n", "\n"),  # Jupyter gives a command a terminal.
]


@dataclass
class Shown:
    stdout: str
    stderr: str
    value: str | None
    displays: list[list[str]]
    error: tuple[str, str] | None


def steady(text, folder):
    text = text and text.replace(str(folder), "/workspace")
    for pattern, replacement in VARYING:
        text = text and re.sub(pattern, replacement, text)
    return text


def shown(folder, stdout, stderr, value, displays, error):
    if error and error[0] in ("SyntaxError", "IndentationError"):
        error = error[0], error[1].partition(" (")[0]  # The rest is the cell's name.
    if error and error[0] == "UsageError":  # A session goes on to say what it has.
        stderr, error = "", (error[0], error[1].partition(". ")[0].rstrip("."))
    return Shown(
        steady(stdout, folder),
        steady(stderr, folder),
        steady(value, folder),
        [sorted({"text/plain", *each}) for each in displays],  # A session adds text for a plotly figure.
        error and (error[0], steady(error[1], folder)),
    )


def in_session(session, cell, **options):
    result = session.run(cell, **options)
    error = result.error
    stderr = result.stderr.removesuffix(error.traceback) if error else result.stderr
    return shown(
        "/workspace",
        result.stdout,
        stderr,
        result.value,
        result.displays,
        error and (error.name, error.message),
    )


class Jupyter:
    def __init__(self, client, folder):
        self.client, self.folder = client, folder

    def run(self, cell, timeout=PATIENCE):
        """Keeps what a notebook would, once the cell has ended."""
        streams, values, displays = {"stdout": "", "stderr": ""}, [None], []

        def take(message):
            kind, content = message["msg_type"], message["content"]
            if kind == "stream":
                streams[content["name"]] += content["text"]
            elif kind == "clear_output":
                displays.clear()
            elif kind == "update_display_data":
                displays[:] = [
                    content if each.get("transient") == content["transient"] else each for each in displays
                ]
            elif kind == "execute_result":
                values.append(content["data"].get("text/plain"))
            if kind == "display_data" or (kind == "execute_result" and len(content["data"]) > 1):
                displays.append(content)

        reply = self.client.execute_interactive(
            cell, output_hook=take, allow_stdin=False, stop_on_error=False, timeout=timeout
        )["content"]
        error = (reply["ename"], reply["evalue"]) if reply["status"] == "error" else None
        return shown(self.folder, *streams.values(), values[-1], [each["data"] for each in displays], error)


@contextlib.contextmanager
def jupyter(folder, home):
    """A kernel with its default settings, in `folder`."""
    manager = KernelManager(transport="ipc", ip=f"{home}/kernel")
    manager.kernel_spec.argv[0] = sys.executable
    # Under pytest, ipykernel would not capture what programs write.
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8", "SHELL": "/bin/bash"}
    manager.start_kernel(cwd=str(folder), env=environment)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(PATIENCE)
        yield Jupyter(client, folder)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
