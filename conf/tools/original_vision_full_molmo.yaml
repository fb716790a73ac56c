# The tools of the original Toolshed's configs/vision_full_molmo.json.
defaults: [vision_full_molmo, _self_]

code_executor:
  timeout: 600
