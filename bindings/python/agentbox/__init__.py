"""Runs the code that an AI agent writes in a fresh Linux sandbox."""

from agentbox import _native
from agentbox._default import exec as exec
from agentbox._default import run
from agentbox.diagnosis import Check, Diagnosis, doctor
from agentbox.errors import Error, HostError, LimitsWarning, PolicyError, RunError
from agentbox.job import Job
from agentbox.policy import Filesystem, Language, Limits, Policy
from agentbox.result import Enforced, Outcome, Result, Usage
from agentbox.sandbox import Sandbox

__version__ = _native.version

# Not exec: a star import would hide the built-in.
__all__ = [
    "Check",
    "Diagnosis",
    "Enforced",
    "Error",
    "Filesystem",
    "HostError",
    "Job",
    "Language",
    "Limits",
    "LimitsWarning",
    "Outcome",
    "Policy",
    "PolicyError",
    "Result",
    "RunError",
    "Sandbox",
    "Usage",
    "doctor",
    "run",
]
