"""Let any vision-language model use the tools."""

from toolshed.agent.limits import Limits
from toolshed.agent.messages import Message, ToolCall, Usage
from toolshed.agent.providers import (
    Provider,
    ProviderFault,
    RequestRejected,
    create_provider,
    provider_from_config,
)
from toolshed.agent.providers.scripted import ScriptedProvider
from toolshed.agent.rollout import run_episode
from toolshed.agent.session import ConversationSession
from toolshed.agent.tool_agent import ToolAgent, create_tool_agent
from toolshed.agent.trajectory import Trajectory

__all__ = [
    "ConversationSession",
    "Limits",
    "Message",
    "Provider",
    "ProviderFault",
    "RequestRejected",
    "ScriptedProvider",
    "ToolAgent",
    "ToolCall",
    "Trajectory",
    "Usage",
    "create_provider",
    "create_tool_agent",
    "provider_from_config",
    "run_episode",
]
