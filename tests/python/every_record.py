"""An audit log with each type of record that surface.py's commands do not write, and with the rarer keys."""

from pathlib import Path

import pytest
from support import command, make_key, swallowing
from test_incidents import SECRET, deliveries, receiver
from test_inspection import TOKEN

import agentbox
from agentbox import Policy, audit


def record_a_session(log):
    tools = {"works": len, "fails": lambda: 1 / 0}
    with agentbox.Sandbox(audit_log=log) as box, box.session(tools=tools) as session:
        session.run("works('a')").check()
        session.run("fails()")
        session.run("class Page:\n    def _repr_html_(self): return '<p>'\nPage()").check()
        session.run("import os; os._exit(1)")
        session.write_file("a", "")
        with pytest.raises(agentbox.PolicyError, match="cwd"):
            session.exec(["true"], cwd="/missing")


def record_a_tool_of_an_agent(log, store):
    policy = Policy(provisional={"store": store}, scan={"mode": "flag"})
    with agentbox.Sandbox(policy, audit_log=log) as box:
        box.register_tool(agentbox.Manifest("echo", programs="echo"))
        box.run(f"key = {TOKEN!r}", agent="a").check()
        box.exec(["echo"], tool="echo", agent="a", agent_version="1").check()


def record_an_incident(log):
    with (
        receiver() as hook,
        agentbox.Sandbox(audit_log=log, webhook=agentbox.Webhook(hook.url, SECRET)) as box,
    ):
        box.run(swallowing("open('/usr/marker', 'w')"))
        [delivery] = deliveries(log)
    audit.respond(log, delivery["incident"], by="operator", action="none")


def record_reviews(log, key):
    signed = agentbox.AuditLog(log, key=key)
    audit.review_policy(signed, Policy(), by="operator", note="fine")
    audit.record_finding(signed, "a gap", by="operator", fix="closed")


def record_streamed_input(log):
    command("exec", "--audit-log", log, "--", "cat", stdin=None, input="later")


def every_record(folder):
    log = Path(folder, "every-record")
    record_a_session(log)
    with log.open("a") as torn:
        torn.write('{"version":1')
    record_a_tool_of_an_agent(log, Path(folder, "standings.db"))
    record_an_incident(log)
    record_streamed_input(log)
    record_reviews(log, make_key(Path(folder, "key.pem")))
    return audit.show(log)
