# Weave and W&B together.
defaults:
  - none
  - _self_

weave: true
wandb: true
