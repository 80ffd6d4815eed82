"""Logs runs to MLflow, or to Weights & Biases."""
