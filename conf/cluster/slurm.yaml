# One Slurm node, with just the GPUs that the tools need. cluster.nodes=N spreads the tools over N nodes.
# `toolshed annotate cluster=slurm --cfg` prints every key.
kind: slurm
