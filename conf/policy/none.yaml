# No model: `toolshed annotate` runs its fixed chain of tools.
name: none
