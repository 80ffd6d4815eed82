"""Where trials run: on this machine, or on a Determined, Slurm or Ray cluster."""
