# Something that already runs: a named server (cluster.server=NAME) or a Ray cluster (cluster.address=HOST:PORT).
kind: existing
