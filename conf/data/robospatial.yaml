# RoboSpatial-Home: yes or no, and pointing at free space.
defaults:
  - table
  - _self_

name: robospatial
benchmarks: [robospatial]
