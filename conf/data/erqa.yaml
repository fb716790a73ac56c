# ERQA: embodied reasoning.
defaults:
  - table
  - _self_

name: erqa
benchmarks: [erqa]
