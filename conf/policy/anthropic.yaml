# Claude, through Anthropic's API.
_target_: toolshed.agent.providers.anthropic_messages.AnthropicProvider
name: anthropic
model: claude-sonnet-5-5
api_key_env: ANTHROPIC_API_KEY # the variable that holds the key
base_url: null
max_tokens: 16384 # a turn, thinking included
max_retries: 6 # of one request, with the server's back-off; after them it is a fault
timeout: 600 # seconds a request
options: {} # more fields of each request, such as {thinking_mode: true}
