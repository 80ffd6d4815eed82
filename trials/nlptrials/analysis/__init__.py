"""What comes after a run: test scores, baselines, the report and `compare`."""
