# VSI-Bench: questions about videos of rooms.
defaults:
  - table
  - _self_

name: vsibench
benchmarks: [vsibench]
