"""Spans, through OpenTelemetry's own SDK."""

import asyncio

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support import swallowing, unconfined

import agentbox


@pytest.fixture
def spans(monkeypatch):
    exporter = InMemorySpanExporter()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(
        trace, "get_tracer_provider", lambda: provider
    )  # The global one can be set only once.
    return exporter.get_finished_spans


def test_a_call_is_a_child_span_with_its_violations_and_no_content(box, spans):
    with trace.get_tracer("test").start_as_current_span("step") as parent:
        box.run(
            swallowing("open('/usr/probe', 'w')", "time.sleep(0.1)") + "print('private'); exit(3)",
            agent="coder",
        )
    span, _ = spans()
    assert (span.name, span.parent.span_id) == ("agentbox.run", parent.get_span_context().span_id)
    expected = {
        "agent": "coder",
        "language": "python",
        "outcome": "exited",
        "exit_code": 3,
        "isolation": "container",
    }
    assert {name: span.attributes[f"agentbox.{name}"] for name in expected} == expected
    assert span.end_time - span.start_time >= span.attributes["agentbox.wall_seconds"] * 1e9
    assert [event.attributes["agentbox.violation.target"] for event in span.events] == ["/usr/probe"]
    assert not span.status.is_ok
    assert "private" not in span.to_json()


def test_every_way_to_call_has_a_span(box, spans):
    asyncio.run(box.aexec(["true"]))
    list(box.map(["", agentbox.Job(argv=["true"])]))
    with pytest.raises(agentbox.PolicyError):
        box.run("", language="no such")
    assert [(span.name[9:], span.attributes.get("error.type")) for span in spans()] == [
        ("exec", None), ("run", None), ("exec", None), ("run", "PolicyError"),
    ]  # fmt: skip


def test_a_program_that_does_not_trace_does_not_import_the_api():
    assert (
        unconfined("import agentbox, sys; agentbox.run(''); print('opentelemetry' in sys.modules)") == "False"
    )
