# SPBench: questions about several views.
defaults:
  - table
  - _self_

name: spbench_mv
benchmarks: [spbench_mv]
