"""Each way to install, ending in a call."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

WARM_CALL = "import agentbox; result = agentbox.run('print(6*7)'); print(result.stdout, result.enforced.warm)"
LIBRARY_IN_LDD = r"(\S+?)\.so\S* => (\S+)"
BASIC_LIBRARIES = {"libc", "libm", "libgcc_s", "libstdc++"}
# These read what peers send, so they should be the system's, which gets patched. See docs/reference/hosts.md.
NOT_CARRIED = {
    "agentbox-alerts": {"libssl", "libcrypto"},
    "agentbox-remote": {"libssl", "libcrypto"},
    "agentbox-proxy": {"libssl", "libcrypto", "libz"},
    "agentbox-unpack": {"libarchive", "libcrypto"},
    "agentbox-git": {"libgit2", "libcrypto"},
    "redaction.so": {"libz"},
}


@pytest.fixture
def venv(shell, tmp_path):
    shell(sys.executable, "-m", "venv", "venv")
    return tmp_path / "venv/bin"


@pytest.fixture
def source(shell, repository, tmp_path):
    """The working tree, as a repository of its own, with a space in its path."""
    copy = tmp_path / "my source"
    for name in shell(
        "git", "-C", repository, "ls-files", "-z", "--cached", "--others", "--exclude-standard"
    ).split("\0"):
        if (repository / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(repository / name, copy / name)
    shell(
        "sh",
        "-ec",
        "cd my*; git init -q; git add -A; git -c user.name=a -c user.email=a@example.com commit -qm a",
    )
    return copy


def assert_it_runs_code(shell, venv):
    assert shell(venv / "python", "-c", WARM_CALL) == "42\n True\n"
    assert shell(venv / "agentbox", "run", "-c", "print(6*7)") == "42\n"


def on_a_terminal(shell, *command):
    return shell("script", "--quiet", "--return", "--command", shlex.join(map(str, command)), "/dev/null")


def is_program(path):
    return path.is_file() and path.read_bytes().startswith(b"\x7fELF")


def further_libraries(shell, programs, is_carried):
    further = {}
    for program in programs:
        found = dict(re.findall(LIBRARY_IN_LDD, shell("ldd", program)))
        # What these two link in turn is the distribution's choice.
        indirect = {
            name
            for library in found.keys() & {"libarchive", "libgit2"}
            for name, _ in re.findall(LIBRARY_IN_LDD, shell("ldd", found[library]))
        }
        for name, path in found.items():
            if name in indirect and name != "libcrypto":
                continue
            if name not in BASIC_LIBRARIES and not is_carried(name, path):
                further.setdefault(program.name, set()).add(name)
    return further


@pytest.mark.slowest
def test_a_wheel_carries_all_that_it_needs(shell, venv, source, tmp_path):
    shell(venv / "pip", "wheel", "--quiet", "--wheel-dir", "dist", source)
    shutil.rmtree(source)
    shell(venv / "pip", "install", "--quiet", "--no-index", *tmp_path.glob("dist/*.whl"), PATH="/nonexistent")
    assert_it_runs_code(shell, venv)

    assert shell(venv / "agentbox", "exec", "--audit-log", "log", "--", "echo") == "\n"

    [package] = venv.parent.glob("lib/*/site-packages/agentbox")
    programs = [path for path in package.rglob("*") if is_program(path)]
    assert further_libraries(shell, programs, lambda _, path: path.startswith(str(package))) == NOT_CARRIED
    assert str(package / "lib/agentbox/python/libseccomp.so.2") in shell("ldd", *programs)


def test_the_build_needs_no_library_that_a_wheel_would_lack(shell, repository):
    """A quick stand-in for building one."""
    helpers = [path for path in (repository / "build/lib/agentbox").rglob("*") if is_program(path)]
    programs = [repository / "build/lib/libagentbox.so", *helpers]
    carried = {"libseccomp", "libcap", "libnl-3", "libre2"}
    assert further_libraries(shell, programs, lambda name, _: name in carried) == NOT_CARRIED


def test_the_build_configures_as_pip_asks(shell, repository, tmp_path):
    """A quick stand-in for pip, whose build has rules of its own."""
    options = ["-DSKBUILD=2", "-DAGENTBOX_PYTHON=ON", f"-DPython_EXECUTABLE={sys.executable}"]
    shell("cmake", "-S", repository, "-B", "build", "-G", "Ninja", *options)
    assert (tmp_path / "build/progress/agentbox_spawner").is_file()


@pytest.mark.slowest
def test_pip_installs_from_a_git_url_and_shows_its_progress(shell, venv, source):
    shown = on_a_terminal(shell, venv / "pip", "install", f"git+{source.as_uri()}")
    counts = re.findall(r"Compiling agentbox: (\d+) of (\d+) parts", shown)
    assert len(counts) > 20 and counts[-1][0] == counts[-1][1]
    shutil.rmtree(source)
    assert_it_runs_code(shell, venv)


@pytest.mark.slowest
def test_a_clone_shows_its_progress_and_then_compiles_only_the_tests(shell, source):
    def objects():
        return {path: path.stat().st_mtime_ns for path in (source / "build").rglob("*.dir/**/*.o")}

    shown = on_a_terminal(shell, "env", "--unset=CI", source / "scripts/run", "-c", "print(6*7)")
    assert len(re.findall(r"\[\d+/\d+\]", shown)) > 50 and shown.endswith("42\n")
    product = objects()

    assert "All tests passed" in shell(source / "scripts/test", "tests/cpp/unit/rule_set_test.cpp", CI="true")
    with_tests = objects()
    compiled = [path for path, _ in with_tests.items() - product.items()]
    folders = {path.relative_to(source / "build").parts[0] for path in compiled}
    # The linter has a program in scripts/schema, and the harnesses' Python needs a module of its own.
    assert folders == {"tests", "examples", "scripts", "harnesses", "bindings"}
    assert [path for path in compiled if "bindings" in path.parts and "node" not in path.parts] == []

    shell(source / "scripts/test", "tests/cpp/unit/rule_set_test.cpp", CI="")
    assert shell(source / "scripts/run", "-c", "print(6*7)") == "42\n"
    assert objects() == with_tests


def test_a_missing_library_gets_its_install_line(repository, tmp_path):
    command = ["env", "PKG_CONFIG_LIBDIR=/nonexistent", "cmake", "-S", repository, "-B", tmp_path]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ran.returncode != 0
    assert "sudo apt-get install libseccomp-dev libcap-dev libnl-3-dev" in ran.stderr


def test_the_deb(shell, repository, tmp_path):
    shell("cpack", "--config", repository / "build/CPackConfig.cmake")
    [deb] = tmp_path.glob("agentbox_*.deb")
    assert "libseccomp2" in shell("dpkg-deb", "--field", deb, "Depends")
    shell("dpkg-deb", "--extract", deb, "root")
    usr = tmp_path / "root/usr"
    for name in (
        "man/man1/agentbox.1",
        "bash-completion/completions/agentbox",
        "zsh/vendor-completions/_agentbox",
        "../lib/agentbox/probes/egress.py",
    ):
        assert (usr / "share" / name).is_file()
    assert not list(usr.rglob("site-packages"))
    assert shell(usr / "bin/agentbox", "run", "--set", "scan.mode=block", "-c", "print(6*7)") == "42\n"

    flags = shell("pkg-config", "--cflags", "--libs", "agentbox", PKG_CONFIG_PATH=str(usr / "lib/pkgconfig"))
    shell("c++", "-std=c++20", repository / "examples/agent_loop.cpp", *flags.split(), "-o", "loop")
    assert shell("./loop", LD_LIBRARY_PATH=str(usr / "lib")).endswith("total: 42\n")


def test_the_library_has_a_soname_and_exports_only_its_public_names(shell, repository):
    library = repository / "build/lib/libagentbox.so"
    assert "[libagentbox.so.1]" in shell("readelf", "--dynamic", library)
    symbols = shell(
        "nm", "--dynamic", "--defined-only", "--demangle", "--format=just-symbols", library
    ).splitlines()
    assert {"agentbox::Sandbox::close()@@AGENTBOX_CXX_0.1.0", "agentbox_run@@AGENTBOX_C_1"} <= set(symbols)
    public = r"AGENTBOX_|agentbox_[a-z_]+@|((typeinfo( name)?|vtable) for )?agentbox::(audit::|agents::|dataset::)?([A-Z]\w*|[a-z_]+(\[abi:cxx11\])?\()"
    assert [name for name in symbols if not re.match(public, name)] == []
