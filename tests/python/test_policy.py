"""Policies, as people type them and as programs pass them around."""

import pickle
from datetime import timedelta

import pytest

from agentbox import Filesystem, Limits, Policy, PolicyError


def load(tmp_path, text):
    path = tmp_path / "policy.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return Policy.load(path)


def test_the_defaults():
    assert vars(Policy().limits) == {
        "timeout": 60,
        "cpu_time": None,
        "cpus": 2,
        "memory": 512 << 20,
        "disk": 100 << 20,
        "disk_io": None,
        "processes": 64,
        "open_files": 256,
        "output": 1 << 20,
        "require_cgroups": False,
        "cgroup": None,
        "move_to_leaf": False,
        "session_idle": 1800,
        "session_lifetime": 43200,
    }


def test_the_presets():
    strict, large = Policy(preset="strict"), Policy(preset="large")
    assert strict.limits == Limits(processes=10, open_files=100, require_cgroups=True)
    assert (strict.warm, strict.filesystem) == (False, Filesystem(proc=False, execute="runtime"))
    assert large.limits == Limits(memory="4G", disk="2G", processes=512, open_files=4096, timeout="10m")
    assert Policy(preset="task").limits.session_idle is None


@pytest.mark.parametrize("limits", [{"memory": "1G"}, Limits(memory="1G")])
def test_keys_override_the_preset_one_by_one(limits):
    policy = Policy(limits=limits, preset="strict")
    assert (policy.limits.memory, policy.limits.processes) == (1 << 30, 10)


@pytest.mark.parametrize("encoding", ["utf-32", "utf-16-le"])
def test_another_encoding_is_named_as_the_cause(tmp_path, encoding):
    with pytest.raises(PolicyError, match="UTF-8"):
        load(tmp_path, "warm = false\n".encode(encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_people_type_and_save_it(tmp_path, encoding):
    text = '[limits]\r\nmemory = "256 mb"\r\ndisk = "1.5G"\r\ntimeout = 2.5\r\nprocesses = "None"\r\ndisk_io = "5 MB/s"\r\n'
    expected = Limits(
        memory=256 << 20, disk=1536 << 20, timeout=timedelta(seconds=2.5), processes=None, disk_io=5 << 20
    )
    assert load(tmp_path, text.encode(encoding)).limits == expected


def test_paths_in_a_file_start_at_its_folder(tmp_path):
    (tmp_path / "data").mkdir()
    assert load(tmp_path, '[filesystem]\nread = ["./data:/data:ro"]').filesystem.read == [
        f"{tmp_path}/data:/data"
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '\n[limits]\nmemroy = "1G"',
            'policy.toml:3: unknown key "memroy" in [limits]; did you mean "memory"?',
        ),
        ("[limit]", 'policy.toml:1: unknown key "limit"; did you mean "limits"?'),
        ("timeout = 5", "it belongs in [limits]"),
        ('[limits]\npreset = "strict"', "it belongs at the top"),
        ('[limits]\nmemory = "lots"', 'policy.toml:2: limits.memory: "lots" is not a size; write one like'),
        ("[limits]\nmemory = 512", "A bare number counts bytes"),
        ("[limits]\nmemory = 256 mb", 'put it in quotes: memory = "256 mb"'),
        ("[limits]\nmemory = “1G”", "use straight quotes"),
        ("[limits]\ntimeout = 0", 'or "none" for no limit'),
        ("[limits]\ntimeout = nan", "is not a time"),
        ("[limits]\ntimeout = true", "expected a time"),
        ("[limits]\ncpus = nan", "out of range"),
        ("[limits]\nprocesses = 1.5", "whole number"),
        ("[limits]\nprocesses = -1", "whole number"),
        ('preset = "stirct"', 'did you mean "strict"?'),
        ('isolation = "vm"', "is not available"),
        ("version = 2", "needs a later agentbox"),
        ('[filesystem]\nread = [\n"./nowhere"]', "policy.toml:3: filesystem.read: "),
        ("[environment]\nA = 1.10", "text in quotes"),
        ('[languages.ruby]\nfile = "main.rb"', "needs file and run"),
        ("#" * (1 << 20) + "\n", "the most for a policy"),
        ("a." * 100_000 + "a = 1", "thousands of dots"),
        ("a = " + "[" * 100_000, "policy.toml:1"),
    ],
    ids=lambda value: value[:30],
)
def test_an_error_names_its_place_and_the_fix(tmp_path, text, message):
    with pytest.raises(PolicyError) as refusal:
        load(tmp_path, text)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Policy(limts={}), 'did you mean "limits"'),
        (lambda: Limits(memroy=1), 'did you mean "memory"'),
        (lambda: Policy(limits={"memory": object()}), "limits.memory: expected"),
        (lambda: Policy(environment={"A": None}), "environment.A: expected text"),
        (lambda: setattr(Policy().limits, "memory", "lots"), "not a size"),
        (lambda: setattr(Policy(), "preset", "strict"), r"use Policy\(preset"),
        (lambda: Policy.load("/no/such/policy.toml"), "does not exist"),
        (lambda: Policy.load("/dev/zero"), "the most for a policy"),
    ],
)
def test_python_values_are_checked_as_they_are_given(make, message):
    with pytest.raises(PolicyError, match=message):
        make()


def test_a_policy_is_a_plain_value(tmp_path):
    policy = Policy(
        preset="large",
        filesystem={"read": [tmp_path]},
        environment={"TZ": "Asia/Tokyo"},
        languages={"perl": {"file": "main.pl", "run": ["perl", "{source}"]}},
    )
    policy.limits.timeout = "90s"
    assert policy.limits.timeout == 90
    assert (
        policy
        == Policy.from_toml(policy.to_toml())
        == pickle.loads(pickle.dumps(policy))
        != Policy(preset="large")
    )


def test_its_repr_shows_what_is_not_the_default():
    assert repr(Policy()) == "Policy()"
    assert repr(Policy(limits={"timeout": 5})) == "Policy(limits=Limits(timeout=5.0))"
