# RefSpatial-Bench: pointing at objects.
defaults:
  - table
  - _self_

name: reflocation
benchmarks: [reflocation]
