# @package _global_
# All four stages on a CPU, with no download; see docs/dirl-tiny.md.
defaults:
  - override /tools: tiny
  - override /policy: tiny_teacher
  - _self_

data: &distance
  _target_: toolshed.pipelines.dirl.tiny.write_questions
  kind: distance
  split: held_out
  count: 300
  seed: ${recipe.seed}

recipe:
  name: tiny
  system_prompt: Use the tools, then answer.
  limits: {max_turns: 4, max_calls_per_turn: 2}
  concurrency: 64
  keep: {calls: 1}
  student:
    _target_: toolshed.agent.providers.local.LocalProvider
    name: local
    max_tokens: 24
    batch_size: 64
    gpus: 0

  model:
    _target_: toolshed.pipelines.dirl.tiny.make_model
    seed: ${recipe.seed}
    system_prompt: ${recipe.system_prompt}
    dialogues: 320
    warm_up:
      _target_: toolshed.integration.trl.train_sft
      _partial_: true
      settings: {max_steps: 160, per_device_train_batch_size: 16, learning_rate: 3.0e-3, warmup_steps: 10}

  pointing:
    functions: [pointer.detect_one]
    data: {<<: *distance, kind: pointing, split: pointing, count: 96}
    traces: 14
    trainer:
      _target_: toolshed.integration.trl.train_grpo
      settings: &grpo
        max_steps: 20
        per_device_train_batch_size: 32
        num_generations: 4
        max_completion_length: 96
        learning_rate: 5.0e-4

  teacher:
    data: {<<: *distance, split: teacher, count: 64}
    traces: 40  # with more of them and longer SFT, nothing is left for RL to learn

  sft:
    trainer:
      _target_: toolshed.integration.trl.train_sft
      settings:
        max_steps: 130
        per_device_train_batch_size: 8
        learning_rate: 4.0e-3
        lr_scheduler_type: cosine
        warmup_steps: 0.1

  rl:
    data: {<<: *distance, split: rl, count: 800}
    trainer:
      _target_: toolshed.integration.trl.train_grpo
      settings: {<<: *grpo, max_steps: 100}
