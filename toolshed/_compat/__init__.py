"""Names and shapes that only programs written for the original Toolshed use. docs/migrating.md lists them.

Each is a thin alias of something that the manual describes. New programs need none of them.
"""
