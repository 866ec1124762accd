"""isolation = "wasm"."""

import os
import signal

import pytest
import wasmtime
from support import at_level, attempt, command, printed

import agentbox
from agentbox import HostError, PolicyError

# Its text has a CRLF, which must not be taken for a line's end.
HELLO = r"""(module
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (memory (export "memory") 1)
  (data (i32.const 0) "\08\00\00\00\04\00\00\00hi\r\n")
  (func (export "_start")
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 16)))
    (call $exit (i32.const 3))))"""


def component(result):
    return f"""(component
      (core module $m (func (export "run") (result i32) i32.const {result}))
      (core instance $i (instantiate $m))
      (func $run (result (result)) (canon lift (core func $i "run")))
      (instance $cli (export "run" (func $run)))
      (export "wasi:cli/run@0.2.3" (instance $cli)))"""


@pytest.fixture(scope="module")
def wasm():
    with agentbox.Sandbox(at_level("wasm", limits={"memory": "256MiB"})) as box:
        yield box


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTBOX_CACHE", str(tmp_path / "cache"))
    return lambda: sorted(tmp_path.glob("cache/*/modules/*"))


def test_a_module_as_text_or_binary(wasm, tmp_path):
    binary = bytes(wasmtime.wat2wasm(HELLO))
    for source in (HELLO, binary):
        result = wasm.run(source, language="wasm")
        assert (result.stdout, result.exit_code, result.files) == ("hi\r\n", 3, {})
    (tmp_path / "a.wasm").write_bytes(binary)
    assert command("run", "--isolation", "wasm", tmp_path / "a.wasm").returncode == 3
    assert 'needs isolation = "wasm"' in command("run", tmp_path / "a.wasm").stderr


def test_a_component(wasm):
    assert [wasm.run(component(result), language="wasm").exit_code for result in (0, 1)] == [0, 1]


def test_verdicts(wasm):
    def run(body, **options):
        return wasm.run(f'(module (func (export "_start") {body}))', language="wasm", **options)

    trapped = run("unreachable")
    assert trapped.signal == signal.SIGABRT and "unreachable" in trapped.stderr
    assert run("(loop br 0)", timeout="200ms").outcome == "timeout"
    assert "call stack exhausted" in run("call 0").stderr
    for source in ("(modul", b"\0asm\1\0\0\0junk"):
        assert wasm.run(source, language="wasm").outcome == "compile_error"
    assert "does not export _start" in wasm.run("(module)", language="wasm").stderr
    assert "unknown import" in wasm.run('(module (import "a" "b" (func)))', language="wasm").stderr


def test_c_with_files_and_a_cap_on_memory(wasm, tmp_path):
    (tmp_path / "n").write_text("20")
    source = r"""
        #include <stdio.h>
        #include <stdlib.h>
        int read_from(FILE* file) { int n = 0; fscanf(file, "%d", &n); return n; }
        int main() {
            int sum = read_from(stdin) + read_from(fopen("in", "r")) + read_from(fopen("/data/n", "r"));
            void* volatile small = malloc(100 << 20), * volatile large = malloc(600 << 20);
            fprintf(fopen("/workspace/out", "w"), "%d %d %d", sum, !!small, !!large);
        }"""
    result = wasm.run(source, language="c", input="1", files={"in": "21"}, read=f"{tmp_path}:/data")
    assert result.check().files == {"out": b"42 1 0"}
    assert wasm.run("int main() { oops }", language="c").outcome == "compile_error"


def test_python_has_its_library_and_nothing_of_an_earlier_call(wasm):
    source = """
        import decimal, json, random, re, statistics, sys, xml.etree.ElementTree
        print(sys.platform, "é".encode("cp1252"), decimal.Decimal(1) / 8, hasattr(json, "left"), random.random())
        json.left = 1
    """
    one, other = (printed(wasm, source).split() for _ in range(2))
    assert one[:4] == other[:4] == ["wasi", "b'\\xe9'", "0.125", "False"]
    assert one[4] != other[4]


def test_a_module_sees_only_its_folders(wasm, box):
    for path in ("/usr/lib/os-release", "../usr/lib/os-release", "link", "/proc/self/maps"):
        source = attempt(f"os.symlink('../usr/lib/os-release', 'link'); open({path!r})")
        assert (printed(box, source), printed(wasm, source) == "done") == ("done", False)
    assert "cwd: /var/tmp is not among" in wasm.run(HELLO, language="wasm", cwd="/var/tmp").stderr


def test_a_compiled_module_is_kept_for_its_tenant_and_checked(own_cache):
    def run(**options):
        with agentbox.Sandbox(at_level("wasm")) as box:
            return box.run(HELLO, language="wasm", **options)

    assert run(compile_timeout=1e-6).outcome == "timeout"
    assert run().exit_code == run(compile_timeout=1e-6).exit_code == 3
    assert run(compile_timeout=1e-6, tenant="other").outcome == "timeout"
    [kept] = own_cache()
    whole = kept.read_bytes()
    kept.write_bytes(whole[:-9] + bytes(byte ^ 1 for byte in whole[-9:]))
    assert (run().exit_code, kept.read_bytes()) == (3, whole)


@pytest.mark.parametrize(("count", "size", "left"), [(1000, 0, 999), (6, 100 << 20, 5)])
def test_the_oldest_modules_make_room(own_cache, count, size, left):
    with agentbox.Sandbox(at_level("wasm")) as box:
        box.run(HELLO, language="wasm")
        [first] = own_cache()
        older = [first.with_name(f"old-{number}") for number in range(count)]
        for age, path in enumerate(older):
            path.touch()
            os.truncate(path, size)  # Sparse, so it takes no disk.
            os.utime(path, (count - age, count - age))
        first.unlink()
        assert box.run(HELLO, language="wasm").exit_code == 3
    assert own_cache() == sorted([first, *older[:left]])


def test_sibling_sources_are_compiled_too(wasm):
    source = "int answer(void);\nint main() { return answer(); }"
    assert wasm.run(source, language="c", files={"a.c": "int answer(void) { return 42; }"}).exit_code == 42


def test_c_is_compiled_again_when_a_header_changes(wasm):
    source = '#include "a.h"\nint main() { return N; }'
    assert [wasm.run(source, language="c", files={"a.h": f"#define N {n}"}).exit_code for n in (4, 5)] == [
        4,
        5,
    ]


def test_what_is_not_ready_says_how_to_make_it_so(own_cache, box):
    with agentbox.Sandbox(at_level("wasm")) as unprepared, pytest.raises(HostError, match="prepare wasm"):
        unprepared.run("1")
    with pytest.raises(PolicyError, match='needs isolation = "wasm"'):
        box.run(HELLO, language="wasm")


def test_python_needs_no_spare_process_and_prefers_the_programs_modules():
    with agentbox.Sandbox(at_level("wasm", limits={"processes": 1})) as box:
        assert printed(box, "import calendar; print(calendar.X)", files={"calendar.py": "X = 1"}) == "1"
