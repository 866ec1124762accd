"""A shell executor, a code tool and a sandbox client for the OpenAI Agents SDK."""

from agentbox.integrations.openai_agents._client import AgentboxSandboxClient
from agentbox.integrations.openai_agents._tools import AgentboxTools

__all__ = ["AgentboxSandboxClient", "AgentboxTools"]
