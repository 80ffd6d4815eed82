"""The command line. Each command has a file, which reads its arguments and prints its result."""
