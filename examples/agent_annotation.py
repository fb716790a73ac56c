"""Have a model annotate a folder with the tools, in a form of your own, and read what it saved.

    export OPENAI_API_KEY=...
    python examples/agent_annotation.py data.path=photos

The arguments go to `toolshed annotate`, so `policy=anthropic tools=gpu_open` changes the model and the tools.
"""

import json
import subprocess
import sys
from pathlib import Path

from toolshed.records import RunFolder

SCHEMA = {
    "type": "object",
    "properties": {"nearest": {"type": "string"}, "distance_m": {"type": "number", "minimum": 0}},
    "required": ["nearest", "distance_m"],
}
OUT = "outputs/nearest"

schema = Path(f"{OUT}.schema.json")
schema.parent.mkdir(exist_ok=True)
schema.write_text(json.dumps(SCHEMA))
settings = [
    "policy=openai",
    "pipeline.agent.instruction='Name the nearest object, and measure its distance.'",
    f"pipeline.agent.schema={schema}",
]
done = subprocess.run(
    [sys.executable, "-m", "toolshed.launch", "annotate", *settings, *sys.argv[1:], f"out={OUT}"]
)
if done.returncode:
    sys.exit(done.returncode)  # the same command resumes

for record in RunFolder(OUT).records():
    print(record["id"], record["output"]["data"], f"after {len(record['calls'])} calls")
