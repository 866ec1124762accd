"""A whole task in a small project of each language, with the host's toolchains."""

import pytest
from coding_agent import Project, do_task, git

import agentbox

PROJECTS = {
    "python": (
        Project(
            "python3 -m venv --without-pip .venv && . .venv/bin/activate",
            "python -m unittest",
            "sums.py",
            "a + b",
            "a - b - 0",  # Python would take a file of the same size and second for the one that it compiled.
            ".venv",
        ),
        {
            "sums.py": "def add(a, b): return a + b\n",
            "test_sums.py": "import sums, unittest\nclass T(unittest.TestCase):\n"
            "    def test(self): assert sums.add(1, 2) == 3\n",
            ".gitignore": ".venv\n__pycache__\n",
        },
    ),
    "node": (
        Project("npm install --offline --no-audit", "npm test", "sums.js", "a + b", "a - b", "node_modules"),
        {
            "package.json": '{"scripts": {"test": "node test.js"}, "dependencies": {"three": "file:three"}}',
            "three/package.json": '{"name": "three", "version": "1.0.0"}',
            "three/index.js": "module.exports = 3\n",
            "sums.js": "module.exports = (a, b) => a + b\n",
            "test.js": "require('assert').equal(require('./sums')(1, 2), require('three'))\n",
            ".gitignore": "node_modules/\npackage-lock.json\n",
        },
    ),
    "go": (
        Project("go mod download", "go build -o bin/sums && bin/sums", "main.go", "a + b", "a - b", "bin"),
        {
            "go.mod": "module sums\n\ngo 1.19\n",
            "main.go": "package main\nfunc add(a, b int) int { return a + b }\n"
            'func main() { if add(1, 2) != 3 { panic("wrong") } }\n',
            ".gitignore": "/bin\n",
        },
    ),
    "rust": (
        Project("cargo fetch --offline", "cargo test --lib", "src/lib.rs", "a + b", "a - b", "target"),
        {
            "Cargo.toml": '[package]\nname = "sums"\nversion = "1.0.0"\nedition = "2021"\n',
            "src/lib.rs": "pub fn add(a: i32, b: i32) -> i32 { a + b }\n#[test] fn t() { assert_eq!(add(1, 2), 3) }\n",
            ".gitignore": "/target\nCargo.lock\n",
        },
    ),
    "c": (
        Project("mkdir build", "make", "sums.c", "a + b", "a - b", "build"),
        {
            "Makefile": "test: build/sums\n\tbuild/sums\nbuild/sums: sums.c\n\tcc -o $@ $<\n",
            "sums.c": "int add(int a, int b) { return a + b; }\nint main(void) { return add(1, 2) != 3; }\n",
            ".gitignore": "build/\n",
        },
    ),
}


@pytest.mark.root
@pytest.mark.parametrize("language", PROJECTS)
def test_a_scripted_agent_does_a_whole_task(language, tmp_path):
    project, files = PROJECTS[language]
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        git(tmp_path, *arguments)
    with agentbox.Sandbox(agentbox.Policy(preset="task"), spare_cells=0) as box:
        do_task(box, tmp_path, project)
