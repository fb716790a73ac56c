# BOP-ask: the corners of an object's box.
defaults:
  - table
  - _self_

name: boppose
benchmarks: [boppose]
