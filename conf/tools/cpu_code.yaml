# For an agent on a laptop: `cpu`, the image operations, and Python in a sandbox (Linux, with bubblewrap).
defaults: [cpu, _self_]

vision_ops:
  timeout: 600
visual_io:
  timeout: 600
code_executor:
  timeout: 600  # includes the tools that the code calls; the code's own limit is args.timeout
