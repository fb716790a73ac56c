# The config, the metrics and a sample table. Add tracing.offline=true on a node with no network.
defaults:
  - none
  - _self_

wandb: true
