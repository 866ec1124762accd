"""The language table, and finding each runtime where people keep it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
from support import COMMAND, printed, run_with

import agentbox

TIMES_SEVEN = {
    "python": "n = int(input())\nprint(n * 7)\n",
    "bash": "read n\necho $((n * 7))\n",
    "javascript": "const n = require('fs').readFileSync(0, 'utf8');\nconsole.log(n * 7);\n",
    "typescript": "import * as fs from 'fs';\nconst n: number = +fs.readFileSync(0, 'utf8');\nconsole.log(n * 7);\n",
    "c": '#include <math.h>\n#include <stdio.h>\nint main() { double n; scanf("%lf", &n); printf("%g\\n", cbrt(n * n * n) * 7); }\n',
    "cpp": "#include <iostream>\nint main() { int n; std::cin >> n; std::cout << n * 7 << '\\n'; }\n",
    "go": 'package main\nimport "fmt"\nfunc main() { var n int; fmt.Scan(&n); fmt.Println(n * 7) }\n',
    "java": "package p;\npublic class Solution { public static void main(String[] a) {\n"
    "System.out.println(new java.util.Scanner(System.in).nextInt() * 7); } }\n",
    "rust": "fn main() { let mut s = String::new(); std::io::stdin().read_line(&mut s).unwrap();\n"
    'println!("{}", s.trim().parse::<i32>().unwrap() * 7); }\n',
}


@pytest.mark.parametrize("language", TIMES_SEVEN)
def test_each_runs_as_windows_saves_it(box, language):
    source = "\ufeff" + TIMES_SEVEN[language].replace("\n", "\r\n")
    result = box.run(source, language=language, input="6\n")
    assert (result.stdout, result.stderr, result.files) == ("42\n", "", {})


@pytest.mark.parametrize("language", ["c", "cpp", "go", "java", "rust", "typescript"])
def test_a_compile_error_has_the_compilers_words(box, language):
    result = box.run("nonsense here (", language=language)
    assert (result.outcome, result.exit_code, result.stdout) == ("compile_error", None, "")
    assert "main." in result.stderr.lower()


def test_the_compiler_is_confined(box, tmp_path):
    (tmp_path / "host.h").write_text("int main() {}")
    source = f'#include "{tmp_path}/host.h"'
    assert box.run(source, language="c").outcome == "compile_error"
    assert box.run(source, language="c", read=[tmp_path]).ok
    assert box.run('#include "given.h"', language="c", files={"given.h": "int main() {}"}).ok


def test_the_compiler_has_limits_of_its_own():
    row = {"file": "m", "compile": ["sleep", "50"], "run": ["true"]}
    result = run_with("", {"languages": {"slow": row}}, language="slow", timeout=0.3)
    assert (result.outcome, result.stderr) == ("timeout", "agentbox: it was the compiler that was stopped\n")


def test_a_policy_adds_a_language():
    row = agentbox.Language(file="main.pl", run=["perl", "{source}"])
    assert run_with("print 6 * 7", {"languages": {"perl": row}}, language="perl").stdout == "42"


@pytest.mark.parametrize("name", ["typescript", "ts", "mjs", "cjs", "go-test", "rust-test"])
@pytest.mark.parametrize("compiles", [False, True])
def test_a_policys_own_language_takes_nothing_from_a_built_in_name(name, compiles):
    """A policy that was stored before these names were built in may define them."""
    row = {"file": "main.pl", "run": ["perl", "{source}"]}
    if compiles:
        row["compile"] = ["perl", "-e", "exit(@ARGV != 1)", "{source}"]
    policy = {"languages": {name: row}, "scan": {"mode": "flag"}}
    result = run_with('print 6 * 7, " ", $0 =~ s{.*/}{}r', policy, language=name)
    assert (result.stdout, result.stderr) == ("42 main.pl", "")


def test_taking_an_alias_leaves_its_language_as_it_was():
    policy = {"languages": {"ts": {"file": "main.pl", "run": ["perl", "{source}"]}}}
    assert run_with("console.log(42 as number)", policy, language="typescript").stdout == "42\n"


@pytest.mark.parametrize(("name", "row"), [("ts", {"run": ["x"]}), ("py", {"file": "a", "run": ["x"]})])
def test_an_alias_that_cannot_be_taken_is_refused(name, row):
    with pytest.raises(agentbox.PolicyError, match="is another name for"):
        agentbox.Sandbox(agentbox.Policy(languages={name: row}))


def test_a_policy_changes_part_of_a_row():
    row = {"compile": ["cc", "-DCODE=9", "-o", "{build}/main", "{source}"]}
    assert run_with("int main() { return CODE; }", {"languages": {"c": row}}, language="c").exit_code == 9


def test_an_unknown_language_gets_a_suggestion(box):
    with pytest.raises(agentbox.PolicyError, match='did you mean "python"'):
        box.run("", language="pyhton")


def test_a_missing_runtime_is_the_hosts_error():
    with pytest.raises(agentbox.HostError, match="no-such-runtime"):
        run_with("", {"languages": {"x": {"file": "m", "run": ["no-such-runtime"]}}}, language="x")


def test_python_is_the_callers_with_its_packages(either_box):
    source = "import numpy, sys; print(sys.executable, numpy.__file__)"
    assert printed(either_box, source) == f"{sys.executable} {numpy.__file__}"
    assert either_box.exec(["python3", "-c", source]).stdout == f"{sys.executable} {numpy.__file__}\n"


def write(path, text="token", mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def make_venv(folder, *flags):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", *flags, folder], check=True, umask=0o077)
    return folder / "bin/python", next(folder.glob("lib/*/site-packages"))


@pytest.mark.parametrize("flags", [[], ["--copies"]])
@pytest.mark.parametrize("preload", [[], ["own"]])
def test_a_private_virtualenv_is_shown_without_its_project(tmp_path, flags, preload):
    python, packages = make_venv(tmp_path, *flags)
    write(packages / "own.py", "VALUE = 42")
    secrets = [tmp_path / name for name in (".env", "pip.conf", "src/app.py", "bin/activate")]
    for secret in secrets:
        write(secret)
    with agentbox.Sandbox(python=python, preload=preload) as box:
        result = box.run("import own; print(own.VALUE)")
        assert (result.stdout, result.enforced.warm) == ("42\n", True)
        refused = box.exec(["cat", *secrets])
        assert refused.stdout == ""
        assert refused.stderr.count("No such file") == 3, refused.stderr  # The fourth is there, emptied.


def test_a_virtualenv_may_be_named_through_its_parent(tmp_path):
    python, _ = make_venv(tmp_path)
    with agentbox.Sandbox(python=tmp_path / "lib/../bin/python") as box:
        assert printed(box, "import sys; print(sys.executable)") == str(python)


def test_an_editable_install_is_opt_in(tmp_path):
    python, packages = make_venv(tmp_path / "venv")
    write(tmp_path / "project/own.py", "print('found')")
    write(packages / "own.pth", str(tmp_path / "project"))
    for expose, expected in (([], ""), ([tmp_path / "project"], "found\n")):
        with agentbox.Sandbox(
            agentbox.Policy(languages={"python": {"expose": expose}}), python=python
        ) as box:
            assert box.run("import own").stdout == expected


def test_packages_installed_for_the_user_are_found(tmp_path, monkeypatch):
    python, packages = make_venv(tmp_path / "venv", "--system-site-packages")
    write(tmp_path / ".local" / packages.relative_to(tmp_path / "venv") / "own.py", "print('found')")
    monkeypatch.setenv("HOME", str(tmp_path))
    with agentbox.Sandbox(python=python) as box:
        assert box.run("import own").stdout == "found\n"


# Each: the language, the folder on PATH, the real program, settings, and files that must stay behind.
LAYOUTS = {
    "pyenv": (
        "python",
        ".pyenv/shims",
        ".pyenv/versions/3.12.10/bin/python3",
        {".pyenv/version": "3.12\n"},
        [".pypirc"],
    ),
    "conda": (
        "python",
        "conda/bin",
        "conda/bin/python3",
        {},
        ["conda/.condarc", "conda/conda-meta/state", "conda/envs/x/y"],
    ),
    "uv": (
        "python",
        ".local/bin",
        ".local/share/uv/python/c-3.12/bin/python3",
        {},
        [".local/share/uv/credentials/c.toml"],
    ),
    "nvm": (
        "javascript",
        "",
        ".nvm/versions/node/v22.10.0/bin/node",
        {},
        [".npmrc", ".nvm/versions/node/v22.10.0/etc/npmrc"],
    ),
    "a lone program": ("javascript", "bin", "bin/node", {}, ["bin/deploy.sh", "share/notes"]),
    "rustup": (
        "rust",
        ".cargo/bin",
        ".rustup/toolchains/stable-x/bin/rustc",
        {".rustup/settings.toml": 'default_toolchain = "stable-x"\n'},
        [".cargo/credentials.toml"],
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_runtime_in_the_home_folder_comes_without_its_tokens(tmp_path, layout):
    """Each installer's layout, with a script in the runtime's place."""
    language, on_path, program, settings, secrets = LAYOUTS[layout]
    home = tmp_path / "home"
    report = f"echo found; cat {' '.join(str(home / name) for name in secrets)} 2>/dev/null; exit 3"
    write(home / program, f"#!/bin/sh\n{report}", 0o755)
    for name, text in (dict.fromkeys(secrets, "token") | settings).items():
        write(home / name, text)
    entry = home / on_path / Path(program).name
    if layout == "pyenv":
        write(entry, "#!/bin/sh\necho the shim", 0o755)
        write(home / ".pyenv/versions/3.12.9/bin/python3", "#!/bin/sh\necho too old", 0o755)
    elif layout == "rustup":
        write(entry.with_name("rustup"), "#!/bin/sh\necho the proxy", 0o755)
        entry.symlink_to("rustup")
    elif layout == "uv":
        entry.parent.mkdir()
        entry.symlink_to(home / program)
    elif layout == "nvm":
        on_path = Path(program).parent
    home.chmod(0o700)

    assert "token" in subprocess.run(home / program, capture_output=True, text=True, check=False).stdout
    environment = {"HOME": home, "PATH": f"{home / on_path}:/usr/bin:/bin"}
    environment |= {name: value for name, value in os.environ.items() if name == "AGENTBOX_CGROUP"}
    command = [COMMAND, "run", "-l", language, "-c", ""]
    ran = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert [
        line
        for line in (ran.stdout + ran.stderr).splitlines()
        if not line.startswith(("agentbox: warning", "  "))
    ] == ["found"]


def test_the_runtimes_are_on_the_cells_path(box):
    names = [name for name in ("python3", "node", "go", "javac", "rustc", "cc") if shutil.which(name)]
    assert len(box.exec(["which", *names]).check().stdout.split()) == len(names)
