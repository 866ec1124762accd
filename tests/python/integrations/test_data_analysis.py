"""An ordinary job on a 200 MB table fits the limits that MCP and the adapters have by default."""

import json
import random

import agents
import pytest
from agents.sandbox import Manifest
from agents.sandbox.entries import LocalFile
from agents.testing import ScriptedModel, assistant_message, function_call
from mcp import Client, StdioServerParameters
from support import COMMAND

from agentbox.integrations.deepagents import AgentboxSandbox
from agentbox.integrations.openai_agents import AgentboxSandboxClient, AgentboxTools
from agentbox.integrations.smolagents import AgentboxExecutor

pytestmark = pytest.mark.slowest

JOB = """
import pandas as pd, seaborn as sns
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_score

raw = pd.read_csv(SOURCE, parse_dates=["day"])
clean = raw.dropna(subset=["price"]).assign(region=lambda table: table.region.str.strip().str.title())
clean["total"] = clean.price * clean.units
sns.histplot(clean, x="total", hue="region", bins=30).figure.savefig("totals.png")
features = pd.get_dummies(clean[["price", "units", "total", "region"]])
forest = RandomForestClassifier(4, max_depth=4, max_samples=50_000, n_jobs=-1)
score = cross_val_score(forest, features, clean.returned, cv=2, n_jobs=-1).mean()
clean.to_csv("clean.csv", index=False)
print("rows", len(clean), "learned", score > 0.9)
"""
ROWS = 2_500_000
DONE = f"rows {ROWS - ROWS // 50} learned True"
WRITTEN = "New or changed files: clean.csv (too large to return), totals.png."


def job(source):
    return JOB.replace("SOURCE", repr(source))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    chance = random.Random(0)
    path = tmp_path_factory.mktemp("data") / "sales.csv"
    with path.open("w") as file:
        file.write("id,day,region,customer,price,units,returned,note\n")
        for row in range(ROWS):
            price = chance.random() * 100
            region = ("north", " South", "EAST ", "west")[row % 4]
            file.write(
                f"{row},2026-{row % 12 + 1:02}-{row % 28 + 1:02},{region},user{row * 7 % 999_983}@example.com,"
                f'{f"{price:.2f}" if row % 50 else ""},{row % 9},{price > 80},"order {row}, by post"\n'
            )
    assert path.stat().st_size > 200_000_000
    yield path
    path.unlink()


async def test_through_mcp(table, tmp_path):
    (tmp_path / "out").mkdir()
    flags = ["mcp", "--read", f"{table.parent}:/data", "--write", "out:/out"]
    async with Client(StdioServerParameters(command=str(COMMAND), args=flags)) as mcp:
        text, image = (await mcp.call_tool("run_code", {"code": job("/data/sales.csv")})).content
        assert DONE in text.text and WRITTEN in text.text and "limit" not in text.text
        assert image.mime_type == "image/png"
        assert not (await mcp.call_tool("run_command", {"command": "cp clean.csv /out"})).is_error
    assert (tmp_path / "out/clean.csv").stat().st_size > 200_000_000
    (tmp_path / "out/clean.csv").unlink()


def test_through_smolagents(table):
    with AgentboxExecutor() as executor:
        executor.session.upload(table, "sales.csv")
        logs = executor(job("sales.csv")).logs
    assert DONE in logs and WRITTEN in logs and "[image/png, " in logs


async def test_through_openais_code_tool(table):
    call = function_call("run_python", {"code": job("sales.csv")}, call_id="p")
    model = ScriptedModel([[call], [assistant_message("Done.")]])
    with AgentboxTools() as box:
        box.session.write_file("sales.csv", table.read_bytes())
        agent = agents.Agent("analyst", model=model, tools=[box.code_tool()])
        await agents.Runner.run(agent, "Go.", run_config=agents.RunConfig(tracing_disabled=True))
    output = json.dumps(model.calls[1].input[-1]["output"])
    assert DONE in output and WRITTEN in output and "data:image/png" in output


async def test_through_openais_sandbox_client(table, monkeypatch):
    monkeypatch.chdir(table.parent)
    manifest = Manifest(entries={"sales.csv": LocalFile(src=table.name)})
    async with await AgentboxSandboxClient().create(manifest=manifest) as session:
        result = await session.exec("python3", "-c", job("sales.csv"), shell=False)
    assert DONE in result.stdout.decode(), result.stderr


def test_through_deepagents(table):
    with AgentboxSandbox() as box:
        files = [
            ("/workspace/sales.csv", table.read_bytes()),
            ("/workspace/job.py", job("sales.csv").encode()),
        ]
        assert not any(each.error for each in box.upload_files(files))
        assert DONE in box.execute("python3 job.py").output
        assert len(box.download_files(["/workspace/clean.csv"])[0].content) > 200_000_000
