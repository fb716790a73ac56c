# The teacher of the recipe's second stage. The paper's own, Claude Sonnet 4.5, has been retired.
defaults:
  - anthropic
  - _self_

model: claude-sonnet-5-5
