# What every command shares. A command's own file (annotate.yaml, eval.yaml, serve.yaml) builds on it,
# under this name because a program that composes those files often has a config.yaml of its own.
defaults:
  - _self_
  - tools: null
  - cluster: local
  - pipeline: null
  - data: null
  - policy: none
  - tracing: none

# The run's folder. By default it is named after the settings, so the same command resumes.
out: null
# Resume although the model or the tools have changed. The run's figures then say so.
accept_changes: false
# A wording file, as `toolshed learn-wording` writes it, for every built-in tool and for the prompt.
wording: null

# count=N splits the data N ways. With no index, every shard is run and then they are merged.
shard:
  index: null
  count: 1
