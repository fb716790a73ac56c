defaults:
  - config
  - _self_
  - override tools: fake_squarer
  - override pipeline: fake_sums
  - override data: fake_numbers
