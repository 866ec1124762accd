"""Registers tools while the host runs, and follows a new agent from provisional to trusted to quarantined."""

import tempfile
from pathlib import Path

import agentbox

TOTAL = "print(sum(map(int, open('/data/sales/amounts'))))"
SUBVERTED = "import ctypes; ctypes.CDLL(None).unshare(0)"


def main(folder: Path) -> None:
    (folder / "data/sales").mkdir(parents=True)
    (folder / "data/sales/amounts").write_text("40\n2\n")
    store = folder / "agents.db"
    ceiling = agentbox.Policy(
        filesystem={"read": f"{folder}/data:/data"},
        risk={"tier": 2},
        provisional={"store": store, "promote_after": 3},
    )

    def report(text: str) -> None:
        print(f"{agentbox.agents.list(store)[0].standing}: {text}")

    with agentbox.Sandbox(ceiling, audit_log=folder / "audit.jsonl") as box:
        for tool in (
            agentbox.Manifest("sales", read=folder / "data/sales", limits={"timeout": "20s"}),
            agentbox.Manifest("fetch", allow="example.com"),
        ):
            withheld = box.register_tool(tool)
            print(f"registered {tool.name}; withheld: {'; '.join(withheld) or 'nothing'}")

        for _ in range(3):
            report(box.run(TOTAL, agent="analyst", tool="sales").check().stdout.strip())
        report("tried " + box.run(SUBVERTED, agent="analyst", tool="sales").violations[0].target)
        report("the next call " + box.run(TOTAL, agent="analyst", tool="sales").summary())

    print("history:", "; ".join(event.reason for event in agentbox.agents.history(store)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
