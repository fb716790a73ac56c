# RefSpatial-Bench: pointing at free space.
defaults:
  - table
  - _self_

name: refplacement
benchmarks: [refplacement]
