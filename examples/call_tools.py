"""Call tools that another process has started.

Run start_tools.py in another terminal, then:  python examples/call_tools.py
"""

from toolshed import get_toolkit

toolkit = get_toolkit("examples")
print([schema["function"]["name"] for schema in toolkit.export_openai_schemas()])

for _ in range(2):  # a pure call is computed once, whichever process asks
    result = toolkit.calculator.multiply(6, 7)
    print(f"{result.text} ({result.info.source})")

mistake = toolkit.call_tool("calculator", "divide", a=1, b=0)  # a failure is a result, not an exception
print(f"{mistake.outcome}: {mistake.text}")
