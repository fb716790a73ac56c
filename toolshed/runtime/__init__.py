"""Tools as pools of Ray actors: `toolkit` starts them, `client` and `episode` call them."""
