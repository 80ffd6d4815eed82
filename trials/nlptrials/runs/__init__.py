"""A run's files. No other code spells their names."""
