"""From a failed sample to its cause: `toolshed replay`."""
