"""LangChain's own checks, and an agent with a scripted model."""

import contextlib
import uuid

import pytest
from deepagents.backends import LocalShellBackend
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests import integration_tests
from manual import claimed_count, run_snippet

import agentbox
from agentbox.integrations.deepagents import AgentboxSandbox

SUITE = integration_tests.SandboxIntegrationTests
BEHIND_DEEPAGENTS = [
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
    "test_write_existing_file_fails",
]


class TestStandard(SUITE):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls):
        with AgentboxSandbox() as backend:
            yield backend

    @pytest.fixture(autouse=True)
    def _expect_failures(self, request):
        if request.node.name in BEHIND_DEEPAGENTS:
            reason = "it fails for deepagents' own backend too"
            request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))


@pytest.mark.parametrize("name", [*BEHIND_DEEPAGENTS, "test_write_new_file"])
def test_each_expected_failure_is_one_for_deepagents_own_backend(name, tmp_path):
    reference = LocalShellBackend(tmp_path, virtual_mode=False, inherit_env=True)
    with pytest.raises(AssertionError) if name in BEHIND_DEEPAGENTS else contextlib.nullcontext():
        getattr(TestStandard(), name)(reference, str(tmp_path / "root"))


class Scripted(GenericFakeChatModel):
    def bind_tools(self, *_, **__):
        return self


def calling(name, **arguments):
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": uuid.uuid4().hex}])


def test_the_count_in_the_docs():
    total = sum(name.startswith("test_") for name in vars(SUITE))
    assert claimed_count("SandboxIntegrationTests") == (total - len(BEHIND_DEEPAGENTS), total)


def test_the_snippet():
    script = [
        calling("write_file", file_path="/workspace/a.py", content="import os; print(6 * 7, os.getcwd())"),
        calling("execute", command="python3 a.py"),
        "Done.",
    ]
    state = run_snippet("deepagents", model=Scripted(messages=iter(script)))["state"]
    assert state["messages"][-2].content.startswith("42 /workspace\n")


async def test_the_model_cannot_lengthen_the_timeout():
    with AgentboxSandbox(agentbox.Policy(limits={"timeout": "0.5s"})) as backend:
        for response in (
            backend.execute("sleep 20", timeout=60),
            await backend.aexecute("sleep 20", timeout=0),
        ):
            assert response.exit_code == 124


def test_a_refusal_is_explained_and_a_long_command_runs():
    with AgentboxSandbox() as backend:
        assert "agentbox: " in backend.execute("touch /usr/marker").output
        assert backend.execute(f"echo {'é' * 200_000} | wc -c").output == "400001\n"
        assert backend.upload_files([("/usr/marker", b"")])[0].error == "permission_denied"


def test_a_long_result_is_set_aside_and_a_bad_command_ends_nothing():
    script = [calling("execute", command="a\0b"), calling("execute", command="seq 100000"), "Done."]
    messages = run_snippet("deepagents", model=Scripted(messages=iter(script)))["state"]["messages"]
    refused, long = (each.content for each in messages if each.type == "tool")
    assert "NUL" in refused
    assert len(long) < 2000 and "/tmp/deepagents/large_tool_results/" in long


async def test_commands_share_a_shell_whose_settings_do_not_reach_the_file_tools():
    with AgentboxSandbox() as box:
        box.execute("cd /tmp; echo text > f; PATH=/nowhere")
        assert (await box.aexecute("echo $PWD $PATH")).output == "/tmp /nowhere\n"
        assert "text" in box.read("/tmp/f").file_data["content"]
        assert [each["path"] for each in (await box.als("/tmp")).entries] == ["/tmp/f"]


async def test_a_file_tool_takes_deepagents_own_options():
    with AgentboxSandbox() as box:
        box.execute("printf 'Text\\ntext\\nTEXT\\n' > f")
        assert len(box.grep("text", "/workspace").matches) == 1
        assert len(box.grep("text", "/workspace", ignore_case=True).matches) == 3
        assert len((await box.agrep("text", "/workspace", ignore_case=True, max_count=2)).matches) == 2
