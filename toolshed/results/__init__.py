"""An evaluation's figures, and the pairing of two evaluations. Nothing in this package is public.

The terminal, the report and the web app all take their figures from here. `summary.json` stores them, and
that is what sweeps' tables and W&B read.
"""
