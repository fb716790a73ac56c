# The short name of toolshed_base.yaml, for users' own files: `defaults: [config, _self_]`.
defaults:
  - toolshed_base
