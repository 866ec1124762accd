"""Files into a call, out of it, and onto the host."""

import dataclasses
import os
import random
import subprocess

import pytest
from support import printed, run_with

import agentbox


def bash(box, script, **options):
    return box.run(script, language="bash", **options).check()


def test_only_new_and_changed_files_come_back(box):
    files = {"same": "1", "touched": "2", "edited": "3", "d/gone": "4"}
    script = "touch touched; cp -p edited /tmp/e; printf 9 > edited; touch -r /tmp/e edited; rm -r d; mkdir n; echo > n/new"
    result = bash(box, script, files=files)
    assert result.files == {"edited": b"9", "n/new": b"\n"}
    assert (result.files_deleted, result.files_omitted) == (["d/gone"], {})


def test_large_binary_files_and_input_pass_whole(box):
    data = random.Random(1).randbytes(20 << 20)
    result = bash(box, "cat in - > out", files={"in": data}, input=data[::-1])
    assert result.files == {"out": data + data[::-1]}


def test_the_source_comes_back_only_if_it_was_rewritten(either_box):
    assert either_box.run("open(__file__, 'a').close()").check().files == {}
    assert either_box.run("open(__file__, 'w').write('#')").check().files == {"main.py": b"#"}
    assert either_box.run("import os; os.remove(__file__)").check().files_deleted == []


@pytest.mark.parametrize("taken", ["main.py", "main.py/inner"])
def test_the_source_takes_another_name_if_its_own_is_taken(box, taken):
    result = box.run(f"print(__file__, open('{taken}').read())", files={taken: "mine"})
    assert (result.stdout, result.files) == ("/workspace/main_1.py mine\n", {})


def test_what_is_left_out_has_a_reason(box):
    deep = "/".join("d" * 70)
    result = bash(
        box,
        f"ln -s /etc/passwd link; ln -s /etc folder; mkfifo pipe; truncate -s 1T sparse; touch $'\\xff';"
        f"mkdir -p {deep}; touch {deep}/f; rm given; ln -s x given",
        files={"given": ""},
    )
    assert (result.files, result.files_deleted) == ({}, [])
    assert result.files_omitted == {
        "link": "a link",
        "folder": "a link",
        "given": "a link",
        "pipe": "not a regular file",
        "sparse": "too large",
        "\ufffd": "its name is not UTF-8",
        "/".join("d" * 64): "too deep",
    }


def test_hard_links_cannot_multiply_the_bytes():
    script = "head -c 400K /dev/zero > 0; for n in $(seq 20); do ln 0 $n; done"
    result = run_with(script, {"limits": {"disk": "1M"}}, language="bash")
    assert len(result.files) == 2
    assert set(result.files_omitted.values()) == {"too large"}


def test_too_many_files_are_cut_off_with_a_note():
    result = run_with("import os\nfor n in range(100_050): os.mknod(str(n))", {"limits": {"disk": "200M"}})
    assert (len(result.check().files), result.files_omitted) == (100_000, {".": "too many files"})


def test_files_come_back_whatever_their_permissions(box):
    assert bash(box, "mkdir d; echo x > d/f; chmod 0 d/f d .").files == {"d/f": b"x\n"}


def test_files_come_back_after_a_timeout(box):
    assert box.run("echo x > f; sleep 50", language="bash", timeout=1).files == {"f": b"x\n"}


def test_names_are_made_normal(box):
    assert printed(box, "print(open('a/b').read())", files={"./a//b": "x"}) == "x"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"/etc/x": ""}, "is absolute"),
        ({"../x": ""}, "must stay under"),
        ({"a/../../x": ""}, "must stay under"),
        ({"": ""}, "does not name a file"),
        ({"a/": ""}, "does not name a file"),
        ({"a\0b": ""}, "NUL"),
        ({"x" * 256: ""}, "longer than 255"),
        ({"d/" * 64 + "f": ""}, "more than 64 parts"),
        ({"a": "", "a/b": ""}, "collides"),
        ({"a": "", "./a": ""}, "collides"),
        ({"a": 1}, "expected text or bytes"),
        ({"big": bytes(101 << 20)}, "raise limits.disk"),
        (dict.fromkeys(map(str, range(100_001)), ""), "more than the most, 100000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused(box, files, message):
    with pytest.raises(agentbox.PolicyError, match=message):
        box.run("1", files=files)


def test_files_that_fit_only_before_rounding_are_refused():
    with pytest.raises(agentbox.PolicyError, match=r"raise limits\.disk"):
        run_with("1", {"limits": {"disk": "100K"}}, files={str(number): "x" for number in range(50)})


def test_a_model_is_told_what_was_left_out(box):
    result = bash(box, "truncate -s 1T model.bin; for n in 1 2 3 4 5 6; do ln -s x z$n; done")
    assert result.for_model().startswith("New or changed files: model.bin (too large to return)")
    assert "Files that were not returned: z1 (a link), " in result.for_model()
    assert result.for_model().endswith("z5 (a link), and 1 more.")


def test_what_was_masked_is_named_and_replaces_no_file(tmp_path):
    policy = agentbox.Policy(secrets={"KEY": {"file": True}})
    with agentbox.Sandbox(policy, secrets={"KEY": lambda _: "postgres"}) as box:
        result = bash(box, "echo image: postgres > compose.yml; echo plain | tee other")
        assert (result.files_masked, result.output_masked) == (["compose.yml"], False)
        assert "masked with * in: compose.yml." in result.for_model() and "files_masked" in repr(result)
        assert "masked with * in: the output." in bash(box, "echo postgres").for_model()
    (tmp_path / "compose.yml").write_text("mine")
    with pytest.raises(agentbox.PolicyError, match="masked"):
        result.save_files(tmp_path, overwrite=True)
    assert os.listdir(tmp_path) == ["compose.yml"]


class TestSaving:
    @pytest.fixture
    def result(self, box):
        return bash(box, "echo new > a; mkdir d; echo new > d/z")

    def test_it_makes_the_folders(self, result, tmp_path):
        result.save_files(tmp_path / "x/y")
        assert (tmp_path / "x/y/d/z").read_text() == "new\n"

    def test_it_keeps_permissions_and_empty_folders(self, box, tmp_path):
        script = (
            "mkdir -m 700 private; mkdir -p a/empty; touch key run private/f; chmod 600 key; chmod 4700 run"
        )
        result = bash(box, script, files={"given/f": ""})
        assert result.folders == {"a": 0o755, "a/empty": 0o755, "private": 0o700}
        result.save_files(tmp_path)
        assert [(tmp_path / name).stat().st_mode & 0o7777 for name in ("key", "run", "private")] == [
            0o600,
            0o700,
            0o700,
        ]
        assert (tmp_path / "a/empty").is_dir()

    @pytest.mark.root
    def test_it_writes_into_a_mount_and_leaves_nothing_if_that_is_full(self, box, tmp_path):
        result = bash(box, "echo > a; mkdir d; head -c 200K /dev/zero > d/z")
        (tmp_path / "d").mkdir()
        # The tests have a mount namespace of their own.
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=100k", "small", tmp_path / "d"], check=True)
        try:
            with pytest.raises(agentbox.HostError, match="d/z: No space"):
                result.save_files(tmp_path)
            assert list(tmp_path.rglob("*")) == [tmp_path / "d"]
            subprocess.run(["mount", "-o", "remount,size=1m", tmp_path / "d"], check=True)
            result.save_files(tmp_path)
            assert sorted(tmp_path.rglob("*")) == [tmp_path / name for name in ("a", "d", "d/z")]
        finally:
            subprocess.run(["umount", tmp_path / "d"], check=True)

    def test_it_overwrites_only_if_asked(self, result, tmp_path):
        (tmp_path / "d").mkdir()
        (tmp_path / "d/z").write_text("old")
        (tmp_path / "d/z").chmod(0o4750)
        os.link(tmp_path / "d/z", tmp_path / "other")
        with pytest.raises(agentbox.PolicyError, match="exists already"):
            result.save_files(tmp_path)
        assert not (tmp_path / "a").exists()
        result.save_files(tmp_path, overwrite=True)
        assert (tmp_path / "d/z").read_text() == "new\n"
        assert (tmp_path / "d/z").stat().st_mode & 0o7777 == 0o750
        assert (tmp_path / "other").read_text() == "old"

    @pytest.mark.parametrize(("link", "target"), [("a", "elsewhere/a"), ("d", "elsewhere")])
    def test_it_follows_no_link(self, result, tmp_path, link, target):
        for name in ("out", "elsewhere"):
            (tmp_path / name).mkdir()
        (tmp_path / "out" / link).symlink_to(tmp_path / target)
        with pytest.raises(agentbox.PolicyError, match="a link"):
            result.save_files(tmp_path / "out", overwrite=True)
        assert not list((tmp_path / "elsewhere").iterdir())

    def test_it_checks_names_again(self, result, tmp_path):
        with pytest.raises(agentbox.PolicyError, match=r"\.\./escaped"):
            dataclasses.replace(result, files={"../escaped": b""}).save_files(tmp_path / "out")
        assert not (tmp_path / "escaped").exists()
