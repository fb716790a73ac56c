defaults:
  - toolshed_base
  - _self_
  - override tools: cpu
  - override pipeline: annotate
  - override data: folder
