"""An agent loop: ask a model for code, run it, and show the model what went wrong until it works.

agent_loop.cpp is the same in C++.
"""

import sys

import agentbox


def ask_model(conversation: str) -> str:
    """A scripted model, so that this runs with no API key. It misspells a column until it sees the error."""
    column = "amount" if "KeyError" in conversation else "Amount"
    return (
        "import csv\n"
        f"total = sum(int(row['{column}']) for row in csv.DictReader(open('sales.csv')))\n"
        "print(total, file=open('total.txt', 'w'))\n"
    )


def solve() -> int:
    policy = agentbox.Policy(limits={"timeout": "10s", "memory": "256MiB"})
    data = {"sales.csv": "item,amount\ntea,30\ncake,12\n"}
    conversation = "Add up sales.csv, and write the sum to total.txt.\n"
    with agentbox.Sandbox(policy) as box:
        for attempt in range(1, 4):
            result = box.run(ask_model(conversation), files=data)
            print(f"attempt {attempt}: the program {result.summary()}")
            if result.ok and "total.txt" in result.files:
                print("total:", result.files["total.txt"].decode(), end="")
                return 0
            conversation += result.stderr
    return 1


if __name__ == "__main__":
    sys.exit(solve())
