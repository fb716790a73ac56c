# @package _global_
# The SpaceTools paper's recipe: a trainer node and a tool node, with 8 GPUs of 80 GB each. It has not run on GPUs.
# Name the questions of each stage, the teacher's spending limit and verl's Python; see docs/dirl.md.
defaults:
  - override /tools: paper_training
  - override /cluster: paper
  - override /policy: paper_teacher
  - override /data: paper
  - _self_

recipe:
  name: paper
  model: Qwen/Qwen2.5-VL-3B-Instruct
  concurrency: 64
  student:
    _target_: toolshed.model_server.ServedProvider
    name: served
    engine: vllm
    gpus: 1
    python: ${recipe.rl.trainer.python}
    max_tokens: 4096
    temperature: 0.0

  pointing:
    functions: [roborefer.detect_one]
    gpus: 8
    traces: 2000
    trainer:
      _target_: toolshed.integration.verl_launch.train
      python: ${recipe.rl.trainer.python}
      freeze_vision: true
      settings:
        data: &data {train_batch_size: 64, max_prompt_length: 8192, max_response_length: 8192}
        algorithm: &algorithm {use_kl_in_reward: false, norm_adv_by_std_in_grpo: true}
        actor_rollout_ref: &workers
          actor:
            optim: {lr: 1.0e-6, clip_grad: 1.0}
            ppo_mini_batch_size: 64 # one update a step
            ppo_micro_batch_size_per_gpu: 2
            use_kl_loss: true
            kl_loss_coef: 0.01
            kl_loss_type: low_var_kl
            entropy_coeff: 0
            clip_ratio: 0.2
          ref: {log_prob_micro_batch_size_per_gpu: 2}
          rollout:
            name: vllm
            n: 5
            temperature: 1.0
            tensor_model_parallel_size: 1
            log_prob_micro_batch_size_per_gpu: 2
        trainer: {total_epochs: 15}
      overrides: []

  teacher:
    traces: 6000

  sft:
    gpus: 1
    trainer:
      _target_: toolshed.integration.trl.train_sft
      freeze: [vision, projector]
      processor_options: {max_pixels: 262144}
      settings:
        max_steps: 3000
        per_device_train_batch_size: 1
        gradient_accumulation_steps: 8
        learning_rate: 2.0e-5
        lr_scheduler_type: cosine
        warmup_steps: 0.1
        bf16: true
        max_length: 8192

  rl:
    gpus: 8
    trainer:
      _target_: toolshed.integration.verl_launch.train
      python: null # of the environment that has verl, vLLM and Toolshed; stage 1 and `student` use it too
      freeze_vision: true
      settings:
        data: *data
        algorithm: *algorithm
        actor_rollout_ref: *workers
        trainer: {total_epochs: 1}
      overrides: []
