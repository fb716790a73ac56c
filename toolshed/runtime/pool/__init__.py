"""One tool's queue, cache and workers."""
