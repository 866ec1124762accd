"""The caches that make compilers start warm, and a policy's libraries."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import agentbox

GO = 'package main\nimport ("fmt"; "net/http")\nfunc main() { fmt.Println(http.StatusText(404)) }'
CPP = "#include <bits/stdc++.h>\n#include <bits/stdc++.h>\nint main() { std::cout << std::gcd(4, 6); }"
JAVA = "public class Main { public static void main(String[] a) { System.out.println(1); } }"
TOOLCHAINS = "/run/.agentbox/toolchains"


def test_go_compiles_only_the_program_in_a_call_a_command_and_a_session(box):
    assert box.run(GO, language="go").stdout == "Not Found\n"
    files = {
        "go.mod": "module m\ngo 1.21",
        "main.go": GO,
        "a_test.go": 'package main\nimport "testing"\nfunc TestA(*testing.T) {}',
    }
    assert box.exec(["go", "build", "-v", "-o", "/dev/null"], files=files).stderr == "m\n"
    with box.session() as session:
        assert session.shell("go test ./...", files=files).check().stdout.startswith("ok")
        assert "(cached)" in session.shell("go test ./...").stdout
        assert "(cached)" not in session.shell("go clean -testcache; go test ./...").stdout
        assert session.shell("GOCACHEPROG= go build -n 2>&1 | grep -c 'compile .* -p fmt'").stdout == "1\n"


@pytest.mark.parametrize("options", ["", "-O2"])
def test_a_command_of_gpp_uses_the_precompiled_header(box, options):
    result = box.exec(["bash", "-c", f"g++ -H {options} a.cpp && ./a.out"], files={"a.cpp": CPP})
    assert result.stdout == "2" and f"! {TOOLCHAINS}" in result.stderr


def test_source_in_cpp_uses_it_and_other_options_do_without(box):
    verbose = "c++ -std=gnu++20 -O2 -pthread -H -o {build}/main {source}".split()  # noqa: SIM905
    with agentbox.Sandbox(agentbox.Policy(languages={"cpp": {"compile": verbose}})) as other:
        assert f"! {TOOLCHAINS}" in other.run(CPP + "oops", language="cpp").stderr
    assert box.run(CPP, language="cpp").stdout == "2"
    assert box.exec(["bash", "-c", "g++ -std=c++17 -O1 a.cpp && ./a.out"], files={"a.cpp": CPP}).stdout == "2"


def test_javac_uses_its_archive_and_says_nothing_of_it(box):
    assert (
        box.run(JAVA, language="java").stdout,
        box.exec(["javac", "Main.java"], files={"Main.java": JAVA}).check().stderr,
    ) == ("1\n", "")
    loaded = box.exec(["javac", "-J-Xlog:class+load", "Main.java"], files={"Main.java": JAVA}).stdout
    assert "com.sun.tools.javac.Main source: shared objects file" in loaded
    home = '"$(dirname "$(dirname "$(readlink -f "$(which javac)")")")"'
    assert box.exec(["bash", "-c", f"{home}/bin/java -version && test -e {home}/lib/modules"]).ok


def test_the_first_use_builds_a_cache_off_the_clock_from_nothing_of_the_call(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTBOX_CACHE", str(tmp_path))
    toolchains = tmp_path / "compilers/toolchains"
    with agentbox.Sandbox(agentbox.Policy(environment={"CPATH": "/workspace"})) as box:
        assert box.run("print(1)").ok and not list(toolchains.iterdir())
        poison = {"bits/stdc++.h": "#error poisoned"}
        first = box.exec(["bash", "-c", "sleep 0.1 # g++"], files=poison | {"a": "bits/stdc++.h"}, timeout=1)
        assert first.ok and first.usage.wall_seconds < 1
        [header] = toolchains.glob("cpp-*/bits/stdc++.h")
        before = header.read_text()
        changed = box.exec(
            ["bash", "-c", f"cd {TOOLCHAINS}; echo >> cpp-*/bits/stdc++.h || mkdir new || mv cpp-* other"]
        )
        assert not changed.ok and header.read_text() == before
        assert box.exec(["bash", "-c", "g++ a.cpp && ./a.out"], files={"a.cpp": CPP}).stdout == "2"
        with pytest.raises(agentbox.PolicyError, match="would let the code change"):
            box.run("", write=[f"{toolchains}:/out"])
    shutil.rmtree(toolchains)


def test_without_a_cache_folder_compilers_start_cold(monkeypatch):
    monkeypatch.setenv("AGENTBOX_CACHE", "/proc/no-such-folder")
    with agentbox.Sandbox() as box:
        assert box.run(JAVA, language="java").stdout == "1\n"


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def make_library(language, folder):
    if language == "go":
        return write_files(
            folder,
            {
                "go.mod": "module example.test/seven\ngo 1.21",
                "a.go": "package seven\nfunc Get() int { return 7 }",
            },
        )
    if language == "rust":
        on_host = write_files(folder.parent / "host", {"a": ""})
        build = f'fn main() {{ assert!(!std::path::Path::new("{on_host}").exists()); }}'
        return write_files(
            folder,
            {
                "Cargo.toml": '[package]\nname = "the-seven"\nversion = "1.0.0"',
                "src/lib.rs": "pub fn get() -> i32 { 7 }",
                "build.rs": build,
            },
        )
    if language == "java":
        write_files(
            folder,
            {"Seven.java": "package seven; public class Seven { public static int get() { return 7; } }"},
        )
        subprocess.run("javac -d . Seven.java && jar cf seven.jar seven", shell=True, cwd=folder, check=True)
        return folder / "seven.jar"
    package = {"name": "seven", "version": "1.0.0", "scripts": {"postinstall": f"touch {folder.parent}/ran"}}
    return write_files(folder, {"package.json": json.dumps(package), "index.js": "exports.get = () => 7"})


USES = {
    "go": (
        "func Get() int { return 7 }",
        'import "example.test/seven"\nfunc TestIt(t *testing.T) { if Get() != seven.Get() { t.Fail() } }',
    ),
    "rust": ("fn get() -> i32 { the_seven::get() }", "#[test] fn it() { assert_eq!(get(), 7) }"),
    "java": (
        "class A { static int get() { return seven.Seven.get(); } }",
        "class T { public static void main(String[] a) { assert A.get() == 7; } }",
    ),
    "javascript": ("import { get } from 'seven'", "console.assert(get() === 7)"),
    "typescript": ("import { get } from 'seven'", "console.assert(get() === 7)"),
}


@pytest.mark.parametrize("language", USES)
def test_a_policys_library_is_built_once_and_only_its_cells_have_it(box, language, tmp_path):
    library = make_library(language, tmp_path / "library")
    policy = agentbox.Policy(languages={language: {"libraries": [str(library)]}})
    caches = Path(os.environ["AGENTBOX_CACHE"], "compilers")
    before, stamps = set(caches.glob(f"{language}-libraries-*")), set()
    try:
        for _ in range(2):
            with agentbox.Sandbox(policy) as own:
                assert own.grade(*USES[language], language=language).cases[0].reason == ""
            [built] = set(caches.glob(f"{language}-libraries-*")) - before
            stamps.add(next(built.iterdir()).stat().st_ino)
        assert len(stamps) == 1 and not (tmp_path / "ran").exists()
        if language == "go":  # There it is the tests that import it.
            with pytest.raises(agentbox.PolicyError):
                box.grade(*USES[language], language=language)
        else:
            assert not box.grade(*USES[language], language=language).passed
    finally:
        for folder in set(caches.glob(f"{language}-libraries-*")) - before:
            shutil.rmtree(folder)


def test_c_links_with_the_policys_libraries(box):
    source = "#include <zlib.h>\nint main() { return adler32(0, 0, 0) != 1; }"
    with agentbox.Sandbox(agentbox.Policy(languages={"c": {"libraries": ["z"]}})) as own:
        assert (own.run(source, language="c").ok, box.run(source, language="c").ok) == (True, False)


def test_a_library_that_cannot_be_had_is_an_error_and_no_wrong_answer(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTBOX_CACHE", str(tmp_path / "cache"))
    policy = agentbox.Policy(
        languages={"rust": {"libraries": [str(write_files(tmp_path / "empty", {"a": ""}))]}}
    )
    with (
        agentbox.Sandbox(policy) as box,
        pytest.raises(agentbox.HostError, match=r"languages\.rust\.libraries: .*fetched"),
    ):
        box.grade(*USES["rust"], language="rust")


@pytest.mark.parametrize(
    ("language", "library"),
    [("rust", "--git=x"), ("go", 'a"b'), ("java", "junit"), ("python", "numpy"), ("rust", "./here")],
)
def test_a_librarys_name_is_checked(language, library):
    with pytest.raises(agentbox.PolicyError, match="librar"):
        agentbox.Policy(languages={language: {"libraries": [library]}})
