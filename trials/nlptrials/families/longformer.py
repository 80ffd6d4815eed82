"""Longformer. It runs through transformers' own model."""

from nlptrials.models.spec import FamilySpec

PLUGINS = [FamilySpec("longformer", "allenai/longformer-base-4096", positions_after_padding=True)]
