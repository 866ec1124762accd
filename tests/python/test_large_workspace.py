"""A large workspace is watched, and its steps report the same as those of a small one, which is listed."""

import ast
import contextlib
import random
import time
from pathlib import Path

import pytest
from support import count_inotify_watches
from task_images import box_of, sh

import agentbox

LARGE, SMALL = 1200, 30
FOLDERS = ["", "d/", "e/", "d/d/", "d/e/", "e/d/"]
FILES = [folder + name for folder in FOLDERS for name in "fg"]

# Init then forgets the files that were opened earlier, unless they are still open.
OPEN_OTHERS = "for each in others/? others/1? others/2?; do true < $each; done"

COMMANDS = [
    *["echo {n} > {f}", "echo {n} >> {f}", "mkdir -p {d}", "mkdir -p {d}; echo {n} > {d}/f"] * 3,
    "printf {n} 1<> {f}",
    "sed -i s/1/2/ {f}",
    "cat {f}",
    "touch {f}",
    "chmod 600 {f}",
    "chmod 0 {f}",
    "chmod 0 {d}",
    "chmod 600 {d}",
    "chmod -R u+rwX d e f g",
    "chmod 755 {d}",
    "rm {f}",
    "rm -r {d}",
    "rm -r {d}; mkdir {d}",
    "rm -r {d}; echo {n} > {d}",
    "rm {f}; mkdir {f}",
    "mv {f} {g}",
    "mv {d} {e}",
    "mv {d} away; mv {e} {d}; mv away {e}",
    "mv {d} /tmp/folder",
    "echo {n} >> /tmp/folder/f; mv /tmp/folder {d}",
    "ln -s {g} {f}",
    "mkfifo {f}.pipe",
    "ln -f {f} {g}",
    "ln {f} brief; echo {n} >> brief; rm brief",
    "ln -f {f} /tmp/link",
    "echo {n} >> /tmp/link",
    "rm /tmp/link",
    "mkdir -p $(printf '\\377'); echo > $(printf '\\377')/{n}",
]
STATEMENTS = [
    "held.append(open('{f}', 'r+b', buffering=0))",
    "maps.append(mmap.mmap(held[-1].fileno(), 0))",
    "with open('{f}', 'r+b') as file: maps.append(mmap.mmap(file.fileno(), 0))",
    "with mmap.mmap(held[-1].fileno(), 0) as m: m[0] ^= 1",
    "maps[{n} % len(maps)][0] ^= 1",
    "held[{n} % len(held)].write(b'{n}')",
    "held.pop(0).close()",
    "maps.pop(0).close()",
    "os.truncate('{f}', 9)",
]


def fill(session, count):
    sh(session, f"mkdir others; cd others; seq {count} | xargs touch")
    settle(session)


def settle(session):
    """Leaves no file that init looks at merely because it was used lately."""
    for _ in range(2):
        time.sleep(0.03)
        assert session.exec(["sh", "-c", OPEN_OTHERS]).check().files == {}


@pytest.fixture(params=["plain", "overlay", "image"])
def place(request):
    return request.param


@pytest.fixture
def open_session(request, place, box, tmp_path):
    """Opens a session whose workspace has the given number of other files."""
    options = {}
    with contextlib.ExitStack() as stack:
        if place == "overlay":
            options["overlay"] = tmp_path
            for name in FILES:
                (tmp_path / name).parent.mkdir(exist_ok=True)
                (tmp_path / name).write_text("host")
        if place == "image":
            request.getfixturevalue("store")
            box = stack.enter_context(box_of("base"))

        def opened(count):
            session = stack.enter_context(box.session(**options))
            fill(session, count)
            return session

        yield opened


def random_step(chance, has_python):
    """The name of a method of a session, and its arguments."""

    def filled(template):
        (f, g), (d, e) = chance.sample(FILES, 2), (each[:-1] for each in chance.sample(FOLDERS[1:], 2))
        return template.format(f=f, g=g, d=d, e=e, n=chance.randrange(1000, 9999))

    kind = chance.random()
    if kind < 0.08:
        return "write_file", filled("{f}"), filled("{n}")
    if kind < 0.12:
        return "remove", filled("{f}")
    if kind < 0.45 and has_python:
        return "run", filled(chance.choice(STATEMENTS))
    commands = [filled(each) for each in chance.choices(COMMANDS, k=chance.randint(0, 3))]
    return "exec", ["sh", "-c", "; ".join([*commands, OPEN_OTHERS])]


def report_of(session, method, *arguments):
    try:
        result = getattr(session, method)(*arguments)
    except OSError as error:
        return error.errno
    return result and (list(result.files.items()), result.files_deleted, result.files_omitted)


def test_random_steps_report_the_same_as_in_a_small_workspace(open_session, place):
    sessions = large, small = open_session(LARGE), open_session(SMALL)
    has_python = place != "image"
    for session in sessions:
        sh(session, f"mkdir -p {' '.join(FOLDERS)}; echo first | tee f d/f e/d/g")
        if has_python:
            session.run("import mmap, os; held, maps = [], []").check()
    chance = random.Random(place)
    steps, changes = [], 0
    for _ in range(150):
        steps.append(step := random_step(chance, has_python))
        time.sleep(0.011)  # Within one tick of the clock, a chmod is reported only by chance.
        report = report_of(large, *step)
        assert report == report_of(small, *step), steps[-10:]
        changes += isinstance(report, tuple) and any(report)
    assert changes > 15


CHURN = """
import contextlib, os, random, shutil
chance = random.Random(0)
def path(): return 'tree/' + '/'.join(chance.choices('abc', k=chance.randint(1, 3)))
def write(name, text):
    os.makedirs(os.path.dirname(name), exist_ok=True)
    with open(name, 'a') as file: file.write(text)
for n in range(3000):
    with contextlib.suppress(OSError):
        kind = chance.random()
        if kind < 0.6: write(path() + '/f', str(n))
        elif kind < 0.9: os.rename(path(), path())
        else: shutil.rmtree(path())
"""


@pytest.mark.parametrize("place", ["plain", "overlay"])
def test_steps_during_changes_in_the_background_add_up_to_the_final_files(open_session):
    session = open_session(LARGE)
    files = {}

    def step(source):
        result = session.run(source).check()
        for name in result.files_deleted:
            files.pop(name, None)
        files.update(result.files)
        files.update(dict.fromkeys(result.files_omitted))  # These were moved while they were being sent.
        return result.value

    step(f"import pathlib, subprocess; churn = subprocess.Popen(['python3', '-c', {CHURN!r}])")
    while step("churn.poll()") is None:
        pass
    final = step("{str(each): each.read_bytes() for each in pathlib.Path('tree').rglob('f')}")
    assert {name: data for name, data in files.items() if data is not None} == ast.literal_eval(final) != {}


@pytest.mark.parametrize("place", ["plain", "overlay"])
@pytest.mark.parametrize(("count", "is_listed"), [(SMALL, True), (LARGE, False)])
def test_only_a_small_workspace_is_listed_after_each_step(open_session, count, is_listed):
    session = open_session(count)
    last_read = sh(session, "stat -c %x others")
    session.write_file("given", "")
    assert session.exec(["sh", "-c", "mkdir new; echo x > new/f"]).files == {"new/f": b"x\n"}
    assert (sh(session, "stat -c %x others") != last_read) == is_listed


@pytest.mark.parametrize("place", ["plain", "overlay"])
def test_changes_that_cause_no_event(open_session):
    def later(source):
        settle(session)
        return session.run(source).check().files

    session = open_session(LARGE)
    session.run("import mmap, os; open('f', 'w').write('0')").check()
    assert later("file = open('f', 'r+b', buffering=0)") == {}
    assert later("with mmap.mmap(file.fileno(), 0) as m: m[:] = b'1'") == {"f": b"1"}
    assert later("m = mmap.mmap(file.fileno(), 0); file.close(); m[0]") == {}
    assert later("m[:] = b'2'") == {"f": b"2"}
    assert later("m[:] = b'3'; m.close()") == {"f": b"3"}
    assert later("os.link('f', 'b'); open('b', 'w').write('4'); os.remove('b')") == {"f": b"4"}
    assert later("os.link('f', 'b'); fd = os.open('b', os.O_WRONLY); os.remove('b')") == {}
    assert later("os.write(fd, b'5'); os.close(fd)") == {"f": b"5"}
    assert later("os.utime('f')") == {"f": b"5"}


@pytest.mark.parametrize("place", ["overlay"])
def test_later_changes_to_a_file_that_an_overlay_has_copied_up(open_session):
    session = open_session(LARGE)
    for content in (b"host1", b"host11"):
        assert session.exec(["sh", "-c", "printf 1 >> d/e/f"]).files == {"d/e/f": content}
        settle(session)


@pytest.mark.parametrize("place", ["image"])
def test_a_change_through_a_link_outside_the_workspace(open_session):
    session = open_session(LARGE)
    sh(session, "ln others/99 /tmp/link")
    settle(session)
    assert session.exec(["sh", "-c", "echo x > /tmp/link; rm /tmp/link"]).files == {"others/99": b"x\n"}


@pytest.mark.parametrize("place", ["plain"])
def test_a_change_after_more_events_than_the_kernel_keeps(open_session):
    session = open_session(LARGE)
    most = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    reads = f"for n in range({min(most, 100_000)}): open(f'others/{{1 + n % 2}}').close()"
    assert session.run(f"{reads}\nopen('others/99', 'w').write('x')").files == {"others/99": b"x"}


def test_a_rollback_is_not_reported_and_later_changes_are(open_session):
    session = open_session(LARGE)
    sh(session, "mkdir kept; echo 1 > kept/a; ln kept/a kept/b")
    checkpoint = session.checkpoint()
    sh(session, "rm -r kept others/99")
    session.rollback(checkpoint)
    settle(session)
    result = session.exec(["sh", "-c", "echo 2 > kept/a; rm others/99"])
    assert (result.files, result.files_deleted) == ({"kept/a": b"2\n", "kept/b": b"2\n"}, ["others/99"])


def test_a_workspace_is_listed_if_init_cannot_see_links_being_made():
    with agentbox.Sandbox(agentbox.Policy(observe={"enabled": False})) as box, box.session() as session:
        fill(session, LARGE)
        assert session.exec(["sh", "-c", "ln others/99 b; echo > b; rm b"]).files == {"others/99": b"\n"}


@pytest.mark.root
def test_watches_are_held_only_for_the_folders_of_a_large_workspace(open_session, place):
    before = count_inotify_watches()
    for_each_folder = 1 if place == "plain" else 2
    open_session(SMALL)
    assert count_inotify_watches() == before
    session = open_session(LARGE)
    sh(session, "mkdir -p a/b c")
    assert count_inotify_watches() == before + 5 * for_each_folder
    sh(session, "mv a /tmp; mv c z")
    assert count_inotify_watches() == before + 3 * for_each_folder
    sh(session, "rm -r others")
    sh(session, "true")
    assert count_inotify_watches() == before


@pytest.mark.root
@pytest.mark.parametrize("place", ["overlay"])
def test_a_workspace_with_too_many_folders_gives_its_watches_back(open_session):
    before = count_inotify_watches()
    session = open_session(LARGE)
    sh(session, "seq 4200 | xargs mkdir")
    assert count_inotify_watches() == before
    assert session.exec(["sh", "-c", "echo > 999/f"]).files == {"999/f": b"\n"}
