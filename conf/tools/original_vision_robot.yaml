# The tools of the original Toolshed's configs/vision_robot.json.
defaults: [vision_robot, _self_]

code_executor:
  timeout: 600
