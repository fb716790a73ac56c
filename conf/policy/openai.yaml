# OpenAI's Responses API.
_target_: toolshed.agent.providers.openai_responses.OpenAIProvider
name: openai
model: gpt-5.5
api_key_env: OPENAI_API_KEY # the variable that holds the key
base_url: null
max_tokens: 16384 # a turn, reasoning included
temperature: null # reasoning models take none
max_retries: 6 # of one request, with the server's back-off; after them it is a fault
timeout: 600 # seconds a request
options: {} # more fields of each request, such as {reasoning_effort: low}
