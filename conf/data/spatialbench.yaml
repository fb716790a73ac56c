# SpatialBench's positional questions. The hub asks you to accept its terms.
defaults:
  - table
  - _self_

name: spatialbench
benchmarks: [spatialbench]
