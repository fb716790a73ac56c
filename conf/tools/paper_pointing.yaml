# The one function of the paper's first stage.
defaults:
  - _self_
  - recipes/roborefer@roborefer.env_recipe

roborefer:
  timeout: 600
  gpu_memory_gb: 20
  args: {model_path: Zhoues/RoboRefer-8B-SFT, no_output_image: true, exclude_methods: [detect_all]}
