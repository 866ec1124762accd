"""A coding task: fix a failing test in an overlay, show the diff, and apply it."""

import tempfile
from pathlib import Path

import agentbox

PROJECT = {
    "stats.py": "def mean(numbers):\n    return sum(numbers) // len(numbers)\n",
    "test_stats.py": (
        "import unittest, stats\n"
        "class Mean(unittest.TestCase):\n"
        "    def test_it(self): self.assertEqual(stats.mean([1, 2]), 1.5)\n"
    ),
    ".env": "TOKEN=not-for-the-agent\n",
}
RUN_TESTS = ["python3", "-B", "-m", "unittest"]


def main(project: Path) -> None:
    def state_of_the_host() -> str:
        return box.exec(RUN_TESTS, overlay=project).stderr.splitlines()[-1]

    for name, text in PROJECT.items():
        (project / name).write_text(text)

    with agentbox.Sandbox(agentbox.Policy(filesystem={"hide": [".env"]})) as box:
        with box.session(overlay=project) as session:
            print(session.exec(RUN_TESTS).for_model(600))  # A model would read this, and make the next edit.
            session.write_file("stats.py", session.read_file("stats.py").replace(b"//", b"/"))
            session.exec(RUN_TESTS).check()
            changes = session.changes()
        print(changes.diff())
        print("on the host, before:", state_of_the_host())
        changes.apply()
        print("on the host, after:", state_of_the_host())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
