# `paper_11` with the original Toolshed's boxes, grasps and variables, which the released checkpoint learned.
defaults: [paper_11, _self_]

roborefer:
  args: {no_output_vars: true}
bounding_box:
  args: {remove_outliers: false, upright: false}
grasp_generator:
  args: {approach: [0, 0.7, 0.3], clearance: 0.01, widen_mask: false}
