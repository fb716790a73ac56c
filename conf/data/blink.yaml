# BLINK: the validation split of all 14 tasks.
defaults:
  - table
  - _self_

name: blink
benchmarks: [blink]
