"""The scripts that build and test, on a project that builds in a moment. They must never use what is stale."""

import os
import shutil
import subprocess
import sys

import pytest
from attempts import attempt

PROJECT = """\
cmake_minimum_required(VERSION 3.22)
project(small CXX)
add_executable(agentbox_cli main.cpp)
add_custom_target(agentbox_python)
install(TARGETS agentbox_cli)
install(DIRECTORY modules DESTINATION lib)
if(AGENTBOX_TESTS)
    add_executable(tests main.cpp)
endif()
"""


@pytest.fixture
def project(repository, tmp_path, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    folder = tmp_path / "my project"
    shutil.copytree(repository / "scripts", folder / "scripts")
    (folder / "modules").mkdir()
    (folder / "CMakeLists.txt").write_text(PROJECT)
    (folder / "main.cpp").write_text("int main() { return 1; }")
    return folder


def test_the_tests_are_built_after_cmakes_cache_is_removed(shell, project):
    shell(project / "scripts/build", "--tests")
    (project / "build/CMakeCache.txt").unlink()
    (project / "main.cpp").write_text("int main() { return 2; }")
    shell(project / "scripts/build")
    shell(project / "scripts/build", "--tests")
    assert attempt(project / "build/tests").returncode == 2


def test_a_build_with_nothing_to_do_says_nothing_and_does_not_configure(shell, project):
    assert "main.cpp" in shell(project / "scripts/build", "--tests")
    configured = (project / "build/build.ninja").stat().st_mtime_ns
    assert shell(project / "scripts/build") == shell(project / "scripts/build", "--tests") == ""
    assert (project / "build/build.ninja").stat().st_mtime_ns == configured


def test_a_compiler_that_is_named_later_is_used_and_kept(shell, project):
    (project / "main.cpp").write_text("int main() {\n#ifdef __clang__\nreturn 7;\n#endif\n}")
    for variables, status in (({}, 0), ({"CXX": "clang++-19"}, 7), ({}, 7), ({"CXX": "g++"}, 0)):
        shell(project / "scripts/build", **variables)
        assert attempt(project / ".venv/bin/agentbox_cli").returncode == status
        # CMake takes an installed file for current if it is under a second older than the new one.
        (project / ".venv/bin/agentbox_cli").unlink()


def test_a_file_that_is_deleted_is_uninstalled_and_no_other(shell, project):
    for name in ("gone.py", "kept.py"):
        (project / "modules" / name).touch()
    shell(project / "scripts/build")
    (project / ".venv/lib/modules/own.py").touch()
    (project / "modules/gone.py").unlink()
    shell(project / "scripts/build")
    assert sorted(os.listdir(project / ".venv/lib/modules")) == ["kept.py", "own.py"]


def test_the_folder_builds_without_the_scripts(shell, project):
    shell(project / "scripts/build")
    shutil.rmtree(project / "scripts")
    (project / "main.cpp").write_text("int main() { return 2; }")
    shell("ninja", "-C", project / "build")
    assert attempt(project / "build/agentbox_cli").returncode == 2


def test_a_clone_that_was_moved_is_told_what_to_remove(shell, project, tmp_path):
    shell(sys.executable, "-m", "venv", project / ".venv")
    ran = attempt(project.rename(tmp_path / "moved") / "scripts/setup")
    assert ran.returncode == 1 and "remove .venv and build" in ran.stdout


@pytest.fixture
def run_tests(repository, project):
    """scripts/test on the real tests, as they are built already."""
    (project / "scripts/setup").write_text("#!/bin/sh\n")
    shutil.copytree(repository / "tests/cpp", project / "tests/cpp")
    (project / "build").symlink_to(repository / "build")
    return lambda *arguments: subprocess.run(
        ["scripts/test", *arguments], cwd=project, text=True, capture_output=True, check=False
    )


def test_each_file_that_is_named_is_run(run_tests):
    ran = run_tests("tests/cpp/unit/text_test.cpp", "tests/cpp/unit/rule_set_test.cpp")
    assert ran.returncode == 0 and ran.stdout.count("All tests passed") == 2


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (
            ["tests/cpp/unit/text_test.cpp", "--", "no such test"],
            "no test in tests/cpp/unit/text_test.cpp",
        ),
        (["tests/cpp/unit", "--", "no such test"], "no test in tests/cpp/unit matches"),
        (["tests/cpp/unit/text_test.cpp", "test/python"], "there is no test/python"),
        (["tests/cpp/fuzz"], "is not in tests/python"),
        (["--quick", "tests/cpp"], "usage"),
    ],
)
def test_running_no_test_is_a_failure(run_tests, arguments, says):
    ran = run_tests(*arguments)
    assert ran.returncode == 2 and says in ran.stderr
