"""Streams the rows of a table, in whatever format and dialect it was saved."""
