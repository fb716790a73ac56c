"""Call a tool from a program, and as a model would.

Needs no model and no GPU:  python examples/tools/calculator.py
"""

from toolshed import start_toolkit

with start_toolkit({"calculator": {}}, router_name="calculator_example", ray_address="local") as toolkit:
    print(toolkit.calculator.multiply(6, 7).value)

    with toolkit.episode() as episode:
        print(episode.call("calculator.power", '{"base": 2, "exponent": 10}'))
        mistake = episode.call("calculator.divide", {"a": 1, "b": 0})
        print(f"{mistake.outcome}: {mistake.text}")
