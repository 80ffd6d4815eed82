"""MPNet. It runs through transformers' own model."""

from nlptrials.models.spec import FamilySpec

PLUGINS = [FamilySpec("mpnet", "microsoft/mpnet-base", positions_after_padding=True)]
