"""Plumbing that every part shares. Nothing here knows of tools, Ray or runs."""
