# @package _global_
# The stage `rl` alone, with the real verl trainer and the fake tools.
stages: [rl]
tools:
  pointer: {import_path: "tests.dirl.fakes:FakePointer", timeout: 600}
  judge: {import_path: "tests.dirl.fakes:FakeJudge", timeout: 600}
recipe:
  name: on_verl
  model: ./base
  rl:
    model: ./base
    gpus: 1
    data: {_target_: tests.dirl.fakes.questions, count: 2}
    trainer:
      _target_: toolshed.integration.verl_launch.train
      python: null
      overrides:
        - actor_rollout_ref.rollout.name=vllm
        - actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu=1
        - actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=1
