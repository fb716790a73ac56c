"""Two replicas serve two slow calls at the same time. Each keeps its own count.

Needs no model and no GPU:  python examples/tools/greeting.py
"""

from concurrent.futures import ThreadPoolExecutor

from toolshed import start_toolkit

TOOLS = {"greeting": {"num_actors": 2}}

with (
    start_toolkit(TOOLS, router_name="greeting_example", ray_address="local") as toolkit,
    ThreadPoolExecutor() as threads,
):
    for result in threads.map(toolkit.greeting.slow_greet, ["Ada", "Grace"]):
        print(result)
