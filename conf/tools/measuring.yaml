# For the generated benchmark, whose images carry their depth. Runs on a laptop.
depth_estimator:
  timeout: 600
  args: {model_id: null, no_output_image: true}
sam2:
  timeout: 600
  max_batch_size: 2
  args: {model_id: facebook/sam2.1-hiera-tiny, erosion_px: 0, no_output_image: true}
bounding_box:
  timeout: 600
  args: {upright: true, no_output_image: true}
grasp_generator:
  timeout: 600
  args: {no_output_image: true}
vision_ops:
  timeout: 600
  args: {no_output_image: true}
