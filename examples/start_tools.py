"""Start tools and keep them up, for call_tools.py and contention.py to use from other terminals.

Needs no model and no GPU:  python examples/start_tools.py
The command `toolshed-launch --config FILE` does the same from a JSON or YAML file.
"""

from toolshed import start_toolkit

TOOLS = {"calculator": {}, "greeting": {"num_actors": 2}}

with start_toolkit(TOOLS, router_name="examples") as toolkit:
    print(f"Running: {', '.join(toolkit.get_active_tools())}.")
    input("Press Enter to stop them.\n")
