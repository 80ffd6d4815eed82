"""One number for each text or pair."""
