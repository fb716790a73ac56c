# The paper's nine sets: 2,121 questions.
defaults:
  - table
  - _self_

name: paper
benchmarks:
  [robospatial, reflocation, refplacement, refunseen, blinkdepth, cvb2drelation, cvb3ddepth, boppose, bopgrasp]
