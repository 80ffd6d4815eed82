"""One label for each text or pair."""
