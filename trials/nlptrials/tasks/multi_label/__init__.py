"""Any number of labels for each text or pair."""
