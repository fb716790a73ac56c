# BOP-ask: grasps.
defaults:
  - table
  - _self_

name: bopgrasp
benchmarks: [bopgrasp]
