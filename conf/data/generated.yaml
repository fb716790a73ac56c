# Questions about simulated scenes, with exact truth and no download.
defaults:
  - table
  - _self_

name: generated
scenes: 20
