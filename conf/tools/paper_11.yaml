# The 11 functions of the paper's released model. Tools return no images, as in its training.
defaults:
  - _self_
  - recipes/roborefer@roborefer.env_recipe
  - recipes/molmo@vlm.env_recipe
  - recipes/transformers@sam2.env_recipe
  - recipes/transformers@depth_estimator.env_recipe
  - recipes/graspgen@grasp_generator.env_recipe

roborefer:
  timeout: 600
  gpu_memory_gb: 20
  args: {model_path: Zhoues/RoboRefer-8B-SFT, no_output_image: true}
vlm:
  timeout: 600
  gpu_memory_gb: 20  # 35 in float32
  args: {model_name: allenai/Molmo-7B-D-0924, dtype: float16, no_output_image: true}
sam2:
  timeout: 600
  gpu_memory_gb: 3
  args:
    model_id: facebook/sam2.1-hiera-small
    no_output_image: true
    exclude_methods: [segment_from_box]
depth_estimator:
  timeout: 600
  gpu_memory_gb: 13
  args: {model_id: apple/DepthPro-hf, no_output_image: true}
  max_batch_size: 1  # it tiles each image into a batch of 35 already
grasp_generator:
  timeout: 600
  gpu_memory_gb: 8
  args: {gripper_config: checkpoints/graspgen_franka_panda.yml, no_output_image: true}
bounding_box:
  timeout: 600
  args: {no_output_image: true}
vision_ops:
  timeout: 600
  args:
    no_output_image: true
    exclude_methods: [box_fits, distance_between, draw_polygon, find_free_space, find_support_plane,
      mask_crop, point_crop, project_2d_points_to_3d, project_3d_points_to_2d]
