# Masks, depth and what follows from them, on one GPU.
defaults:
  - _self_
  - recipes/transformers@sam2.env_recipe
  - recipes/transformers@depth_estimator.env_recipe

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
bounding_box:
  timeout: 600
vision_ops:
  timeout: 600
