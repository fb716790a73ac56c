# @package _global_
# The paper's released checkpoint, with the tools and the words that it was trained with.
defaults:
  - served@policy
  - /tools/spacetools@tools
  - _self_

policy:
  model: siyich/spacetools-ckpt
wording: spacetools # learned from the released SFT set on first use
