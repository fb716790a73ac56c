# MMSI-Bench: questions about several images.
defaults:
  - table
  - _self_

name: mmsi
benchmarks: [mmsi]
