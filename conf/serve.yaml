defaults:
  - config
  - _self_
  - override tools: cpu

# What clients attach to. This default is the one that get_toolkit() looks for.
name: toolshed_router

# The address that the server listens on. null: loopback here, and every interface in a Slurm job.
listen: null

# Stop after this long without a call. null: stay up until `toolshed down`.
idle_minutes: null
