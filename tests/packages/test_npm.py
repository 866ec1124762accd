"""The Node package as npm packs it, outside the checkout."""

import json
import os
import shutil
import subprocess

import pytest

PROGRAM = """
import { readFileSync } from "node:fs";
import { Sandbox } from "libagentbox";

const box = new Sandbox({ network: { allow: "a.test" }, data_loss: { redact: true }, scan: { mode: "block" } });
const result = await box.run("print(6 * 7)", { overlay: "project" });
const session = await box.session();
const grade = await box.grade("x = 1", "assert x");
console.log(result.stdout.trim(), result.enforced.warm, (await session.run("1 + 1")).value, grade.passed);
console.log(readFileSync("/proc/self/maps", "utf8").match(/\\/.*lib(agentbox|re2)\\.so.*/g).join("\\n"));
"""


def test_the_packed_package_runs_with_no_compiler_and_no_checkout(shell, repository, tmp_path):
    if int(shell("node", "--print", "parseInt(process.versions.node)")) < 20:
        pytest.skip("needs Node 20 or later")
    [packed] = json.loads(shell("npm", "pack", "--json", repository / "bindings/node"))
    names = {each["path"] for each in packed["files"]}
    assert {"LICENSE", "README.md", "dist/index.d.ts", "native/agentbox/python/libseccomp.so.2"} <= names
    assert {name.split("/")[0] for name in names} == {
        "LICENSE",
        "README.md",
        "package.json",
        "dist",
        "native",
    }

    (tmp_path / "package.json").write_text("{}")
    shell("npm", "install", "--offline", "--ignore-scripts", "--no-audit", packed["filename"])
    assert sorted(each.name for each in (tmp_path / "node_modules").glob("[!.]*")) == ["libagentbox"]
    (tmp_path / "main.mjs").write_text(PROGRAM)
    (tmp_path / "project").mkdir()
    (programs := tmp_path / "bin").mkdir()
    (programs / "python3").symlink_to("/usr/bin/python3")
    node = shutil.which("node")

    def run(*arguments):
        # In a mount namespace of its own, where the checkout is an empty folder.
        hiding = ["unshare", "--mount", *(["--map-current-user", "--keep-caps"] if os.geteuid() else [])]
        script = 'mount -t tmpfs none "$0" && PATH=$1 exec "${@:2}"'
        command = [*hiding, "bash", "-c", script, repository, programs, node, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()

    printed, *libraries = run("main.mjs")
    assert printed == "42 true 2 true"
    assert libraries and all(path.startswith(f"{tmp_path}/node_modules/") for path in libraries)
    assert run("--print", "typeof require('libagentbox').Sandbox") == ["function"]
