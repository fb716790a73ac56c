# Double Interactive RL; see docs/dirl.md. A recipe fills in these keys. `tools` are all the tools, `policy` is
# the teacher, and `data` holds the held-out questions.
defaults:
  - toolshed_base
  - _self_
  - recipe: null
  - override pipeline: dirl

out: outputs/dirl-${recipe.name}-seed${recipe.seed}
stages: [pointing, teacher, sft, rl, eval] # those that are finished are skipped

recipe:
  name: null
  seed: 0
  model: null # the base model: a folder, a hub id, or {_target_: a function that builds it}
  system_prompt: null # the text before the schemas, in every stage; null is Toolshed's own
  limits: {max_turns: 8, max_calls_per_turn: 8, max_reply_chars: 2048}
  student: {} # the policy that runs a checkpoint, without `model`
  concurrency: 16 # episodes in flight, for traces and evaluation
  keep: # a trace is good if it has made `calls` calls and its reward is above that of its task, or `reward`
    reward: 0.5
    boxes: 0.3
    grasp: 0.8 # an NCE below 2
    calls: 0

  # Each `data` takes the keys of the `data` group, or {_target_: a function that writes a table}.
  pointing:
    functions: []
    data: {}
    trainer: {}
    gpus: 0
    traces: null # stop at this many good ones; null asks every question
    temperature: 0.0
  teacher:
    data: {}
    traces: null
    max_tokens: null # input and output, over the whole stage
    max_dollars: null
    price: {input: null, output: null} # dollars a million tokens
  sft:
    ratio: [1, 3] # pointing to teacher; a 0 leaves that stage out
    balance: true
    data: {path: null, repository: null, revision: null} # a ShareGPT set, in place of both stages' traces
    trainer: {}
    gpus: 0
    llama_factory: {} # more keys for the exported llama_factory.yaml
  rl:
    model: null # start from this checkpoint, not from that of `sft`
    data: {}
    trainer: {}
    gpus: 0
  evaluate: [sft, rl] # also base, no_tools, teacher and pointing
