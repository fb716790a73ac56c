# The SpaceTools paper's layout: a trainer node and a tool node, 8 GPUs of 80 GB each.
# No tool runs on the trainer's.
defaults:
  - slurm
  - _self_

nodes: 2
trainer_nodes: 1
gpus_per_node: 8
gpu_memory_gb: 80
cpus_per_node: 64
mem_gb: 480 # 60 a GPU, so that a node with 512 will do
