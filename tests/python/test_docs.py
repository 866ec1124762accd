"""Every snippet of the README and the manual is run: here, or by the test that ELSEWHERE names."""

import gzip
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from other_languages import LIBRARY_VARIABLES, PACKAGE, build_c, output_of, printed_by_node
from support import COMMAND, PATIENCE, REPOSITORY, command, eventually, make_key, swallowing
from test_incidents import SECRET, receiver

import agentbox

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")])
GUIDES = [page for page in PAGES if page.parent.name == "guides"]


def examples_of(page):
    """Each snippet's language and text, and what it prints if a `text` block comes straight after it."""
    pattern = r"```(\w+)\n(.*?)```(?:\n\n```text\n(.*?)```)?"
    return [match.groups() for match in re.finditer(pattern, page.read_text(), re.DOTALL)]


EXAMPLES = [(page.name, *example) for page in PAGES if page not in GUIDES for example in examples_of(page)]
SNIPPETS = [(page, language, text) for page, language, text, _ in EXAMPLES]
ELSEWHERE = {
    ("integrations.md", ""): "integrations/",
    ("node-integrations.md", ""): "bindings/node/test/integrations",
    ("node.md", "npm pack"): "tests/packages/test_npm.py",
    ("README.md", "scripts/run"): "test_project.py",
    ("CONTRIBUTING.md", "scripts/test"): "CI, since these are the commands that run the tests",
    ("performance.md", "scripts/benchmark"): "test_benchmark.py, at a small size",
    ("serve.md", "export"): "test_the_server_starts",
    ("bulk.md", '{"id"'): "the commands of its page, as their jobs",
    ("violations.md", '{"version"'): "test_an_incident_has_the_keys_shown",
    ("hosts.md", "agentbox doctor --apparmor-profile"): "disposable/test_trixie.py",
    ("hosts.md", "echo 'abi"): "disposable/test_trixie.py",
    ("hosts.md", "docker run"): "disposable/test_trixie.py, but for its last option",
}


def snippet(page, language):
    [text] = [text for *place, text in SNIPPETS if place == [page, language]]
    return text


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{COMMAND.parent}:{os.environ['PATH']}")


@pytest.fixture
def folder(empty_folder, tmp_path):
    """The files that the README and the reference speak of."""
    for name, text in {
        "data/sales/a.csv": "1\n",
        "analysis.py": "open('copy', 'w').write(open('/data/sales/a.csv').read())",
        "repo/Makefile": "fix:\n\techo fixed >notes\n",
        "jobs.jsonl": snippet("bulk.md", "json"),
        "policy.toml": "warm = false\n",
        "ceiling.toml": "",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def run_python(_page, text):
    return subprocess.check_output([sys.executable, "-c", text], text=True)


def run_toml(_page, text):
    """A first line such as `# policy.toml` names the file, for the snippets that follow."""
    named = re.match(r"# (\w+\.toml)\n", text)
    file = Path(named[1] if named else "snippet.toml")
    file.write_text(text.replace("~/src/mylib/src", os.path.abspath("data")))
    if text.startswith("name ="):
        assert agentbox.Manifest.load(file).name
    else:
        assert agentbox.Policy.load(file) != agentbox.Policy()


def run_cpp(_page, text):
    include, _, body = text.partition("\n")
    [wanted] = re.findall(r"// (.* == .*)", body)
    flags = [f"-I{sys.prefix}/include", f"-L{sys.prefix}/lib", f"-Wl,-rpath,{sys.prefix}/lib", "-lagentbox"]
    source = f"{include}\nint main() {{ {body}\n return !({wanted}); }}"
    subprocess.run(["c++", "-std=c++20", "-xc++", "-", *flags], input=source, text=True, check=True)
    subprocess.run("./a.out", check=True)


def run_c(_page, text):
    Path("main.c").write_text(text)
    return output_of(build_c("main.c", "./main"), variables=LIBRARY_VARIABLES)


def run_js(_page, text):
    Path("node_modules").mkdir()
    Path("node_modules/libagentbox").symlink_to(PACKAGE)
    return printed_by_node(text)


def run_sh(page, text):
    variables = {}
    if page == "audit.md":
        make_key(Path("reviewer.pem"))
        log = agentbox.AuditLog("audit.jsonl", key=make_key(Path("key.pem")))
        with agentbox.Sandbox(audit_log=log) as box:
            variables["INCIDENT"] = box.run(swallowing("open('/usr/a', 'w')")).call_id + "-1"
    elif page == "platforms.md":
        shutil.copyfile(REPOSITORY / "tests/formats/agents-1.db", "agents.db")
    elif page == "images.md":  # The tests have no registry.
        Path("image.tar").write_bytes(
            gzip.decompress((REPOSITORY / "tests/formats/image.tar.gz").read_bytes())
        )
        text = text.replace("image pull", "image import image.tar")
        variables["AGENTBOX_CACHE"] = os.path.abspath("cache")
    return subprocess.check_output(
        ["bash", "-ec", text], env=os.environ | variables, stdin=subprocess.DEVNULL, text=True
    )


def run_example(page, language, text, shown):
    runners = {"python": run_python, "toml": run_toml, "cpp": run_cpp, "c": run_c, "js": run_js, "sh": run_sh}
    printed = runners[language](page, text)
    if shown is not None:
        assert printed == shown


@pytest.mark.cgroups
@pytest.mark.parametrize(
    ("page", "language", "text", "shown"),
    [
        pytest.param(page, language, text, shown, id=f"{page} {language}")
        for page, language, text, shown in EXAMPLES
        if not any(page == there and text.startswith(start) for there, start in ELSEWHERE)
    ],
)
def test_a_snippet_runs(page, language, text, shown, folder):
    run_example(page, language, text, shown)


def on_the_test_servers(text, world):
    """The tests have no internet, so their own servers and authority stand in for it."""
    text = text.replace("example.com", "api.test").replace("example.org", "other.test")
    return text.replace("network={", f"network={{'upstream_ca': {str(world.ca)!r}, ")


@pytest.mark.cgroups
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_a_guide_can_be_followed_from_an_empty_folder(page, empty_folder, request, monkeypatch):
    if page.name == "tasks.md":
        monkeypatch.setenv("AGENTBOX_CACHE", os.path.abspath("cache"))
    examples = examples_of(page)
    assert all(shown for language, _, shown in examples if language == "python")
    if page.name == "network-access.md":
        world = request.getfixturevalue("world")
        (world.www / "index.html").write_text("hello")
        examples = [[on_the_test_servers(part, world) for part in example] for example in examples]
    for example in examples:
        run_example(page.name, *example)


def test_the_server_starts(folder):
    source = snippet("serve.md", "sh").replace("agentbox serve", "exec agentbox serve")
    with subprocess.Popen(["bash", "-ec", source], stderr=subprocess.PIPE, text=True) as server:
        try:
            [url] = re.findall(r"http://\S+", server.stderr.readline())
            with urllib.request.urlopen(f"{url}/health", timeout=PATIENCE) as reply:
                assert reply.status == 200
        finally:
            server.send_signal(signal.SIGTERM)


def test_an_incident_has_the_keys_shown():
    with receiver() as hook:
        with agentbox.Sandbox(webhook=agentbox.Webhook(hook.url, SECRET)) as box:
            box.run(swallowing("open('/etc/motd', 'w')"))
        [(_, _, body)] = eventually(lambda: hook.requests)
    sent, shown = json.loads(body), json.loads(snippet("violations.md", "json"))
    assert (sent.keys(), sent["violation"].keys()) == (shown.keys(), shown["violation"].keys())


def test_the_synopsis_has_every_command():
    synopsis = (REPOSITORY / "docs/reference/cli.md").read_text().split("## Subcommands")[1].split("```")[1]
    commands = re.findall(r"^  ([a-z][a-z-]*) ", command("--help").stdout, re.MULTILINE)
    assert commands and set(commands) <= set(re.findall(r"[\w-]+", synopsis))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
