"""What comes before a run: `init`, `check` and `bundle`."""
