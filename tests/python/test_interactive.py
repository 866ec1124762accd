"""`agentbox exec` on a terminal, in tmux."""

import os
import signal

import pytest
from support import PATIENCE, Sleeper, at_level, eventually
from tmux_pane import open_pane

import agentbox

CELL_SHELL = "--env 'PS1=cell> ' -- bash --norc"
MODES = ("alternate_on", "cursor_flag", "mouse_any_flag", "keypad_cursor_flag")
USUAL_MODES, PROGRAMS_MODES = ["0", "1", "0", "0"], ["1", "0", "1", "1"]
TAKES_THE_SCREEN = r"""
import os, tty
tty.setraw(0)
os.write(1, b"\033[?1049h\033[?25l\033[?1000h\033[?1hdrawn\r\n")
"""


@pytest.fixture
def pane(tmp_path):
    with open_pane(tmp_path) as opened:
        yield opened


@pytest.fixture
def python(tmp_path):
    """Makes the end of a command line that runs some source in the cell."""

    def arguments(source):
        (tmp_path / "program.py").write_text(source)
        return "--read program.py:/program.py -- python3 /program.py"

    return arguments


def modes(pane):
    return [pane.state(name) for name in MODES]


def test_the_terminal_is_the_cells_own_and_follows_the_size(pane):
    host_terminal = pane.value_of("$(stat -Lc %d:%i /dev/stdin)")
    pane.run(f"TERM=xterm-unheard-of agentbox exec {CELL_SHELL}")
    assert (
        pane.value_of("$(stty size </dev/tty) $TERM $(tput colors)", "cell>") == "30 100 xterm-256color 256"
    )
    held = pane.value_of("$(stat -Lc %d:%i /proc/$$/fd/[0-9]* 2>&- | sort -u | xargs)", "cell>").split()
    assert (len(held) > 0, host_terminal in held) == (True, False)
    pane.resize(20, 90)
    assert pane.value_of("$(stty size)", "cell>") == "20 90"
    pane.type("exit 7")
    assert pane.value_of("$?") == "7"


def test_ctrl_c_goes_to_the_program(pane, python):
    source = "import time\ntry: print('ready'); time.sleep(500)\nexcept KeyboardInterrupt: print('\\ncaught')\ninput()"
    pane.run(f"agentbox exec {python(source)}")
    pane.expect("ready")
    pane.press("C-c")
    pane.expect("caught")
    pane.press("C-c")
    assert pane.value_of("$?") == "130"


def test_a_program_that_ignores_every_key_can_be_ended(pane, python):
    pane.run(f"agentbox exec {python(TAKES_THE_SCREEN + 'while True: os.read(0, 1)')}")
    pane.expect("drawn")
    pane.press("C-c", "C-]", "C-]", "C-]")
    assert (pane.value_of("$?"), modes(pane)) == ("137", USUAL_MODES)


def test_ctrl_z_in_a_shell_stops_only_its_job(pane):
    pane.run(f"agentbox exec {CELL_SHELL}")
    pane.await_prompt("cell>")
    pane.type("sh -c 'echo started; exec cat'")
    pane.expect("started")
    pane.press("C-z")
    assert pane.value_of("$(jobs -s | wc -l)", "cell>") == "1"


@pytest.mark.parametrize(
    ("level", "is_traced"), [("container", False), ("container", True), ("gvisor", False)]
)
def test_ctrl_z_gives_the_user_their_shell_and_fg_resumes(pane, python, level, is_traced):
    handler = "signal.signal(signal.SIGWINCH, lambda *_: None)" if is_traced else ""
    source = f"import os, signal\n{handler}\nprint('ready')\nwhile True: print('got', input(), *os.get_terminal_size())"
    before = pane.value_of("$(stty -g | cksum)")
    pane.run(f"agentbox exec --isolation {level} {python(source)}")
    pane.expect("ready")
    for rows in (25, 20):
        pane.press("C-z")
        assert pane.value_of("$? $(stty -g | cksum)") == f"{128 + signal.SIGTSTP} {before}"
        pane.resize(rows, 90)
        pane.run("fg")
        pane.type(f"line{rows}")
        assert pane.expect(f"got line{rows}") == f" 90 {rows}"
    pane.press("C-c")
    assert pane.value_of("$?") == "130"


def test_a_program_cannot_stop_the_command_that_keeps_its_time(pane):
    pane.type("agentbox exec -- sh -c 'kill -STOP $$; kill -TSTP 0; echo continued'")
    pane.expect("continued")
    assert pane.value_of("$?") == "0"


def test_vim_edits_suspends_and_saves_to_the_host(pane, tmp_path):
    (tmp_path / "notes").write_text("first\n")
    pane.run("agentbox exec --write . -- vim -u NONE -N notes")
    pane.expect("first")
    pane.press("osecond é", "Escape")
    pane.type(":w")
    eventually(lambda: (tmp_path / "notes").read_text() == "first\nsecond é\n")
    pane.type(":set autowrite | 2 copy 2 | echo 'copied'")
    pane.expect("copied")
    pane.press("C-z")
    assert (pane.value_of("$? $(wc -l <notes)"), modes(pane)) == ("148 3", USUAL_MODES)
    pane.resize(12, 60)
    pane.run("fg")
    eventually(lambda: pane.lines()[:2] == ["first", "second é"])
    pane.type(":echo 'size' &lines &columns")
    assert pane.expect("size") == " 12 60"
    pane.type(":q")
    assert (pane.value_of("$?"), sorted(os.listdir(tmp_path))) == ("0", ["notes"])


@pytest.mark.parametrize(
    ("program", "first", "keys", "then", "last_key"),
    [
        ("sh -c 'seq 500 | less'", "29", ["G"], "500", "q"),
        ("top", "top - ", ["h"], "Help for", "C-c"),
        (
            "python3 -c 'import curses; curses.wrapper(lambda s: (s.addstr(\"up\"), s.addstr(3, 0, s.getkey()), s.getch()))'",
            "up",
            ["Left"],
            "KEY_LEFT",
            "q",
        ),
        ("python3 -q", ">>>", ["6*8", "BSpace", "7", "Enter"], "42", "C-d"),
        ("node", ">", ["6*8", "BSpace", "7", "Enter"], "42", "C-d"),
    ],
)
def test_full_screen_programs_and_line_editors_work(pane, program, first, keys, then, last_key):
    pane.run(f"agentbox exec -- {program}")
    pane.expect(first)
    pane.press(*keys)
    pane.expect(then)
    pane.press(last_key)
    assert (pane.value_of("$?"), modes(pane)) == ("0", USUAL_MODES)


@pytest.mark.parametrize(
    ("ending", "status"),
    [("k", 137), ("timeout", 124), (signal.SIGTERM, 143), (signal.SIGQUIT, 131), (signal.SIGHUP, 129)],
)
def test_the_terminal_is_restored_however_it_ends(pane, python, ending, status):
    before = pane.value_of("$(stty -g | cksum)")
    source = TAKES_THE_SCREEN + "os.read(0, 1); os.kill(os.getpid(), 9)"
    pane.type(f"agentbox exec {'--timeout 1s' * (ending == 'timeout')} {python(source)}")
    if ending == "timeout":
        assert "limits.timeout" in pane.expect("agentbox: ")
    else:
        eventually(lambda: modes(pane) == PROGRAMS_MODES)
        pane.press(ending) if ending == "k" else os.kill(pane.command_pid(), ending)
    assert (pane.value_of("$? $(stty -g | cksum)"), modes(pane)) == (f"{status} {before}", USUAL_MODES)


def test_closing_the_terminal_ends_the_cell(tmp_path):
    sleeper = Sleeper()
    with open_pane(tmp_path) as pane:
        pane.run(f"agentbox exec -- nohup {' '.join(sleeper.argv)}")
        eventually(sleeper.pids)
    eventually(lambda: not sleeper.pids())


@pytest.mark.parametrize("ending", ["close", "SIGTERM", "close shell"])
def test_a_program_under_a_shell_can_save_its_work_at_a_hangup(tmp_path, ending):
    (tmp_path / "editor").write_text("trap 'sleep 0.1; mv lock saved; exit' HUP; : >lock; sleep 500 & wait")
    with open_pane(tmp_path) as pane:
        if ending == "close shell":
            pane.run("agentbox shell --write .")
            pane.type("sh editor")
        else:
            pane.run("agentbox exec --write . -- sh -c 'sh editor; true'")
        eventually((tmp_path / "lock").exists)
        if ending == "SIGTERM":
            os.kill(pane.command_pid(), signal.SIGTERM)
            assert pane.value_of("$?") == "143"
    eventually(lambda: sorted(os.listdir(tmp_path)) == ["editor", "saved"])


def test_in_the_background_it_leaves_the_shell_its_keys_and_screen(pane, python, tmp_path):
    source = TAKES_THE_SCREEN + "open('drew', 'w').close(); exit(os.read(0, 1)[0])"
    pane.type(f"agentbox exec --write . {python(source)} &")
    eventually((tmp_path / "drew").exists)
    pane.press("Enter")
    assert (pane.value_of("$(jobs -r | wc -l)"), modes(pane), "drawn" in pane.lines()) == (
        "1",
        USUAL_MODES,
        False,
    )
    pane.run("fg")
    pane.expect("drawn")
    assert modes(pane) == PROGRAMS_MODES
    pane.press("A")
    assert pane.value_of("$?") == "65"


def test_with_a_redirection_or_json_the_streams_are_exact_pipes(pane, tmp_path):
    (tmp_path / "probe").write_text("test -t 0 || test -t 1 || test -t 2 || echo pipes; echo error >&2")
    probe = "--read probe:/probe -- sh /probe"
    pane.type(f"agentbox exec {probe} >out; agentbox exec {probe} 2>err; echo | agentbox exec {probe}")
    assert pane.value_of("$?") == "0"
    assert [(tmp_path / name).read_bytes() for name in ("out", "err")] == [b"pipes\n", b"error\n"]
    pane.type(
        f"agentbox exec --isolation process -- sh -c 'test -t 0 || echo pipes'; agentbox exec --json {probe}"
    )
    assert r'"pipes\n"' in pane.expect("{")
    assert pane.lines().count("pipes") == 3


def test_the_filter_guards_a_program_that_has_the_keys(pane, python):
    source = r"""
import os, tty
tty.setraw(0)
os.write(1, b"\033]52;c;aGk=\a\033]2;stolen\a\033[>q\033[18t\033P$qm\033\\\033[5;9H\033[6n\033[c")
answers = b""
while not answers.endswith(b"c"): answers += os.read(0, 99)
os.write(1, b"\r\nanswers %r\r\n" % answers + b"\033[6n" * 100)
"""
    pane.tmux("set-option", "-s", "set-clipboard", "on")
    pane.type(f"clear; agentbox exec {python(source)}")
    assert pane.expect("answers ") == r"b'\x1b[5;9R\x1b[?1;2c'"
    assert pane.value_of("$?") == "0"  # No answer was left for the shell.
    assert (pane.tmux("list-buffers"), pane.state("pane_title") == "stolen") == ("", False)
    pane.type("clear; python3 program.py")
    eventually(lambda: pane.tmux("list-buffers") and pane.state("pane_title") == "stolen")


def test_a_violation_waits_for_a_full_screen_program(pane):
    pane.run("agentbox shell")
    pane.await_prompt("agentbox:/workspace$")
    pane.type(r"printf '\033[?1049h'; touch /usr/probe 2>&-; echo tried; read; printf '\033[?1049l'")
    pane.expect("tried")
    pane.press("x")
    pane.expect("x")
    assert pane.lines()[-2:] == ["tried", "x"]
    assert not any("blocked" in line for line in pane.lines())
    pane.press("Enter")
    eventually(lambda: any("blocked write /usr/probe" in line for line in pane.lines()))


def test_secrets_are_masked_and_prompts_and_echo_still_come(pane, tmp_path):
    (tmp_path / "key").write_text("made-up-01\nmade-up-23")
    (tmp_path / "policy.toml").write_text('[secrets.KEY]\nfrom_file = "key"\nfile = true\n')
    pane.run(f"agentbox exec --policy policy.toml {CELL_SHELL}")
    pane.await_prompt("cell>")
    pane.type(
        "cat /config/KEY; echo; touch /usr/probe 2>&-; seq 300000 | tail -n 200000; cat /config/KEY; echo"
    )
    pane.expect("*" * 22)
    pane.await_prompt("cell>")
    pane.press("made")
    pane.expect("cell> made")
    assert not any("made-up" in line or "blocked" in line for line in pane.lines())
    pane.press("C-u", "C-d")
    pane.expect("agentbox: blocked write /usr/probe")


@pytest.mark.parametrize(
    ("flags", "is_limited"),
    [("", True), ("--timeout 60s", False), ("--policy timeout.toml", False), ("--preset task", True)],
)
def test_only_a_timeout_that_nobody_set_gives_way_to_a_sessions_lifetime(pane, tmp_path, flags, is_limited):
    (tmp_path / "timeout.toml").write_text("[limits]\ntimeout = 60")
    limit = "--set limits.session_lifetime=10ms"
    pane.type(f"agentbox exec {flags} {limit} -- sleep {500 if is_limited else 0.2}; echo status $?")
    assert pane.expect("status ") == ("124" if is_limited else "0")


@pytest.mark.parametrize("level", ["container", "gvisor"])
def test_a_single_call_can_have_a_terminal(level):
    source = "import os; print(*os.get_terminal_size(2), input(), os.tcgetpgrp(0) == os.getpgrp())"
    with agentbox.Sandbox(at_level(level), spare_cells=0) as box:
        assert (
            box.run(source, terminal=(5, 9), input="a\n", timeout=PATIENCE).check().stdout
            == "a\r\n9 5 a True\r\n"
        )


@pytest.mark.root
def test_any_user_of_an_image_owns_the_terminal(store):
    from task_images import box_of

    with box_of("base") as box:
        assert box.exec(["sh", "-c", "echo x >$(tty)"], user="1234", terminal=True).check().stdout == "x\r\n"
