"""XLNet. It runs through transformers' own model."""

from typing import Any

from nlptrials.models.spec import FamilySpec


def adapt(network: Any) -> None:
    """Turn off what only pretraining and generation use."""
    network.base_model.mask_emb.requires_grad_(False)
    network.config.use_mems_eval = False


PLUGINS = [
    FamilySpec("xlnet", "xlnet/xlnet-base-cased", adapt=adapt, pretrained_with_segments=True)
]
