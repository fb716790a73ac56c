"""Run Python in the sandbox: from a program, and as the tool that a model calls.

Needs no model and no GPU:  python examples/tools/code_executor.py
"""

import numpy as np

from toolshed import CodeExecutor, start_toolkit

TOOLS = {"calculator": {}, "code_executor": {"timeout": 600, "args": {"timeout": 30}}}

with start_toolkit(TOOLS, router_name="code_example", ray_address="local") as toolkit:
    # A program's executor keeps its variables. Tools give it bare values.
    with CodeExecutor(toolkit.router_name) as executor:
        executor.exec("square = toolkit.calculator.add(9, 16)")
        print(executor.exec("math.sqrt(square)"))

    # The tool starts afresh each time, with the episode's variables.
    depth = np.array([[1.0, 1.5], [3.0, 3.5]])
    with toolkit.episode(variables={"depth_map": depth, "mask": depth < 2}) as episode:
        print(episode.call("code_executor.eval", {"expression": "float(depth_map[mask].mean())"}))

        # What the sandbox refuses is an answer that the model can learn from.
        refused = episode.call("code_executor.exec", {"code": "import subprocess\nsubprocess.run('ls')"})
        print(refused.outcome, refused.text, sep="\n")
