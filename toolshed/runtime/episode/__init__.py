"""One sample's images, variables and calls."""
