"""The agentbox command, for an installation from a wheel or by `python -m agentbox`."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    in_wheel = Path(__file__).parent / "bin/agentbox"
    command = in_wheel if in_wheel.exists() else Path(sys.prefix, "bin/agentbox")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would keep that.
        signal.signal(number, signal.SIG_DFL)
    os.environ.setdefault("AGENTBOX_PYTHON", sys.executable)  # For mcp and serve.
    os.execv(command, ["agentbox", *sys.argv[1:]])


if __name__ == "__main__":
    main()
