"""One module for each command of `toolshed`."""
