"""Toolshed's pools beside Ray Serve and a plain router. docs/performance.md has the method."""
