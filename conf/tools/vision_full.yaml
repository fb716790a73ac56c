# Every vision tool, pointing with RoboRefer. Two GPUs.
defaults:
  - _self_
  - recipes/roborefer@roborefer.env_recipe
  - recipes/transformers@sam2.env_recipe
  - recipes/transformers@depth_estimator.env_recipe
  - recipes/graspgen@grasp_generator.env_recipe

roborefer:
  timeout: 600
  resources: {num_gpus: 1}
  gpu_memory_gb: 20
  args: {model_path: Zhoues/RoboRefer-8B-SFT}
sam2:
  timeout: 600
  resources: {num_gpus: 0.3}
  gpu_memory_gb: 3
  args: {model_id: facebook/sam2.1-hiera-small}
depth_estimator:
  timeout: 600
  resources: {num_gpus: 0.3}
  gpu_memory_gb: 13
  args: {model_id: apple/DepthPro-hf}
  max_batch_size: 1  # it tiles each image into a batch of 35 already
grasp_generator:
  timeout: 600
  resources: {num_gpus: 0.2}
  gpu_memory_gb: 8
  args: {gripper_config: checkpoints/graspgen_franka_panda.yml}
bounding_box:
  timeout: 600
vision_ops:
  timeout: 600
