# SPBench: both parts.
defaults:
  - table
  - _self_

name: spbench
benchmarks: [spbench_si, spbench_mv]
