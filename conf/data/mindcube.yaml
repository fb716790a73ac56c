# MindCube: a scene's layout from a few views.
defaults:
  - table
  - _self_

name: mindcube
benchmarks: [mindcube]
