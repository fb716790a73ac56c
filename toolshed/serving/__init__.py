"""Named tool servers: where one is recorded, the gateway it opens, and how clients reach it.

A client does not join the server's Ray cluster. So it starts at once, needs no Ray node on its host, may
belong to another Ray cluster, as a trainer does, and outlives the server's nodes.
"""
