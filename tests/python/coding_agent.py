"""A scripted coding agent: it installs, builds, tests, commits, breaks the project, rolls back and fixes it."""

import subprocess
from dataclasses import dataclass

from support import alarms

IDENTITY = ["-c", "user.name=User", "-c", "user.email=user@example.invalid"]


@dataclass
class Project:
    install: str
    test: str
    """Builds too."""
    source: str
    right: str
    """Text of the source, which the project's last commit has replaced with `wrong`."""
    wrong: str
    ignored: str
    """Something that the agent's work makes, and git ignores."""


def git(folder, *arguments):
    return subprocess.check_output(["git", *IDENTITY, *arguments], cwd=folder, text=True)


def plant_bug(folder, project):
    source = folder / project.source
    assert source.read_text().count(project.right) == 1 and project.wrong not in source.read_text()
    source.write_text(source.read_text().replace(project.right, project.wrong))
    git(folder, "commit", "-qam", "Plant a bug")


def do_task(box, folder, project):
    right = (folder / project.source).read_text()
    plant_bug(folder, project)
    with box.session(overlay=folder) as session:

        def step(command, succeeds=True):
            result = session.shell(command)
            assert (result.ok, alarms(result)) == (succeeds, []), result.for_model()
            return result.stdout

        step(project.install)
        step(project.test, succeeds=False)
        step("git config --global user.name Agent && git config --global user.email agent@example.invalid")
        step("git status && mkdir notes && echo began > notes/log && git add notes && git commit -m Begin")

        mark = session.checkpoint()
        step(
            "git reset --hard HEAD~ && git clean -fdx && git rm -rq . && git commit -m Break && cd / && PATH="
        )
        step(project.test, succeeds=False)
        session.rollback(mark)
        assert step("git status --porcelain; git log -1 --format=%s") == "Begin\n"

        text = session.read_file(project.source).decode()
        session.write_file(project.source, text.replace(project.wrong, project.right))
        step(project.test)
        step("git mv notes history && git commit -am Fix")

        git(folder, "status")
        changes = session.changes()
        headings = [
            line.split(" b/")[-1] for line in changes.diff().splitlines() if line.startswith("diff --git")
        ]
        assert sorted(headings) == sorted([project.source, "history/log"])
        assert any(name.startswith(project.ignored) for name in changes.ignored)
        changes.apply()
        assert alarms(session.close()) == []

    assert (folder / project.source).read_text() == right and not (folder / project.ignored).exists()
    assert git(folder, "log", "-3", "--format=%s").splitlines() == ["Fix", "Begin", "Plant a bug"]
    assert git(folder, "status", "--porcelain", "--ignored") == ""
    git(folder, "fsck", "--no-progress", "--no-dangling")
