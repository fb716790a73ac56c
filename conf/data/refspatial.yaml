# RefSpatial-Bench's three sets.
defaults:
  - table
  - _self_

name: refspatial
benchmarks: [reflocation, refplacement, refunseen]
