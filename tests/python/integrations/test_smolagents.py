"""CodeAgent with a scripted model, and what may cross between it and its cell."""

import datetime
import fractions
import os
import pickle

import pytest
from manual import run_snippet
from PIL import Image
from smolagents import ChatMessage, CodeAgent, FinalAnswerTool, Model, tool
from smolagents.local_python_executor import InterpreterError
from support import eventually

import agentbox
from agentbox.integrations.smolagents import AgentboxExecutor


class Scripted(Model):
    def __init__(self, *steps):
        super().__init__()
        self.steps, self.seen = iter(steps), ""

    def generate(self, messages, **_):
        self.seen = str(messages[-1].content)
        return ChatMessage("assistant", f"<code>\n{next(self.steps)}\n</code>")


@tool
def rate(currency: str) -> float:
    """The rate of a currency.

    Args:
        currency: Its code.
    """
    return {"EUR": 1.5}[currency]


@pytest.fixture
def executor():
    with AgentboxExecutor(agentbox.Policy(limits={"timeout": "5s"})) as opened:
        opened.send_tools({"final_answer": FinalAnswerTool(), "echo": lambda value: value, "pid": os.getpid})
        yield opened


def test_the_snippet():
    model = Scripted(
        "total = sum(prices); print('so far', total)", "final_answer(total * rate(currency='EUR'))"
    )
    found = run_snippet("smolagents", model=model, tools=[rate])
    assert found["answer"] == 42.0 and "so far 28" in model.seen
    assert found["agent"].python_executor.session.closed


def test_the_model_sees_an_error_and_goes_on():
    model = Scripted("x = 1; rate('XXX')", "final_answer(x)")
    with CodeAgent([rate], model, executor=AgentboxExecutor()) as agent:
        assert agent.run("Go.") == 1
    assert "XXX" in model.seen


def test_a_managed_agent_is_called_on_the_host():
    helper = CodeAgent(
        [],
        Scripted("final_answer('from the helper')"),
        executor=AgentboxExecutor(),
        name="helper",
        description="Helps.",
    )
    with (
        helper,
        CodeAgent(
            [],
            Scripted("final_answer(helper(task='Help.'))"),
            executor=AgentboxExecutor(),
            managed_agents=[helper],
        ) as agent,
    ):
        assert "from the helper" in agent.run("Go.")


@pytest.mark.parametrize(
    "value",
    [
        None,
        True,
        10**30,
        "é\0\ud800",
        b"\xff",
        1j,
        (1, [2, {3}]),
        {(1, 2): {"dict": 1}},
        datetime.date(2026, 1, 2),
        "x" * 3_000_000,
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_keeps_its_type(executor, value):
    executor.send_variables({"given": value})
    done = executor("final_answer(echo(given))")
    assert done.is_final_answer and done.output == value and type(done.output) is type(value)


def test_images_arrays_and_other_objects(executor):
    executor.send_variables({"picture": Image.new("RGB", (3, 2), "red"), "half": fractions.Fraction(1, 2)})
    picture, array, whole = executor(
        "import numpy; final_answer([picture, numpy.arange(2), half * 2])"
    ).output
    assert (picture.size, picture.getpixel((0, 0)), array, whole) == ((3, 2), (255, 0, 0), [0, 1], "1")


def test_nothing_from_the_cell_is_unpickled(executor, tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "marker"),)

    pickled = pickle.dumps(Marker())
    forged = f"""if 1:
        import base64, json
        value = {{"pickle": base64.b64encode({pickled!r}).decode()}}
        _smolagents_tool("final_answer", json.dumps({{"list": [{{"list": [value]}}, {{"dict": []}}]}}))
    """
    with pytest.raises(InterpreterError, match="no type that may leave a cell"):
        executor(forged)
    assert not (tmp_path / "marker").exists()
    pickle.loads(pickled)
    assert (tmp_path / "marker").exists()


def test_the_final_answer_ends_the_step(executor):
    done = executor("print('before')\ntry: final_answer(answer=1)\nexcept Exception: pass\nprint('after')")
    assert (done.output, done.logs, done.is_final_answer) == (1, "before\n", True)
    done = executor("import os; pid() != os.getpid(), os.listdir()")
    assert (done.output, done.is_final_answer) == ("(True, [])", False)


def test_the_logs_have_displays_files_and_limits_and_the_value_is_not_repeated(executor):
    rich = "class Rich:\n def __repr__(self): return text\n def _repr_html_(self): return '<b>words</b>'\n"
    done = executor(rich + "text = 'plain'; display(42); open('made', 'w').close(); Rich()")
    assert (done.logs, done.output) == ("42\nNew or changed files: made.\n", "plain")
    assert executor("text = '<Rich object>'; Rich()").logs == "words\n"
    assert executor("len(echo('x' * 500_000))").logs == ""
    assert "(the limit is 1MiB)" in executor("print('x' * (2 << 20))").logs
    assert "5 s for each call" in executor.instructions()


def test_tools_and_variables_outlive_a_crash(executor):
    executor.send_variables({"given": 7})
    with pytest.raises(InterpreterError, match="exited with 3"):
        executor("import os; os._exit(3)")
    assert executor("final_answer(given)").output == 7


def test_a_variable_that_cannot_be_sent_is_named_as_such(executor):
    with pytest.raises(agentbox.PolicyError, match="cannot be sent"):
        executor.send_variables({"function": lambda: None})


def test_an_idle_session_is_renewed_with_its_files_tools_and_variables():
    with AgentboxExecutor(agentbox.Policy(limits={"session_idle": "0.5s"})) as executor:
        executor.send_tools({"rate": rate})
        executor.send_variables({"amount": 28})
        executor("!echo EUR >currency")
        look = "amount * rate(open('currency').read().strip())"
        eventually(lambda: executor.session.closed)
        with pytest.raises(InterpreterError, match="session_idle"):
            executor(look)
        assert executor(look).output == "42.0"
        eventually(lambda: executor.session.closed)
        executor.send_tools({"rate": rate})
        assert executor(look).output == "42.0"
