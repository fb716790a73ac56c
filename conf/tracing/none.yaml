# Local records only. The other options of this group start from these keys; see docs/tracing.md.
weave: false
wandb: false
project: toolshed
entity: null
name: null
group: null
tags: []
offline: false
sample: 1.0
table_rows: 100
patience_s: 5.0
