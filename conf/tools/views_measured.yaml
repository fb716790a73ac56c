# For views that carry their depth, as those of data=generated_views do. It needs no weights.
scene:
  timeout: 600
code_executor:
  timeout: 600
  args: {persistent: true}
