"""The C API from C, Go and Rust. tests/cpp/public/c_*_test.cpp test its functions."""

import json
import re

import pytest
from other_languages import LIBRARY_VARIABLES, PROGRAMS, build_c, build_go, library_flags, output_of
from support import REPOSITORY, make_key

EXAMPLES = REPOSITORY / "examples"


def run(*command):
    return output_of(*command, variables=LIBRARY_VARIABLES)


def test_the_c_example_runs_and_frees_all_that_it_gets(tmp_path):
    program = build_c(EXAMPLES / "c/main.c", tmp_path / "example", "-fsanitize=leak")
    assert run(program) == "42\nexited with 1; refused: /etc/motd\ntotal: 42\n"


def test_the_go_example(tmp_path):
    printed = run(build_go(EXAMPLES / "go", tmp_path / "example"))
    assert sorted(printed.splitlines()) == ['cancelled: ""', 'exited: "42\\n"']


def test_the_rust_example(tmp_path):
    program = tmp_path / "example"
    flags = ["--edition=2021", "--deny=warnings", *library_flags("--libs")]
    output_of("rustc", EXAMPLES / "rust/main.rs", *flags, "-o", program)
    assert run(program) == "a\nb\nthe program exited with 3\n"


def test_a_go_host_is_left_undisturbed(tmp_path):
    program = build_go(PROGRAMS / "go_host", tmp_path / "host")
    assert run(program) == "unchanged: true\n"
    assert run(program, "change a handler") == "unchanged: false\n"


def test_a_hosts_own_openssl_sqlite_and_zlib_are_not_mixed_with_the_systems(tmp_path):
    program = build_c(PROGRAMS / "own_libraries.c", tmp_path / "host", "-rdynamic")
    (tmp_path / "overlay").mkdir()
    make_key(tmp_path / "key.pem")
    variables = LIBRARY_VARIABLES
    assert "GIT binary patch" in output_of(program, cwd=tmp_path, variables=variables)
    # Loaded in the usual way, each of them does call the host's.
    for library in "libz.so.1", "libcrypto.so.3", "libsqlite3.so.0":
        with pytest.raises(AssertionError, match="the host's own"):
            output_of(program, cwd=tmp_path, variables=variables | {"LD_PRELOAD": library})


def growth_over(program, *arguments):
    # The cache of freed blocks would count as memory in use.
    variables = LIBRARY_VARIABLES | {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    printed = output_of(program, *arguments, variables=variables, timeout=1200)
    before, after = map(json.loads, printed.splitlines())
    return {name: after[name] - before[name] for name in before}


@pytest.mark.parametrize("calls", [500, pytest.param(10_000, marks=pytest.mark.slowest)])
def test_many_calls_leak_nothing(calls, tmp_path):
    program = build_c(PROGRAMS / "many_calls.c", tmp_path / "many_calls")
    growth = growth_over(program, str(calls))
    print(growth)
    # Each of the allocator's arenas takes about 2 KiB.
    assert (growth["descriptors"], growth["threads"]) == (0, 0) and growth["bytes"] < 16_384
    assert growth_over(program, "40", "leak")["bytes"] > 16_384


def test_the_library_has_every_function_of_the_header_and_of_the_manual():
    header = (REPOSITORY / "include/agentbox/agentbox.h").read_text()
    declared = set(re.findall(r"^(?!typedef)\w.* (agentbox_\w+)\(", header, re.MULTILINE))
    symbols = output_of("nm", "--dynamic", "--defined-only", REPOSITORY / "build/lib/libagentbox.so")
    assert declared == set(re.findall(r" T (agentbox_\w+)", symbols)) and "agentbox_run" in declared
    page = (REPOSITORY / "docs/reference/c.md").read_text()
    assert set(re.findall(r"(agentbox_\w+)\(", page)) <= declared
