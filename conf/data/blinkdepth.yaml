# BLINK: relative depth.
defaults:
  - table
  - _self_

name: blinkdepth
benchmarks: [blinkdepth]
