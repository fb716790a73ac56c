# RefSpatial-Bench: relations that were held out of training.
defaults:
  - table
  - _self_

name: refunseen
benchmarks: [refunseen]
