"""Which model a trial starts from, and how it trains: every default, and every `auto`."""
