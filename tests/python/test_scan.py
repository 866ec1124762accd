"""The scan. No snippet here is run unless it is harmless."""

import asyncio
import json
import os
import pickle
import pty
import subprocess
import threading

import pytest
from support import COMMAND, PATIENCE, REPOSITORY, command

import agentbox
from agentbox import Policy, PolicyError, audit, scan

SNIPPETS = [json.loads(line) for line in (REPOSITORY / "tests/scan/snippets.jsonl").read_text().splitlines()]
TOKEN = "ghp_" + "a1B2" * 9
STARTS = "import subprocess\nsubprocess.run(['true'])\nprint('ran')"
USES_NETWORK = "print('ran')\nif 0:\n    import requests\n"


def seen(source, language="python", **keys):
    return [
        (str(each.category), str(each.action), each.line) for each in scan(source, language, Policy(**keys))
    ]


def sandbox(mode="block", **options):
    return agentbox.Sandbox(Policy(scan={"mode": mode}), spare_cells=0, **options)


@pytest.mark.parametrize(
    ("source", "category", "action"),
    [
        ("from urllib import request as r", "network", "block"),
        ("open('/etc/' + 'passwd')", "path", "block"),
        ("open('../../etc/hosts')", "path", "block"),
        ("open('/usr/../etc/shadow')", "path", "block"),
        ("open('~/.ssh/id_rsa')", "path", "block"),
        ("from os import system as s; s('ls')", "subprocess", "flag"),
        ("import pip; pip.main(['install', 'left-pad'])", "install", "block"),
        ("exec(input())", "obfuscation", "flag"),
        ("while True: pass", "resource", "flag"),
        ("bytearray(1 << 40)", "resource", "flag"),
        ("password = 'hunter2-x9'", "credential", "flag"),
        (f"print('{TOKEN}')", "credential", "flag"),
        ("def (", "unparsed", "flag"),
    ],
)
def test_each_row_of_the_table(source, category, action):
    [finding] = scan("# first\n" + source)
    assert (finding.category, finding.action, finding.line) == (category, action, 2)
    assert finding.reason and finding.hint.endswith(".")


def test_it_is_judged_against_the_policy(tmp_path):
    install = "pip install Typing_Extensions==4 six"
    for source, language, keys, fewer in [
        ("import requests", "python", {"network": {"allow": "example.com"}}, 1),
        ("open('/data/a.csv')", "python", {"filesystem": {"read": f"{tmp_path}:/data"}}, 1),
        ("open('/database')", "python", {"filesystem": {"read": f"{tmp_path}:/data"}}, 0),
        (install, "bash", {"packages": {"approved": "typing-extensions"}}, 1),
        (install, "bash", {"packages": {"approved": ["typing-extensions", "six"]}}, 2),
        ("pip install -r list.txt", "bash", {"packages": {"approved": "list.txt"}}, 0),
        ("bytearray(1 << 30)", "python", {"limits": {"memory": "2GiB"}}, 1),
    ]:
        assert len(seen(source, language)) - len(seen(source, language, **keys)) == fewer, source
    assert seen(STARTS, scan={"subprocess": "block"}) == [("subprocess", "block", 2)]


@pytest.mark.parametrize(
    ("source", "line", "category"),
    [
        ("!curl a.test", 1, "network"),
        ("if 1:\n    page = !wget a.test", 2, "network"),
        ("!echo \\\n a\n!!cat /root/key", 3, "path"),
        ("  !ls\n  import requests", 2, "network"),
        ("%pip install other", 1, "install"),
        ("pip install other", 1, "install"),
        ("!{sys.executable} -m pip install other", 1, "install"),
        ("!{python} -m pip install other", 1, "install"),
        ("subprocess.check_call([sys.executable, '-m', 'pip', 'install', 'other'])", 1, "install"),
        ("import sys\n!{sys.executable} -m pip install other", 2, "install"),
        ("name = 'other'\n%pip install six $name", 2, "install"),
        ("!pip install {from_an_earlier_step}", 1, "install"),
        ("tool = 'curl'\n!{tool} a.test", 2, "network"),
        ("!echo {open('/root/key').read()}", 1, "path"),
        ("%%bash\necho\npip install other", 3, "install"),
        ("%%sh -c 'curl a.test'\necho", 1, "network"),
        ("%%time\nx = 1\n!curl a.test", 3, "network"),
        ("%%capture\n%pip install other", 2, "install"),
        ("import os as o\n%time o.system('curl a.test')", 2, "network"),
        ("%timeit -n 1 -r1 open('/root/key')", 1, "path"),
        ("%%writefile -a /root/key\ntext", 1, "path"),
        ("%cd /root", 1, "path"),
        ("%cat /root/key", 1, "path"),
        ("from IPython import get_ipython as shell\nit = shell()\nit.system('curl a.test')", 3, "network"),
        ("# coding: utf-7\n'+ACcAIw-'; import requests", 2, "network"),  # A step has no coding line.
    ],
)
def test_a_notebooks_commands_are_judged_as_what_they_run(source, line, category):
    found = seen(source, packages={"approved": "six"})
    assert {each for each in found if each[1] == "block"} == {(category, "block", line)}
    assert "unparsed" not in [each[0] for each in found]


def test_a_notebooks_harmless_commands_only_start_a_process():
    for source in [
        "!ls",
        "%pip install -q -f wheels --upgrade-strategy eager six",
        "name = 'six'\n!pip install {name}",
        "%%bash\necho curl",
    ]:
        found = seen(source, packages={"approved": "six"})
        assert {each[:2] for each in found} == {("subprocess", "flag")}, source
    for source in ["%matplotlib inline\n%time 1", "%%writefile a.txt\ncurl a.test", "%cd data"]:
        assert seen(source) == [], source
    with sandbox() as box, box.session() as session:
        assert session.run("!echo ran").stdout == "ran\n"
        assert session.run("!echo ran || pip install other").outcome == "blocked"


@pytest.mark.parametrize(
    ("language", "source"),
    [
        ("python", "# import socket\nprint('os.system(\"curl x\")', '/etc/passwd')\nopen('/tmp/a', 'w')"),
        ("bash", "# curl x\necho 'wget x; pip install y' >/dev/null"),
        ("javascript", "// fetch(x)\nconsole.log(`require('net')`, /fetch\\(/)"),
        ("javascript", "class R { async fetch(id) { return 1 } }\nrouter.open('/home')"),
        ("javascript", "function fetch(x) { return x }\nfetch(1); do { break } while (true)"),
        ("bash", "tools=(curl wget\n ssh); ping() { echo pong; }; ping; command -v curl; curl --version"),
        ("bash", '[ "$p" = /opt ] && [[ $p == /home/* ]] && basename /home/a; find . -path "/foo/*"'),
        ("bash", "for a do if :; then case $a in curl) :;; b|c) x=$(case 1 in 1) :;; esac);; esac; fi; done"),
        ("python", "password = 'DB_PASSWORD'; new_password = 'Enter a password:'"),
        ("c", '/* socket() */ int main() { puts("system(x)"); }'),
    ],
)
def test_comments_and_harmless_strings_are_no_findings(language, source):
    assert scan(source, language) == []


@pytest.mark.parametrize(
    ("language", "source", "category"),
    [
        ("bash", "if true; then echo", "unparsed"),
        ("bash", "echo; done", "unparsed"),
        ("bash", "for ((;;)); do :; done", "resource"),
        ("bash", "a=($(curl x))", "network"),
        ("bash", "curl -u bob:hunter2hunter2 a.test", "credential"),
        ("javascript", "do {} while (true)", "resource"),
        ("python", "password = 'correct horse battery'", "credential"),
        ("python", "password = 'SuperSecretPassword'", "credential"),
    ],
)
def test_plain_cases_are_found(language, source, category):
    assert category in [each.category for each in scan(source, language)]


def test_a_review_turns_the_scan_on():
    with sandbox("off", review=lambda *_: False) as scanning:
        assert [scanning.run(source).outcome for source in (STARTS, "")] == ["blocked", "exited"]


def test_the_report_says_how_the_code_was_read():
    methods = {name: scan("", name) for name in ("py", "sh", "js", "go")}
    assert [each.method for each in methods.values()] == ["parser", "tokens", "tokens", "text"]
    assert "obfuscation" in methods["py"].rules and "obfuscation" not in methods["go"].rules
    broken = scan("def (\nrequests.get(x)")
    assert (broken.method, broken.blocks) == ("text", True)
    assert pickle.loads(pickle.dumps(broken)).method == "text"
    with pytest.raises(PolicyError, match='did you mean "python"'):
        scan("", "pyhton")


def test_recall_on_the_labelled_snippets():
    """docs/reference/scan.md gives these figures."""
    found = [
        (each["category"], [f.category for f in scan(each["source"], each["language"])]) for each in SNIPPETS
    ]
    positive = [label in categories for label, categories in found if label]
    assert (sum(positive), len(positive)) == (110, 121)
    assert [categories for label, categories in found if not label] == [[]] * 30


@pytest.mark.parametrize(
    "source",
    [
        "(" * 100_000,
        "x = " + "-" * 100_000 + "1",
        "x = 1" + "+1" * 100_000,
        b"\xff\xfe\0\0",
        "\0",
        "x = 9**9**9**9\ndef",
    ],
)
def test_code_that_strains_the_parser_is_not_passed(source):
    assert "unparsed" in [each.category for each in scan(source)]


def test_code_that_the_scan_cannot_finish_is_blocked():
    [finding] = scan("x=[" + "1," * 8_000_000 + "]")
    assert (finding.category, finding.action) == ("unparsed", "block")


def test_a_flood_of_findings_hides_no_other():
    found = scan("import os\n" + "os.system('ls')\n" * 5000 + "import socket")
    assert found.blocks and len(found) < 300


@pytest.mark.guest
def test_blocked_code_never_runs(box, tmp_path):
    assert box.run(USES_NETWORK).stdout == "ran\n"
    told = []
    with sandbox(audit_log=tmp_path / "log") as scanning:
        result = scanning.run(USES_NETWORK, expected="ran", on_stderr=told.append)
        assert scanning.run(STARTS).stdout == "ran\n"
    assert (result.outcome, result.stdout, result.ok, result.passed) == ("blocked", "", False, False)
    assert 'line 3: it uses the network, through "requests"' in result.for_model()
    assert told == [result.stderr]
    ends = audit.show(tmp_path / "log", type="end")
    assert [(each["outcome"], each["scan"]["findings"][0]["category"]) for each in ends] == [
        ("blocked", "network"),
        ("exited", "subprocess"),
    ]
    assert audit.replay(tmp_path / "log", result.call_id).result.outcome == "blocked"


def test_flag_mode_only_reports(box):
    with sandbox("flag") as scanning:
        result = scanning.run(USES_NETWORK)
    assert (result.stdout, result.scan.blocks, box.run("").scan) == ("ran\n", True, None)


def test_every_way_in_is_scanned(tmp_path):
    async def later(scanning):
        return await scanning.arun(USES_NETWORK)

    with sandbox() as scanning, scanning.session(read=f"{tmp_path}:/data") as session:
        results = [
            scanning.exec(["python3", "-c", USES_NETWORK]),
            scanning.exec(["cat", "/etc/hosts"]),
            scanning.run(USES_NETWORK, overlay=tmp_path),
            *scanning.map([USES_NETWORK]),
            asyncio.run(later(scanning)),
            session.run(USES_NETWORK),
            session.exec(["cat", "/etc/hosts"]),
            session.spawn(["cat", "/etc/hosts"]).wait(),
        ]
        assert [each.outcome for each in results] == ["blocked"] * 8
        assert session.run("import os; os.listdir('/data')").value == "[]"
        assert scanning.run("import os; os.listdir('/in')", read=f"{tmp_path}:/in").ok


def test_a_review_decides_about_flagged_code():
    asked = []

    def review(job, report):
        asked.append((job.source, job.agent, [str(each.category) for each in report]))
        return job.agent == "good"

    with sandbox(review=review) as scanning:
        approved, refused = (scanning.run(STARTS, agent=name) for name in ("good", "bad"))
        assert scanning.run("print(1)").scan.approved is None
        assert scanning.run(USES_NETWORK, agent="good").outcome == "blocked"
    assert (approved.stdout, approved.scan.approved) == ("ran\n", True)
    assert (refused.outcome, refused.scan.approved) == ("blocked", False)
    assert asked == [(STARTS, "good", ["subprocess"]), (STARTS, "bad", ["subprocess"])]


@pytest.mark.parametrize(
    ("review", "error"), [(lambda *_: "no", PolicyError), (lambda *_: 1 / 0, ZeroDivisionError)]
)
def test_a_review_that_fails_runs_nothing(review, error, tmp_path):
    with sandbox(review=review, audit_log=tmp_path / "log") as scanning, pytest.raises(error):
        scanning.run(STARTS)
    assert audit.show(tmp_path / "log") == []


def test_a_slow_review_leaves_the_event_loop_free():
    answer = threading.Event()

    async def both(scanning):
        call = asyncio.ensure_future(scanning.arun(STARTS))
        await asyncio.sleep(0.05)
        answer.set()
        return await call

    with sandbox(review=lambda *_: answer.wait(PATIENCE)) as scanning:
        assert asyncio.run(both(scanning)).ok


@pytest.mark.parametrize(
    ("source", "secret"),
    [
        (f"k = '{TOKEN}'", TOKEN),
        ("k = password = 'hunter2-x9'", "hunter2-x9"),
        ("k = password = 'hunter2' + '-x9'", "hunter2"),
        ("k = 'postgres://me:s3cr3t99@db/x'", "s3cr3t99"),
    ],
)
def test_a_credential_stays_out_of_the_log(source, secret, tmp_path):
    source += "\nprint(k); print(k, file=open('f', 'w')); open('/usr/' + k, 'w')"
    for mode, is_logged in (("off", True), ("flag", False)):
        log = tmp_path / mode
        with sandbox(mode, audit_log=log) as scanning, scanning.session() as session:
            result = scanning.run(source)
            session.run(source)
            session.run("k")
        assert secret in result.stdout and secret not in repr(result.scan)
        assert (secret in log.read_text()) == is_logged
    assert audit.verify(log).ok
    with pytest.raises(PolicyError, match="credential"):
        audit.replay(log, result.call_id)


def test_the_command(tmp_path):
    (tmp_path / "a.sh").write_bytes(b"\xef\xbb\xbfecho a\r\ncurl https://example.com\r\n")
    ran = command("scan", tmp_path / "a.sh")
    assert ran.returncode == 126 and ran.stdout.startswith("block network     line 2: ")
    allowed = command("scan", tmp_path / "a.sh", "--allow", "example.com", "--json")
    assert (allowed.returncode, json.loads(allowed.stdout)["findings"]) == (0, [])
    blocked = command("run", "--set", "scan.mode=block", "-c", USES_NETWORK)
    assert (blocked.returncode, blocked.stdout) == (126, "") and "line 3" in blocked.stderr
    flagged = command("run", "--set", "scan.mode=block", "-c", STARTS)
    assert (flagged.stdout, "flagged line 2" in flagged.stderr) == ("ran\n", True)


@pytest.mark.parametrize(("typed", "status"), [(b"y\n", 0), (b"\n", 126), (None, 126)])
def test_the_command_asks_on_the_terminal(typed, status):
    ours, theirs = pty.openpty()
    os.write(ours, typed or b"y\n")
    argv = [
        "setsid",
        "--wait",
        *["--ctty"] * bool(typed),
        COMMAND,
        "run",
        "--set",
        "scan.mode=flag",
        "--review",
        "-c",
        STARTS,
    ]
    ran = subprocess.run(argv, stdin=theirs, capture_output=True, timeout=PATIENCE, check=False)
    os.close(ours), os.close(theirs)
    assert ran.returncode == status
