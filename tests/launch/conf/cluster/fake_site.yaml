defaults:
  - slurm
  - _self_

account: lab
time: "1-00:00"
