"""Episodes over HTTP, for trainers that share neither the tools' Ray cluster nor their Python."""
