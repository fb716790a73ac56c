# No models and no downloads: for trying out a toolkit.
calculator: {num_actors: 1, timeout: 30}
greeting: {num_actors: 1, timeout: 30}
