# `cpu` without a depth model: RGB-D images are measured in 3D, plain photos in 2D only.
defaults: [cpu, _self_]

depth_estimator:
  args: {model_id: null}
