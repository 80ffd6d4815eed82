"""CamemBERT. It runs through transformers' own model."""

from nlptrials.models.spec import FamilySpec

PLUGINS = [FamilySpec("camembert", "almanach/camembert-base", positions_after_padding=True)]
