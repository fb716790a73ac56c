"""Joining several views into one frame, for the `scene` tool."""
