"""Rows with a video, and generated questions about several views."""
