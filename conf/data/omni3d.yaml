# Omni3D-Bench: sizes, counts and relations in 3D.
defaults:
  - table
  - _self_

name: omni3d
benchmarks: [omni3d]
