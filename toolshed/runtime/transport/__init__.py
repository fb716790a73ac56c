"""How calls and values travel between clients, pools and workers."""
