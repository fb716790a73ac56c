# A server started with `transformers serve`.
_target_: toolshed.agent.providers.chat_completions.TransformersProvider
name: transformers
model: null # by default the server's only one
base_url: http://localhost:8000/v1
api_key_env: null # the variable that holds the key, if the server wants one
tool_calls: hermes # native: the server parses calls. hermes: calls are text, as in training.
tools_prompt: null # for hermes: your own text about the tools, with {tools} where the schemas go
max_tokens: 4096 # a turn
temperature: 0.0
max_retries: 6 # of one request, with the server's back-off; after them it is a fault
timeout: 600 # seconds a request
options: {} # more fields of each request, such as {top_k: 20}
