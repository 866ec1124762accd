"""The host's functions, as the code calls them."""

import builtins
import json
from collections.abc import Callable

from . import kernel

LARGEST_MESSAGE = 1 << 20
MOST_CALLS = 10_000

ToolError = vars(builtins)["ToolError"]


def tool(name: str) -> Callable[..., object]:
    def call(*args: object, **kwargs: object) -> object:
        arguments = json.dumps({"args": args, "kwargs": kwargs}, allow_nan=False)
        if not (side := kernel.side) or kernel.is_a_fork():
            raise ToolError(f"{name} can be called only during a step, by the interpreter's own process")
        if len(arguments) > LARGEST_MESSAGE:
            raise ToolError(f"the arguments of {name} are larger than 1 MiB")
        with side.lock:
            side.tool_calls += 1
            if side.tool_calls > MOST_CALLS:
                raise ToolError(f"a step may call tools at most {MOST_CALLS} times")
            side.send(("tool", f"{name}\0{arguments}"))
            kind, answer = side.receive()
            while kind == "seen":  # A signal cut the wait for that short.
                kind, answer = side.receive()
        if kind == "raise":
            raise ToolError(f"{name}: {answer}")
        return json.loads(answer)

    call.__name__ = call.__qualname__ = name
    return call
