"""Hyperparameter searches without a cluster."""
