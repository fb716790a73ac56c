# The teacher of the paper's second stage.
defaults:
  - anthropic
  - _self_

model: claude-sonnet-4-5
