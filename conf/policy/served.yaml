# A checkpoint, behind a server that the run starts on GPUs of its own and stops afterwards.
_target_: toolshed.model_server.ServedProvider
name: served
model: ??? # a checkpoint's folder or a hub id
engine: sglang # or vllm, or transformers
gpus: 1 # the model is split over them; 0 runs transformers on the CPU
python: null # of the engine's environment; by default this one
args: [] # more of the engine's flags, such as ['--mem-fraction-static', 0.8]
start_timeout: 1200 # seconds
tool_calls: hermes # calls are text, as in training. native: the server parses them.
tools_prompt: null # for hermes: your own text about the tools, with {tools} where the schemas go
max_tokens: 4096 # a turn
temperature: 0.0
max_retries: 3 # of one request; after them it is a fault
timeout: 600 # seconds a request
options: {} # more fields of each request, such as {top_k: 20}
