"""The typed experiment."""
