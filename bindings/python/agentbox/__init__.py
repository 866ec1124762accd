"""Runs the code that an AI agent writes in a fresh Linux sandbox."""

from agentbox import _native, audit
from agentbox._default import exec as exec
from agentbox._default import run
from agentbox.diagnosis import Check, Diagnosis, doctor
from agentbox.errors import Error, HostError, LimitsWarning, PolicyError, RunError
from agentbox.job import Job
from agentbox.policy import Filesystem, Language, Limits, Observe, Policy
from agentbox.recording import AuditLog, Webhook
from agentbox.result import Enforced, Outcome, Result, Usage
from agentbox.sandbox import Sandbox
from agentbox.verification import Component, Probe, Verification, verify
from agentbox.violation import Severity, Violation, ViolationKind

__version__ = _native.version

# Not exec: a star import would hide the built-in.
__all__ = [
    "AuditLog",
    "Check",
    "Component",
    "Diagnosis",
    "Enforced",
    "Error",
    "Filesystem",
    "HostError",
    "Job",
    "Language",
    "Limits",
    "LimitsWarning",
    "Observe",
    "Outcome",
    "Policy",
    "PolicyError",
    "Probe",
    "Result",
    "RunError",
    "Sandbox",
    "Severity",
    "Usage",
    "Verification",
    "Violation",
    "ViolationKind",
    "Webhook",
    "audit",
    "doctor",
    "run",
    "verify",
]
