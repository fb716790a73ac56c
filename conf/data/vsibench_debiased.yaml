# The part of VSI-Bench that is hard to answer without looking.
defaults:
  - table
  - _self_

name: vsibench_debiased
benchmarks: [vsibench_debiased]
