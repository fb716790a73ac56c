# One call tree per episode, and an evaluation when the records have scores.
defaults:
  - none
  - _self_

weave: true
