"""Real repositories for the tests of overlays that know git."""

import os
import subprocess

WHO = {f"GIT_{role}_NAME": "Host" for role in ("AUTHOR", "COMMITTER")} | {"EMAIL": "host@example.com"}


def on_host(folder, script, **options):
    environment = WHO | {"PATH": os.defpath, "HOME": os.environ["HOME"], "GIT_CONFIG_NOSYSTEM": "1"}
    ran = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True, **options
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def in_cell(session, script):
    return session.exec(["sh", "-ec", script]).check().stdout


def changes_of(box, folder, script):
    return box.exec(["sh", "-ec", script], overlay=folder).check().changes


def make_project(tmp_path, monkeypatch, options=""):
    """Two commits on main. The user's own settings of git are out of reach."""
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL":
        monkeypatch.delenv(name, raising=False)
    on_host(
        tmp_path,
        f"""git init -qb main {options} project; cd project; mkdir -p src/deep
        printf 'build/\\n*.log\\n' > .gitignore; echo a > a; echo b > b; git add .; git commit -qm first
        seq 50 > src/one; seq 100 150 > src/deep/two; git add .; git commit -qm second""",
    )
    return tmp_path / "project"
