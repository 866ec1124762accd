"""Runs clang-tidy on C++ files, and checks that each compiles alone. scripts/lint calls it.

usage: lint_cpp.py BUILD FILE...    BUILD has a compile_commands.json with a command for each file.

Most of the time for one file goes to its headers, so files are first joined and read in batches.
Each file and header is made a Clang submodule: Clang then reads a header once, but shows a file only what it
includes. If that run finds anything, the files are read one by one, which gives the verdict and true places.
"""

import collections
import copy
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from private_names import name_clashes, private_names

TIDY = shutil.which("clang-tidy-22") or "clang-tidy-19"
# GCC reports deprecations. Clang would also report one inside libstdc++ 12.
QUIETER = ["-Wno-unknown-warning-option", "-Wno-deprecated-declarations"]
# The headers of each rely on one another, so they are one submodule: a file that includes one sees the rest.
# The build for aarch64 in scripts/test --all compiles each file alone, and has no such gap.
LIBRARIES = ("boost", "catch2", "CLI", "dtl", "fmt", "nlohmann", "openssl", "pybind11", "re2")
SUBMODULES = ["-fmodule-name=joined", "-Xclang", "-fmodules-local-submodule-visibility"]
# C's headers are read again for each file, so Clang finds their constants in several submodules.
SUBMODULES += ["-Wno-modules-ambiguous-internal-linkage"]
MOST_FILES = 30  # In a batch of several targets. A fault in one file has them all read one by one.


@dataclass
class Batch:
    """Files that one set of flags compiles: a target's, or those of several."""

    flags: list[str]
    sources: dict[Path, str]
    headers: set[Path]

    def text(self) -> str:
        return "".join(self.sources.values())

    def own_headers(self) -> set[Path]:
        foreign = re.compile("/usr/include/|/third_party/dtl/")
        return {path for path in self.headers if path.suffix == ".hpp" and not foreign.search(str(path))}


def run(*command: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)


def targets_of(build: Path, files: set[Path]) -> list[Batch]:
    sources: dict[tuple[str, ...], dict[Path, str]] = collections.defaultdict(dict)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if (path := Path(entry["file"]).resolve()) in files:
            *command, _, output, _, _ = shlex.split(entry["command"])  # It ends "-o OUTPUT -c FILE".
            target = (output.partition(".dir/")[0], *command, f"-iquote{path.parent}")
            sources[target][path] = path.read_text()
    targets = []
    for (_, compiler, *flags), texts in sources.items():
        rule = run(compiler, *flags, "-M", "-xc++", "-", stdin="".join(texts.values())).stdout
        headers = {Path(name).resolve() for name in shlex.split(rule.replace("\\\n", " "))[1:]}
        targets.append(Batch(flags, texts, headers))
    return targets


def can_share_a_run(one: Batch, other: Batch) -> bool:
    """Whether two batches can be linted together without one hiding a fault of the other."""

    def kind(batch: Batch) -> object:
        settings = next(each for each in min(batch.sources).parents if (each / ".clang-tidy").exists())
        return settings, {path for path in batch.headers if set(path.parts) & set(LIBRARIES)}

    def names(batch: Batch) -> set[str]:
        return private_names(batch.text()) | set(re.findall(r"^int (main)\(", batch.text(), re.MULTILINE))

    return kind(one) == kind(other) and not names(one) & names(other)


def batches_of(targets: list[Batch]) -> list[Batch]:
    batches: list[Batch] = []
    for target in targets:
        for batch in batches:
            if len(batch.sources) + len(target.sources) <= MOST_FILES and can_share_a_run(batch, target):
                batch.flags += target.flags
                batch.sources |= target.sources
                batch.headers |= target.headers
                break
        else:
            batches.append(copy.deepcopy(target))
    return sorted(batches, key=lambda each: -len(each.sources))


def joined_source(batch: Batch) -> str:
    # An unnamed namespace works only in the submodule that first opens it, so each is opened before them.
    names = set(re.findall(r"^namespace ([\w:]+) \{", batch.text(), re.MULTILINE))
    parts = ["namespace {}", *(f"namespace {name} {{ namespace {{}} }}" for name in sorted(names))]
    for number, source in enumerate(batch.sources.values()):
        parts += [f"#pragma clang module begin joined.file{number}", source, "#pragma clang module end"]
        parts.append("#undef NONE")  # After it, clang-tidy does not take the next includes for duplicates.
    return "\n".join(parts)


def gather_libraries(text: str, headers: set[Path], folder: Path) -> Iterator[Path]:
    """Gives each library one header with all that `text` includes of it, and redirects those includes."""
    for library in LIBRARIES:
        named = dict.fromkeys(re.findall(rf"^#include <({library}/.*)>", text, re.MULTILINE))
        # An #if may skip an include.
        names = [name for name in named if any(path.match(name) for path in headers)]
        whole, includes = folder / f"{library}.hpp", "".join(f"#include <{name}>\n" for name in names)
        reading = f"READING_{library}"
        whole.write_text(f"#pragma once\n#define {reading}\n{includes}#undef {reading}\n")
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(
                f'#ifdef {reading}\n#include_next <{name}>\n#else\n#include "{whole}"\n#endif\n'
            )
        yield whole


def module_map(batch: Batch, folder: Path) -> str:
    """Returns Clang's module map. Headers not in it, such as the C library's, are reread for each file."""
    standard = sorted(path for path in batch.headers if not path.suffix)
    ours = sorted(batch.own_headers())
    text = batch.text() + "".join(path.read_text() for path in ours)
    lines = [f"module file{number} {{ export * }}" for number in range(len(batch.sources))]
    for number, path in enumerate([*standard, *ours, *gather_libraries(text, batch.headers, folder)]):
        lines.append(f'module header{number} {{ header "{path}" export * }}')
    return "\n".join(["module joined {", *lines, "}"])


def passes_joined(batch: Batch) -> bool:
    if len(batch.sources) == 1:
        return False
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "joined.cpp")).write_text(joined_source(batch))
        (modules := Path(folder, "joined.modulemap")).write_text(module_map(batch, Path(folder)))
        # A VFS overlay puts the joined source beside the files, so that their .clang-tidy applies.
        shown = min(batch.sources).with_name(source.name)
        entry = {"type": "file", "name": str(shown), "external-contents": str(source)}
        overlay = {"version": 0, "use-external-names": False, "roots": [entry]}
        Path(folder, "overlay").write_text(json.dumps(overlay))
        flags = ["-isystem", folder, *batch.flags, *QUIETER, *SUBMODULES, f"-fmodule-map-file={modules}"]
        return run(TIDY, f"--vfsoverlay={folder}/overlay", shown, "--", *flags).returncode == 0


def faults_alone(build: str, path: Path) -> str:
    ran = run(TIDY, "--quiet", "-p", build, *(f"--extra-arg={each}" for each in QUIETER), path)
    return f"{ran.stdout}{ran.stderr}{path} does not pass clang-tidy" if ran.returncode else ""


def main(build: str, *names: str) -> int:
    files = {Path(name).resolve() for name in names if name.endswith(".cpp")}
    targets = targets_of(Path(build), files)
    faults = [fault for target in targets for fault in name_clashes(target.sources, target.own_headers())]
    batches = batches_of(targets)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for batch, passes in zip(batches, pool.map(passes_joined, batches), strict=True):
            if passes:
                files -= batch.sources.keys()
            elif len(batch.sources) > 1:
                print(f"lint: reading {len(batch.sources)} files one by one, from {min(batch.sources)}")
        faults += filter(None, pool.map(lambda path: faults_alone(build, path), sorted(files)))
    for fault in faults:
        print(fault)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
