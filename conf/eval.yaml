defaults:
  - toolshed_base
  - _self_
  - override tools: none
  - override pipeline: eval
  - override data: generated
