# CV-Bench: 2D relations.
defaults:
  - table
  - _self_

name: cvb2drelation
benchmarks: [cvb2drelation]
