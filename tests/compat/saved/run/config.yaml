tools:
  vision_ops: {}
cluster:
  kind: local
pipeline:
  _target_: toolshed.pipelines.evaluate.Eval
  repeats: 1
  seed: 0
  system_prompt: Answer yes or no.
  functions: null
  check_schemas: true
  hide_tool_images: false
  replay: null
  limits:
    max_turns: 8
    max_calls_per_turn: 8
    max_reply_chars: 2048
    max_total_tokens: null
    max_image_pixels: 2000000
  concurrency: 16
  retries: 2
  repeat_side_effects: false
data:
  name: generated
  path: questions.csv
  benchmarks: []
  repository: null
  revision: null
  limit: null
  seed: 0
  task: null
  image_root: null
  columns:
    question: null
    answer: null
    image: null
    choices: null
    type: null
    task: null
    id: null
    system: null
  scenes: 20
policy:
  _target_: toolshed.agent.ScriptedProvider
  name: scripted
  replies: script:reply
  delay: 0.0
tracing:
  weave: false
  wandb: false
  project: toolshed
  entity: null
  name: null
  group: null
  tags: []
  offline: false
  sample: 1.0
  table_rows: 100
  patience_s: 5.0
out: run
shard:
  index: 0
  count: 1
