"""Running tasks as Slurm jobs, each with its own Ray cluster."""
