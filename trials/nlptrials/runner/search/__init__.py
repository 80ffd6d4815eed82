"""Hyperparameter searches without a cluster."""

from nlptrials.runner.search.record import headline
from nlptrials.runner.search.start import search

__all__ = ["headline", "search"]
