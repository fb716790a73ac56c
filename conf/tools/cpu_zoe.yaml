# `cpu` with ZoeDepth, a larger depth model (1.3 GB) for scenes indoors and outdoors.
defaults: [cpu, _self_]

depth_estimator:
  args: {model_id: Intel/zoedepth-nyu-kitti}
