"""`toolshed annotate`: its speed against a plain script, and its memory."""
