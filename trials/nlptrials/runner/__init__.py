"""Local and cluster start-up, searches, the run folder and the report."""
