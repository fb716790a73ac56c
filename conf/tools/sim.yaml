# Pick and place in the simulator (`python -m toolshed.sim`), on a CPU.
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
  import_path: toolshed.tools.robot:RobotToolWith3dPlacement
  timeout: 180
  args: {robot_api_url: "http://127.0.0.1:8765"}
