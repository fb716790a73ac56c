"""Ask a model about an image, and watch it use the tools.

export OPENAI_API_KEY=...
python examples/agentic.py --config vision_minimal --image photo.jpg "How long is the sofa?"
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from toolshed import ToolshedError, load_tool_configs, start_toolkit
from toolshed.agent import create_provider, create_tool_agent
from toolshed.agent.providers import PROVIDERS
from toolshed.agent_step_types import AgentStep
from toolshed.images import load_image
from toolshed.prompts import SYSTEM_PROMPT


def show(step: AgentStep) -> None:
    if step["type"] == "reasoning":
        print(f"[{step['iteration']}] {step['message']}")
    elif step["type"] == "tool_executing":
        print(f"[{step['iteration']}] -> {step['tool_name']} {step['arguments']}")
    elif step["type"] == "tool_result":
        print(f"[{step['iteration']}] <- {step['result']}{' (with an image)' if step['has_image'] else ''}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Ask a model about an image, and watch it use the tools.")
    parser.add_argument("question")
    parser.add_argument("--provider", default="openai", choices=[p for p in PROVIDERS if p != "scripted"])
    parser.add_argument("--model", help="default: the provider's")
    parser.add_argument("--base-url", help="the model server's address; default: the provider's")
    parser.add_argument("--config", default="vision_minimal", help="a JSON file, or a built-in tool set")
    parser.add_argument("--image", action="append", default=[], help="may be given several times")
    parser.add_argument("--max-iterations", type=int, default=8)
    parser.add_argument("--ray-address", help="default: the Ray on this machine, or else a new one")
    args = parser.parse_args(argv)

    settings = {"model": args.model, "base_url": args.base_url}
    provider = create_provider(args.provider, **{key: value for key, value in settings.items() if value})
    provider.check()  # a missing key or a bad image is reported before any tool loads
    images = [load_image(path) for path in args.image]

    with start_toolkit(
        load_tool_configs(args.config), "agentic_example", ray_address=args.ray_address
    ) as toolkit:
        agent = create_tool_agent(toolkit, provider)
        session = agent.create_session("example")
        session.add_system_message(SYSTEM_PROMPT)
        session.add_user_message(args.question, images)
        result = agent.get_response("example", args.max_iterations, step_callback=show)
        agent.close()
    print(result["response"])
    return 0 if result["stop_reason"] == "answered" else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ToolshedError as error:
        sys.exit(f"Error: {error}")
