# `vision_full` and a robot behind its HTTP API. Two GPUs.
defaults: [vision_full, _self_]

robot:
  timeout: 180
  args: {robot_api_url: "http://127.0.0.1:8765"}
