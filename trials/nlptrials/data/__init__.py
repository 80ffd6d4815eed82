"""From benchmarks and users' files to batches of token ids."""
