# SPBench: questions about one image.
defaults:
  - table
  - _self_

name: spbench_si
benchmarks: [spbench_si]
