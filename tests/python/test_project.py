"""The examples and the installed tree."""

import re
import subprocess
import sys

from support import REPOSITORY

EXAMPLE_OUTPUT = "attempt 1: the program exited with 1\nattempt 2: the program exited with 0\ntotal: 42\n"


def output_of(*command, **options):
    return subprocess.check_output(command, text=True, stdin=subprocess.DEVNULL, **options)


def test_the_python_example():
    assert output_of(sys.executable, REPOSITORY / "examples/agent_loop.py") == EXAMPLE_OUTPUT


def test_the_data_analysis_example(tmp_path):
    (tmp_path / "sales.csv").write_text("region,amount\nnorth,1\nsouth,2\nnorth,41\n")
    printed = output_of(
        sys.executable, REPOSITORY / "examples/analyse_csv.py", "sales.csv", "plot.png", cwd=tmp_path
    )
    assert printed.split()[-4:] == ["north", "42", "south", "2"]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_coding_example():
    printed = output_of(sys.executable, REPOSITORY / "examples/fix_a_test.py")
    assert "-    return sum(numbers) // len(numbers)\n+    return sum(numbers) / len(numbers)\n" in printed
    assert printed.endswith("on the host, before: FAILED (failures=1)\non the host, after: OK\n")


def test_the_platform_example():
    printed = output_of(sys.executable, REPOSITORY / "examples/platform_of_agents.py").splitlines()
    assert printed == [
        "registered sales; withheld: nothing",
        'registered fetch; withheld: allow "example.com": the policy does not allow it',
        "provisional: 42",
        "provisional: 42",
        "trusted: 42",
        "quarantined: tried unshare",
        "quarantined: the next call was blocked before it ran",
        "history: it has not been seen before; 3 clean calls in a row; a critical violation",
    ]


def test_the_cpp_example_builds_against_an_installed_tree_that_was_moved(tmp_path):
    output_of("cmake", "--install", REPOSITORY / "build", "--prefix", tmp_path / "installed")
    moved = (tmp_path / "installed").rename(tmp_path / "moved here")
    output_of(
        "cmake", "-S", REPOSITORY / "examples", "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={moved}"
    )
    output_of("cmake", "--build", tmp_path / "build")
    assert output_of(tmp_path / "build/agent_loop") == EXAMPLE_OUTPUT
    assert sorted(output_of(tmp_path / "build/event_loop").splitlines()) == [
        "first: 300000",
        "second: 300000",
    ]
    assert output_of(moved / "bin/agentbox", "run", "-c", "print(6*7)") == "42\n"

    (moved / "lib/agentbox/agentbox-spawner").unlink()  # So it was this tree's own that ran.
    broken = subprocess.run(tmp_path / "build/agent_loop", capture_output=True, text=True, check=False)
    assert f"cannot start {moved}/lib/agentbox/agentbox-spawner" in broken.stderr


def test_public_headers_include_only_the_standard_library():
    headers = "".join(path.read_text() for path in (REPOSITORY / "include/agentbox").glob("*.hpp"))
    included = set(re.findall(r"#include (.+)", headers))
    assert "<string>" in included
    assert not [name for name in included if not re.fullmatch(r"<(\w+|agentbox/\w+\.hpp)>", name)]


def test_scripts_run():
    assert output_of(REPOSITORY / "scripts/run", "-c", "print(6*7)", cwd="/") == "42\n"
