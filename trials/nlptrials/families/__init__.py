"""One file for each family of models, with all in which it differs."""
