# MindCube's small test set.
defaults:
  - table
  - _self_

name: mindcube_tiny
benchmarks: [mindcube_tiny]
