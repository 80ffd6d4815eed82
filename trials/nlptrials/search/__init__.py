"""Hyperparameter searches without a cluster."""

from nlptrials.search.record import headline
from nlptrials.search.start import search

__all__ = ["headline", "search"]
