"""Where a trial runs: on this machine, or on a Determined cluster."""
