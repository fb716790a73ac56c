# The tools of the original Toolshed's configs/vision_full.json.
defaults: [vision_full, _self_]

code_executor:
  timeout: 600
