# As `cpu_code`, with a kernel for each episode that keeps its variables. pipeline.interface=code needs that.
defaults: [cpu_code, _self_]

code_executor:
  args: {persistent: true}
