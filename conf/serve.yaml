defaults:
  - toolshed_base
  - _self_
  - override tools: cpu

# What clients attach to. This default is the one that get_toolkit() looks for.
name: toolshed_router

# The address that the server listens on. null: loopback here, and every interface in a Slurm job.
listen: null

# Stop after this long without a call. null: stay up until `toolshed down`.
idle_minutes: null

# The port of the episodes over HTTP. 0: one that the system picks.
http_port: 0

# An episode over HTTP that gets no request for this long is closed.
episode_minutes: 15

# The distinct input images of the open episodes over HTTP may take this much. Further episodes wait. null: 4.
image_gb: null
