"""Prediction and evaluation with a trained model. Never imports Determined."""
