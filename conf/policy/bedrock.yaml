# Claude, through Amazon Bedrock. It signs in with AWS_BEARER_TOKEN_BEDROCK or AWS's usual credentials.
_target_: toolshed.agent.providers.anthropic_messages.BedrockProvider
name: bedrock
model: global.anthropic.claude-sonnet-5-5
aws_region: null # by default AWS_REGION, or the profile's
aws_profile: null
base_url: null
max_tokens: 16384 # a turn, thinking included
max_retries: 6 # of one request, with the server's back-off; after them it is a fault
timeout: 600 # seconds a request
options: {} # more fields of each request, such as {thinking_mode: true}
