"""Let any vision-language model use the tools."""

from toolshed.agent.checkpoint import Checkpoint
from toolshed.agent.limits import Limits
from toolshed.agent.messages import Message, ToolCall, Usage
from toolshed.agent.prompt import PromptSpec
from toolshed.agent.providers import (
    Provider,
    ProviderFault,
    RequestRejected,
    create_provider,
    provider_from_config,
)
from toolshed.agent.providers.scripted import ScriptedProvider
from toolshed.agent.rollout import Rollout, run_episode
from toolshed.agent.session import ConversationSession
from toolshed.agent.tool_agent import ToolAgent, create_tool_agent
from toolshed.agent.trajectory import Trajectory

__all__ = [
    "Checkpoint",
    "ConversationSession",
    "Limits",
    "Message",
    "PromptSpec",
    "Provider",
    "ProviderFault",
    "RequestRejected",
    "Rollout",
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
