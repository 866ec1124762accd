"""pip installs into a place of the session's own, whatever the caller's Python is."""

import io
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from support import PYTHONS, alarms, at_level
from task_images import DEBIAN

import agentbox
from agentbox import NetworkRule, Policy

# A build backend that needs nothing. It hands over the wheel that is in its project.
BACKEND = """
import glob, importlib.util, os, shutil, zipfile

def build_wheel(folder, *_, **__):
    assert importlib.util.find_spec("needed") and not importlib.util.find_spec("pytest"), "not isolated"
    return os.path.basename(shutil.copy(*glob.glob("*.whl"), folder))

def build_editable(folder, *_, **__):
    with zipfile.ZipFile(shutil.copy(*glob.glob("*.whl"), folder), "a") as wheel:
        wheel.writestr("project.pth", os.path.abspath("src"))
    return os.path.basename(wheel.filename)
"""
PROJECT = '[build-system]\nrequires = {}\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def wheel(name, version=1, files=None, requires=()):
    """A file's name and bytes. By default it has a module with VERSION, and a command that prints that."""
    info = f"{name}-{version}.dist-info"
    if files is None:
        files = {
            f"{name}.py": f"VERSION = {version}\ndef main(): print(VERSION)\n",
            f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        }
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return f"{name}-{version}-py3-none-any.whl", data.getvalue()


def offer(session, *wheels):
    for name, data in wheels:
        session.write_file(f"wheels/{name}", data)


def quietly(result):
    assert (result.exit_code, alarms(result)) == (0, []), result.stderr
    return result


def out(session, command):
    return quietly(session.shell(command)).stdout.split()


def install(session, arguments, pip="pip"):
    return quietly(session.shell(f"{pip} install --no-index --find-links wheels {arguments}"))


def value(session, source):
    return quietly(session.run(source)).value


def make_venv(folder, *flags, python=sys.executable):
    """It has no pip, as uv makes them. It has version 1 of `own`."""
    subprocess.run([python, "-m", "venv", "--without-pip", *flags, folder], check=True)
    with zipfile.ZipFile(io.BytesIO(wheel("own")[1])) as archive:
        archive.extractall(next(folder.glob("lib/*/site-packages")))
    return folder / "bin/python"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_notebooks_ways_to_install_serve_the_rest_of_the_step(box):
    ways = {"magic": "%pip", "command": "!pip", "spelled": "!{sys.executable} -m pip"}
    with box.session() as session:
        offer(session, *map(wheel, ways))
        for name, pip in ways.items():
            source = (
                f"import sys\n{pip} install -q --no-index -f wheels {name}\nimport {name}; {name}.VERSION"
            )
            assert value(session, source) == "1"


def test_an_installed_ipython_takes_the_substitutes_place(tmp_path):
    with agentbox.Sandbox(python=make_venv(tmp_path)) as box, box.session() as session:
        offer(session, wheel("IPython"))
        assert value(session, "import IPython; hasattr(IPython, 'VERSION')") == "False"
        install(session, "IPython")
        assert value(session, "import IPython; IPython.VERSION") == "1"


def test_the_next_step_and_every_later_process_import_what_was_installed(either_box):
    with either_box.session() as session:
        offer(session, wheel("tiny", requires=["numpy"]))
        assert session.run("import tiny").error.name == "ModuleNotFoundError"
        installed = session.run(
            "import subprocess, sys\n"
            "subprocess.check_call([sys.executable, *'-m pip install --no-index -f wheels tiny'.split()])"
        )
        assert "Requirement already satisfied: numpy" in quietly(installed).stdout
        assert installed.files == {}
        assert value(session, "import tiny; tiny.VERSION") == "1"
        assert value(session, "subprocess.check_output('tiny')") == r"b'1\n'"
        in_workers = "joblib.Parallel(2)([joblib.delayed(eval)('__import__(\"tiny\").VERSION')])"
        assert value(session, f"import joblib; {in_workers}") == "[1]"
        for python in ("python", "python3", sys.executable):
            assert quietly(session.exec([python, "-Ic", "import tiny, numpy; tiny.main()"])).stdout == "1\n"
        assert quietly(session.run("tiny", language="bash")).stdout == "1\n"
    with either_box.session() as other:
        assert other.run("import tiny").error.name == "ModuleNotFoundError"


@pytest.mark.parametrize(
    ("level", "flags"),
    [
        ("container", []),
        ("process", ["--system-site-packages"]),
        pytest.param("container", ["--copies"], marks=pytest.mark.slowest),
    ],
)
def test_another_version_wins_and_the_callers_environment_is_unchanged(tmp_path, level, flags):
    python = make_venv(tmp_path, *flags)
    before = contents(tmp_path)
    with agentbox.Sandbox(at_level(level), python=python, preload=["own"]) as box, box.session() as session:
        offer(session, wheel("own", 2))
        assert value(session, "import sys; sys.modules['own'].VERSION") == "1"
        install(session, "-U own")
        assert value(session, "import own; own.VERSION") == "2"
        assert out(session, "own; python3 -c 'import own; own.main()'") == ["2", "2"]
        assert out(session, "pip3 uninstall -qy own; python3 -c 'import own; own.main()'") == ["1"]
    assert contents(tmp_path) == before


def test_a_version_that_a_step_uses_stays_and_the_next_step_says_so(tmp_path):
    with agentbox.Sandbox(python=make_venv(tmp_path)) as box, box.session() as session:
        offer(session, wheel("own", 2))
        value(session, "import own")
        install(session, "-U own")
        result = session.run("import own; own.VERSION")
        assert (result.value, result.stderr[:23]) == ("1", "own was imported before")
        assert session.run("import own").stderr == ""


@pytest.mark.parametrize("base", PYTHONS.values(), ids=PYTHONS)
@pytest.mark.parametrize("flags", [[], ["--system-site-packages"]])
def test_python_has_the_callers_path_after_the_sessions_own_folder(tmp_path, monkeypatch, base, flags):
    python = make_venv(tmp_path / "venv", *flags, python=base)
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "user"))
    (tmp_path / "user/lib" / next(tmp_path.glob("venv/lib/*")).name / "site-packages").mkdir(parents=True)
    listing = "import sys; print(*(each for each in sys.path if each not in ('', '/workspace') and '.agentbox-venv' not in each))"
    with agentbox.Sandbox(python=python) as box, box.session() as session:
        usual = box.run(listing).stdout
        assert (str(tmp_path / "user") in usual) == bool(flags)
        assert session.run(listing).stdout == session.exec(["python3", "-c", listing]).stdout == usual


@pytest.mark.parametrize(
    "python",
    [
        pytest.param(Path(sys.base_prefix, "bin/python3"), id="base"),
        *(
            pytest.param(path, id=name, marks=pytest.mark.slowest)
            for name, path in PYTHONS.items()
            if name != "own"
        ),
    ],
)
def test_a_python_that_is_no_virtualenv_installs_beside_its_users_packages(tmp_path, monkeypatch, python):
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path))
    folder = subprocess.check_output([python, "-c", "import site; print(site.USER_SITE, end='')"], text=True)
    zipfile.ZipFile(io.BytesIO(wheel("own")[1])).extractall(folder)
    with agentbox.Sandbox(python=python) as box, box.session() as session:
        offer(session, wheel("tiny", requires=["own"]), wheel("other"))
        install(session, "tiny", pip="python3 -m pip")
        install(session, "--user other")
        assert value(session, "import own, tiny, other; own.VERSION + tiny.VERSION + other.VERSION") == "3"
        assert out(session, f"other; {python} -c 'import own, tiny; tiny.main()'") == ["1", "1"]


def test_pip_main_installs_in_the_same_place(session):
    offer(session, wheel("tiny"))
    source = "import pip; pip.main('install --no-index -f wheels tiny'.split()); import tiny; tiny.VERSION"
    assert value(session, source) == "1"


@pytest.mark.parametrize("level", ["container", "process"])
def test_the_callers_commands_see_what_was_installed(level):
    with agentbox.Sandbox(at_level(level), spare_cells=0) as box, box.session() as session:
        offer(session, wheel("tiny"))
        session.write_file("test_tiny.py", "import tiny\ndef test_it(): assert tiny.VERSION == 1")
        install(session, "--user tiny", pip="python -m pip")
        assert "passed" in out(session, "PYTHONPATH=. PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q")


def test_path_files_namespace_packages_and_compiled_modules_load(session, tmp_path):
    (tmp_path / "a.c").write_text("int answer(void) { return 42; }")
    subprocess.run(["cc", "-shared", "-o", "a.so", "a.c"], cwd=tmp_path, check=True)
    files = {"more.pth": "more\n", "more/deep.py": "", "space/a.so": (tmp_path / "a.so").read_bytes()}
    offer(session, wheel("first", files=files), wheel("second", files={"space/two.py": ""}))
    session.write_file("space/one.py", "")
    session.write_file("wanted.txt", "first\nsecond\n")
    value(session, "import ctypes, space.one")
    install(session, "-q -r wanted.txt")
    assert (
        value(session, "import deep, space.two; ctypes.CDLL(list(space.__path__)[-1] + '/a.so').answer()")
        == "42"
    )


def test_a_package_comes_from_an_allowed_index_and_is_built_in_isolation(world):
    sdist = io.BytesIO()
    with tarfile.open(fileobj=sdist, mode="w:gz") as archive:
        sources = {"backend.py": BACKEND.encode(), "pyproject.toml": PROJECT.format(["needed"]).encode()}
        for name, data in [*sources.items(), wheel("built")]:
            (entry := tarfile.TarInfo(f"built-1/{name}")).size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    for name, data in [("built-1.tar.gz", sdist.getvalue()), wheel("needed")]:
        (index := world.www / "simple" / name.partition("-")[0]).mkdir(parents=True)
        (index / "index.html").write_text(f'<!DOCTYPE html><a href="{name}">{name}</a>')
        (index / name).write_bytes(data)
    with world.sandbox(NetworkRule("api.test", methods=["GET"])) as box, box.session() as session:
        quietly(session.exec(["pip", "install", "--index-url", "https://api.test/simple", "built"]))
        assert value(session, "import built; built.VERSION") == "1"
        assert session.run("import needed").error.name == "ModuleNotFoundError"


@pytest.mark.parametrize("level", ["container", "process", pytest.param("gvisor", marks=pytest.mark.slowest)])
def test_a_rollback_and_a_branch_carry_what_was_installed(level):
    with agentbox.Sandbox(at_level(level), spare_cells=0) as box, box.session() as session:
        offer(session, wheel("tiny"))
        name, data = wheel("project", files={})
        project = {"backend.py": BACKEND, "pyproject.toml": PROJECT.format([]), "src/live.py": "", name: data}
        for path, content in project.items():
            session.write_file(path, content)
        value(session, "import os")
        before = session.checkpoint()
        install(session, "tiny -e .")
        after = session.checkpoint()
        session.rollback(before)
        assert session.run("import tiny").error.name == "ModuleNotFoundError"
        session.rollback(after)
        assert value(session, "import tiny, live; tiny.VERSION") == "1"
        with session.branch() as branch:
            session.close()
            assert value(branch, "tiny.VERSION, os.path.relpath(live.__file__)") == "(1, 'src/live.py')"
            assert out(branch, "tiny; python3 -c 'import live'") == ["1"]


def test_an_overlay_has_no_changes_from_an_install(box, tmp_path):
    (tmp_path / "wheels").mkdir()
    name, data = wheel("tiny")
    (tmp_path / "wheels" / name).write_bytes(data)
    with box.session(overlay=tmp_path) as session:
        install(session, "tiny")
        assert (out(session, "tiny"), session.changes().diff()) == (["1"], "")


def test_a_virtualenv_that_the_code_makes_is_an_ordinary_one(session):
    offer(session, wheel("tiny"))
    out(session, "python3 -m venv --without-pip env")
    install(session, "tiny", pip="pip --python env/bin/python")
    assert out(session, "env/bin/tiny") == ["1"]
    assert "No module named 'numpy'" in session.shell("env/bin/python -c 'import numpy'").stderr
    assert session.run("import tiny").error.name == "ModuleNotFoundError"


def test_python_still_works_when_the_code_has_removed_the_virtualenv(either_box):
    with either_box.session() as session:
        out(session, 'rm -r "$PYTHONUSERBASE"; python3 -c "import pytest"')
        assert value(session, "import sys; sys.executable") == repr(sys.executable)


def test_variables_that_the_caller_sets_stay_as_they_are(box):
    with box.session(env={"PATH": "/usr/bin"}) as session:
        assert out(session, "echo $PATH") == ["/usr/bin"]
        assert value(session, "import os; os.environ['PATH']") == "'/usr/bin'"


def test_with_no_network_pip_gives_the_reason_and_does_not_wait(session):
    result = session.shell("pip install --index-url https://api.test/simple tiny")
    assert (result.exit_code, result.stderr.count("Retrying")) == (1, 1)
    assert any("api.test" in each.target for each in result.violations)


def test_the_scan_lets_only_an_approved_package_be_installed():
    policy = Policy(scan={"mode": "block"}, packages={"approved": ["tiny"]})
    with agentbox.Sandbox(policy) as box, box.session(env={"PIP_FIND_LINKS": "wheels"}) as session:
        offer(session, wheel("tiny"), wheel("other"))
        assert session.shell("pip install --no-index other").outcome == "blocked"
        assert out(session, "pip install -q --no-index tiny; tiny") == ["1"]
        assert session.run("import other").error.name == "ModuleNotFoundError"


@pytest.mark.root
@pytest.mark.slowest
def test_in_an_image_only_a_read_only_root_gets_a_virtualenv(store):
    agentbox.import_image(DEBIAN, "debian")
    for keys in ({}, {"user": "root"}):
        policy = Policy(filesystem={"image": "debian"}, **keys)
        with agentbox.Sandbox(policy) as box, box.session(user="nobody" if keys else None) as session:
            session.exec(["chmod", "777", "."], user="root" if keys else None).check()
            offer(session, wheel("tiny"))
            install(session, "--no-cache-dir tiny")
            with session.branch() as branch:
                assert (value(branch, "import tiny; tiny.VERSION"), out(branch, "tiny")) == ("1", ["1"])
            if keys:  # Root must not run what another user has put there.
                assert session.exec(["sh", "-c", "tiny"], user="root").exit_code == 127
    with (
        agentbox.Sandbox(Policy(preset="task", filesystem={"image": "debian"})) as box,
        box.session() as session,
    ):
        assert out(session, "command -v pip python3; ls -A /var/tmp") == ["/usr/bin/pip", "/usr/bin/python3"]
