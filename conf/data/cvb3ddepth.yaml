# CV-Bench: 3D depth.
defaults:
  - table
  - _self_

name: cvb3ddepth
benchmarks: [cvb3ddepth]
