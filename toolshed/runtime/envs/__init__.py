"""The tools' own Python environments."""
