# `views` on one GPU, with Depth Anything 3. Its weights are for non-commercial use (CC BY-NC 4.0).
defaults:
  - views
  - _self_
  - recipes/depth_anything_3@scene.env_recipe
  - recipes/transformers@sam2_video.env_recipe

scene:
  gpu_memory_gb: 30  # not measured
  args: {backend: depth_anything_3, model_id: depth-anything/DA3NESTED-GIANT-LARGE-1.1}
sam2_video:
  gpu_memory_gb: 5  # not measured
  max_batch_size: 4
  args: {model_id: facebook/sam2.1-hiera-small}
