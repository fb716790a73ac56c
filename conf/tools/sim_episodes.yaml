# As `sim`, but each episode has a simulator of its own inside the robot's worker, and a kernel for code.
defaults:
  - _self_
  - recipes/transformers@sam2.env_recipe

sam2:
  timeout: 600
  args: {model_id: facebook/sam2.1-hiera-tiny, erosion_px: 0}
  max_batch_size: 2
bounding_box:
  timeout: 600
  args: {upright: true}
grasp_generator:
  timeout: 600
vision_ops:
  timeout: 600
robot:
  import_path: toolshed.sim.robot:SimulatedRobot
  timeout: 600
code_executor:
  timeout: 600
  args: {persistent: true}
