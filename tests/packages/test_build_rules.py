"""What compiling files in groups must not hide: a wrong include, a file that needs its neighbour, a warning."""

import importlib
import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from attempts import attempt

NEIGHBOUR = """\
#include "shapes.hpp"

#include <map>

namespace drawing {
namespace {

int sides() { return 4; }

}  // namespace

int first() { return Square{sides()}.side + static_cast<int>(std::map<int, int>{}.size()); }

}  // namespace drawing
"""


def compiled_in(repository, target, source, *options):
    """Compiles the source as one of that layer's files. The options come first."""
    build = repository / "build"
    entries = json.loads(subprocess.check_output(["ninja", "-C", build, "-t", "compdb"]))
    command = next(each["command"] for each in entries if f"/agentbox_{target}.dir/Unity/" in each["output"])
    words = shlex.split(command)
    flags = words[words.index("-D_GLIBCXX_ASSERTIONS") : words.index("-MD")]
    return attempt("c++", *options, *flags, "-xc++", "-", input=source, cwd=build)


@pytest.mark.parametrize(
    ("target", "below", "above"),
    [
        ("sys", "base/sys/format.hpp", "base/protocol/wire.hpp"),
        ("cell", "base/protocol/wire.hpp", "model/policy/reader.hpp"),
        ("policy", "base/protocol/wire.hpp", "levels/root/root_plan.hpp"),
        ("levels", "levels/root/root_plan.hpp", "features/audit/record.hpp"),
        ("scan", "model/policy/reader.hpp", "host/scheduler/scheduler.hpp"),
        ("host", "base/protocol/wire.hpp", "helpers/http_client/connection.hpp"),
        ("host", "base/protocol/wire.hpp", "tools/verify/prober.hpp"),
        ("cli", "agentbox/agentbox.hpp", "base/sys/format.hpp"),
    ],
)
def test_an_include_cannot_point_the_wrong_way(repository, target, below, above):
    def including(header):
        return compiled_in(repository, target, f'#include "{header}"', "-M")

    assert including(below).returncode == 0
    assert (repository / "src" / above).is_file()
    assert f"{above}: No such file" in including(above).stdout


SCHEMA = '#include "model/policy/keys.hpp"\n#include "model/schema/records.hpp"\n'


@pytest.mark.parametrize(
    ("header", "head", "says"),
    [
        ("policy.hpp", "struct Limits {", "give the new member a key"),
        ("policy.hpp", "    Limits limits;", "structured binding"),
        ("result.hpp", "    bool truncated = false;", "give the new member a row"),
        ("job.hpp", "struct Job {", "give the new member a row"),
    ],
)
def test_a_member_with_no_row_in_the_schema_does_not_compile(repository, tmp_path, header, head, says):
    path = shutil.copytree(repository / "include/agentbox", tmp_path / "agentbox") / header
    assert path.read_text().count(head) == 1
    path.write_text(path.read_text().replace(head, f"{head} std::optional<int> forgotten{{}};"))
    assert says in compiled_in(repository, "policy", SCHEMA, "-fsyntax-only", f"-I{tmp_path}").stdout


def test_a_key_with_no_narrowing_rule_does_not_compile(repository):
    def declaring(rule):
        key = (
            f'using namespace agentbox::policy; auto row = key("a", &agentbox::Limits::cpus, {rule} "Help.");'
        )
        return compiled_in(repository, "policy", SCHEMA + key, "-fsyntax-only")

    assert declaring("lower_wins,").returncode == 0
    assert "no matching function" in declaring("").stdout


def test_each_header_is_precompiled_at_the_level_of_its_users(repository):
    levels = {}
    for command in subprocess.check_output(
        ["ninja", "-C", repository / "build", "-t", "commands"], text=True
    ).splitlines():
        if header := re.search(r"(\w+)\.dir/cmake_pch\.hxx\b", command):
            levels.setdefault(header[1], set()).add(re.findall(r" -O(\w)", command)[-1])
    assert sorted(map(sorted, levels.values())) == [["0"], ["1"], ["2"]]


@pytest.fixture
def project(repository, tmp_path):
    """Gives a project of two files its second, and returns both."""
    (tmp_path / ".clang-tidy").symlink_to(repository / ".clang-tidy")
    (tmp_path / "shapes.hpp").write_text("#pragma once\nstruct Square { int side; };\n")
    files = [tmp_path / "first.cpp", tmp_path / "second.cpp"]
    entries = [
        {
            "directory": str(tmp_path),
            "file": str(each),
            "command": f"c++ -std=c++20 -o drawing.dir/{each.stem}.o -c {each}",
        }
        for each in files
    ]
    (tmp_path / "compile_commands.json").write_text(json.dumps(entries))

    def with_second(body, includes=""):
        files[0].write_text(NEIGHBOUR)
        files[1].write_text(f"{includes}\nnamespace drawing {{\n{body}\n}}  // namespace drawing\n")
        return files

    return with_second


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("int second() { return Square{1}.side; }", "second.cpp:3:23: error: use of undeclared identifier"),
        ("bool second() { return std::map<int, int>{}.empty(); }", "undeclared identifier 'std'"),
        ("int second() { return sides(); }", "undeclared identifier 'sides'"),
        ("int* second() { return 0; }", "modernize-use-nullptr"),
        ("namespace unused = drawing;", "misc-unused-alias-decls"),
        ("namespace {\nint sides(int n) { return n; }\n}  // namespace", "each have a private 'sides'"),
        ("static int sides(int n) { return n; }", "each have a private 'sides'"),
        ("int sides(int n) { return n; }", "each have a private 'sides'"),
    ],
)
def test_lint_refuses_a_file_that_builds_beside_its_neighbour(repository, project, tmp_path, body, says):
    files = project(body)
    together = "".join(f'#include "{each}"\n' for each in files)
    assert attempt("c++", "-fsyntax-only", "-xc++", "-", input=together).returncode == 0
    linted = attempt(sys.executable, repository / "scripts/lint_cpp.py", tmp_path, *files)
    assert linted.returncode == 1 and says in linted.stdout


def test_lint_refuses_a_private_function_that_would_take_a_neighbours_call(repository, project, tmp_path):
    (tmp_path / "count.hpp").write_text("#pragma once\ninline int sides(int more = 0) { return 3 + more; }\n")
    files = project("int second() { return sides(); }", includes='#include "count.hpp"')
    (tmp_path / "main.cpp").write_text(
        "namespace drawing { int second(); }\nint main() { return drawing::second(); }"
    )
    (tmp_path / "group.cpp").write_text("".join(f'#include "{each}"\n' for each in files))
    for parts, gives in ((files, 3), (["group.cpp"], 4)):
        assert attempt("c++", "main.cpp", *parts, cwd=tmp_path).returncode == 0
        assert attempt(tmp_path / "a.out").returncode == gives
    linted = attempt(sys.executable, repository / "scripts/lint_cpp.py", tmp_path, *files)
    assert linted.returncode == 1 and "second.cpp calls a header's" in linted.stdout


def test_lint_passes_sound_files_in_one_run(repository, project, tmp_path, monkeypatch):
    body = "bool second() { return std::map<int, Square>{}.empty(); }"
    files = project(body, includes='#include "shapes.hpp"\n#include <map>')
    monkeypatch.syspath_prepend(repository / "scripts")
    lint = importlib.import_module("lint_cpp")
    [target] = lint.targets_of(tmp_path, set(files))
    assert lint.passes_joined(target)


def test_a_warning_lets_the_build_finish_and_fails_the_check_until_it_is_mended(shell, repository, tmp_path):
    keeper = repository / "scripts/keep-warnings"
    (tmp_path / "build.ninja").write_text(
        f"rule compile\n  command = {shlex.quote(str(keeper))} c++ -Wall -o $out -c $in\nbuild a.o: compile a.cpp\n"
    )
    (tmp_path / "a.cpp").write_text("void f() { int unused; }")
    assert "unused" in shell("ninja")
    checked = attempt(keeper, "--check", tmp_path)
    assert checked.returncode == 1 and "-Wunused-variable" in checked.stdout

    (tmp_path / "a.cpp").write_text("void f() {}")
    shell("ninja")
    assert attempt(keeper, "--check", tmp_path).returncode == 0
