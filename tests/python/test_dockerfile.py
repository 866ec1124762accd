"""agentbox build."""

import shutil
import tarfile
import textwrap

import pytest
from support import command
from task_images import in_image, task

import agentbox
from agentbox import PolicyError, RunError

pytestmark = [pytest.mark.root, pytest.mark.usefixtures("store")]


@pytest.fixture
def build(tmp_path):
    """Builds the image "made", and returns the lines of its progress."""

    def run(dockerfile, files=(), **options):
        text = dockerfile if isinstance(dockerfile, bytes) else textwrap.dedent(dockerfile).lstrip().encode()
        (tmp_path / "Dockerfile").write_bytes(text)
        for name, content in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)
        agentbox.build(tmp_path, "made", on_progress=(lines := []).append, **options)
        return lines

    return run


def test_the_images_variables_folder_and_user_apply(build):
    build(
        """
        ARG BASE=base
        FROM $BASE
        ARG WHO=root UNSET
        ENV A="one two" B=${UNSET:-default}
        ENV OLD the old form
        USER $WHO
        WORKDIR /home/ann
        WORKDIR project
        SHELL ["/bin/env", "VIA=shell", "sh", "-c"]
        RUN echo $VIA $WHO \\
            # A comment inside a command.
            $(id -un) >made
        CMD ["serve"]
        """,
        build_args={"WHO": "ann"},
    )
    script = 'pwd; id -un; cat made; echo "$A|$B|$OLD|$WHO"'
    assert in_image("made", script) == "/home/ann/project\nann\nshell ann ann\none two|default|the old form|"
    assert in_image("made", "id -un", user="root") == "root"
    assert agentbox.find_image("made").configuration["config"]["Cmd"] == ["serve"]


def test_stages_and_heredocs(build):
    lines = build("""
        FROM base AS unused
        RUN false
        FROM base AS maker
        ARG WORD=expanded
        COPY <<EOF /made/text
        $WORD
        EOF
        RUN <<'END'
        echo first >/made/script
        echo second >>/made/script
        END
        RUN cat <<A >/made/cat
        by cat
        A
        FROM base
        COPY --from=maker --chown=ann --chmod=640 /made/* /got/
    """)
    assert "RUN false" not in "".join(lines)
    assert in_image("made", "cd /got; cat *; stat -c '%U %a' text; test ! -e /made") == (
        "by cat\nfirst\nsecond\nexpanded\nann 640"
    )


def test_copying_follows_dockerignore_and_add_unpacks(build, tmp_path):
    (tmp_path / "inner").write_text("")
    with tarfile.open(tmp_path / "packed.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "inner", "folder/inner")
    files = dict.fromkeys(["src/a.py", "src/deep/b.pyc", "logs/old", "logs/keep"], "")
    files[".dockerignore"] = "# Comment\r\n*\r\n!src\r\n!packed*\r\n**/*.pyc\r\n!logs/keep\r\n"
    build("FROM base\nCOPY . /app\nADD packed.tar.gz /app/unpacked\nCOPY src/a.py /app/renamed", files)
    assert in_image("made", "cd /app; find . -type f | sort | xargs") == (
        "./logs/keep ./packed.tar.gz ./renamed ./src/a.py ./unpacked/folder/inner"
    )


def test_a_step_runs_again_only_when_it_or_an_earlier_one_changes(build):
    dockerfile = "FROM base\nRUN echo ran first\nCOPY input /\nRUN echo ran second"

    def ran(content, **options):
        return [
            line.split()[1]
            for line in build(dockerfile, {"input": content}, **options)
            if line.startswith("  ran")
        ]

    assert [ran("a"), ran("a"), ran("b"), ran("b", use_cache=False)] == [
        ["first", "second"],
        [],
        ["second"],
        ["first", "second"],
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_builds_the_same(build, encoding):
    build("from base\r\nRUN echo é \\\r\n  one >/a\r\nRUN <<E\r\necho two >>/a\r\nE\r\n".encode(encoding))
    assert in_image("made", "cat /a") == "é one\ntwo"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ONBUILD RUN true", "ONBUILD"),
        ("ADD https://api.test/a /a", "URL"),
        ("RUN --mount=type=ssh true", "ssh"),
        ("RUN --security=insecure true", "security"),
        ("COPY absent /", "absent"),
        ("COPY ../../etc/passwd /", "passwd"),
        ("RUM true", "RUM"),
        ("RUN <<EOF", "EOF"),
        ("FROM absent", "image pull"),
    ],
)
def test_the_rest_is_refused_by_line(build, line, words):
    with pytest.raises(PolicyError, match=f"Dockerfile:3: .*{words}"):
        build(f"FROM base\n\n{line}\n")
    assert agentbox.find_image("made") is None


def test_a_link_in_the_context_does_not_lead_to_the_host(build, tmp_path, tmp_path_factory):
    (outside := tmp_path_factory.mktemp("outside") / "file").write_text("the host's")
    (tmp_path / "link").symlink_to(outside.parent)
    with pytest.raises(PolicyError, match="Dockerfile:2"):
        build("FROM base\nCOPY link/file /got")


def test_a_step_has_only_the_policys_network(build, world):
    dockerfile = "FROM base\nRUN wget -qO /got http://api.test/hello"
    with pytest.raises(RunError, match=r"(?s)Dockerfile:2: .*blocked: network api\.test"):
        build(dockerfile)
    build(dockerfile, policy=task("base", network={"allow": ["http://api.test"]}))
    assert in_image("made", "cat /got") == "hello"


def test_a_whole_root_can_be_copied_or_added(build, busybox_root, tmp_path):
    build("FROM base AS old\nRUN rm -rf /run/*\nFROM scratch\nCOPY --from=old / /\nCOPY --from=old /etc /etc")
    assert in_image("made", "stat -c %U /home/ann; cat /root/private") == "ann\nprivate"

    shutil.copy(busybox_root, tmp_path / "root.tar")
    with tarfile.open(tmp_path / "root.tar", "a") as archive:
        for name in ("dev/fd", "etc/hostname", "proc/file"):
            archive.addfile(tarfile.TarInfo(name))
    build("FROM scratch\nADD root.tar /")
    assert in_image("made", "cat /etc/hostname /root/private") == "agentbox\nprivate"


def test_a_copy_from_a_stage_holds_nothing_of_the_policy(build, world, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TOKEN", "made-up-0123456789")
    policy = task(
        "base",
        network={"allow": ["api.test"]},
        secrets={"TOKEN": {"from_env": "TOKEN", "file": True}},
        filesystem={"read": [f"{tmp_path_factory.mktemp('input')}:/input"]},
    )
    bundle = "etc/ssl/certs/ca-certificates.crt"
    step = f"RUN grep -q BEGIN /{bundle} && ls /config/TOKEN /input"
    build(f"FROM base AS old\n{step}\nFROM base\nCOPY --from=old / /copy", policy=policy)
    assert in_image(
        "made", f"cd /copy; cat {bundle}; echo * | xargs -n1 | grep -c 'config\\|input' || :"
    ) == ("# The image's own.\n0")


def test_a_step_runs_again_when_an_input_changes(build, tmp_path_factory):
    (folder := tmp_path_factory.mktemp("input") / "deep").mkdir()
    policy = task("base", filesystem={"read": [f"{folder.parent}:/input"]})
    dockerfile = "FROM base\nRUN cat /input/deep/file >/got"
    for content in "ab":
        (folder / "file").write_text(content)
        assert ["  cached" in build(dockerfile, policy=policy) for _ in range(2)] == [False, True]
        assert in_image("made", "cat /got") == content


def test_the_error_of_a_failed_step_ends_with_its_last_lines(build):
    with pytest.raises(
        RunError, match=r"(?s)Dockerfile:2: .* 127.*\n  1000\n  .*no-such: not found$"
    ) as raised:
        build("FROM base\nRUN exec 2>&1; seq 1000; no-such")
    assert len(str(raised.value).splitlines()) < 50


def test_the_command_shows_progress_and_prints_the_digest(tmp_path):
    (tmp_path / "other").write_text("FROM base\nARG A\nRUN echo is $A")
    ran = command("build", tmp_path, "-f", tmp_path / "other", "-t", "made", "--build-arg", "A=set")
    assert ran.stdout == agentbox.find_image("made").digest + "\n"
    assert ran.stderr.endswith("[3/3] RUN echo is $A\n  is set\n")
