"""One training step through a named server, beside Ray Serve. docs/performance.md has the method."""
