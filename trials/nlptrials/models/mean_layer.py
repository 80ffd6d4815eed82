"""Saves a mean-pooled model as an ordinary BERT classifier, so that transformers can run it.

That classifier reads the first token, through a dense layer and a tanh. So one more encoder layer
is saved, which puts the normalised mean in every token's place: its queries and keys are zero,
which makes attention uniform, and its feed-forward block is zero. Its residual input cannot be
removed, but is made 2^18 times smaller than the mean. The dense layer then shrinks its input until
tanh is linear, and the output layer undoes that.

Each factor is a power of two, so it is exact to undo. They are spread over several layers so that
every value stays within the range of fp16.
"""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from nlptrials.models.spec import family_of

RESIDUAL_SCALE = 2.0**-8
MEAN_SCALE = 2.0**10
TANH_SCALE = 2.0**-10


def fits(config: Any) -> bool:
    """Whether a model of this config can be saved so."""
    absolute = getattr(config, "position_embedding_type", None) in (None, "absolute")
    both_ways = not getattr(config, "is_decoder", False)
    return family_of(config.model_type).tanh_head is not None and absolute and both_ways


def as_classifier(body: Any, weights: Mapping[str, Tensor]) -> tuple[Any, dict[str, Tensor]]:
    """transformers' classifier, with no weights of its own, and the weights to save for it.

    `weights` are a `PooledModel`'s, and `body` is its transformer.
    """
    from transformers import AutoModelForSequenceClassification

    config, output = copy.deepcopy(body.config), weights["output.weight"]
    config.num_hidden_layers += 1
    with torch.device("meta"):
        network = AutoModelForSequenceClassification.from_config(config, dtype=output.dtype)
    prefix, head = network.base_model_prefix, family_of(config.model_type).tanh_head
    assert head
    dense, classifier = head
    last, added = (f"{prefix}.encoder.layer.{config.num_hidden_layers - n}" for n in (2, 1))
    identity = torch.eye(config.hidden_size)
    own = {name.replace("body.network", prefix, 1): tensor for name, tensor in weights.items()}
    for name in (f"{last}.output.LayerNorm.weight", f"{last}.output.LayerNorm.bias"):
        own[name] = own[name] * RESIDUAL_SCALE
    own |= {
        f"{added}.attention.self.value.weight": identity / RESIDUAL_SCALE,
        f"{added}.attention.output.dense.weight": identity * MEAN_SCALE,
        f"{added}.attention.output.LayerNorm.weight": torch.ones(config.hidden_size),
        f"{added}.output.LayerNorm.weight": torch.ones(config.hidden_size),
        f"{dense}.weight": identity * TANH_SCALE,
        f"{dense}.bias": torch.zeros(config.hidden_size),
        f"{classifier}.weight": output / TANH_SCALE,
        f"{classifier}.bias": weights["output.bias"],
    }
    return network, {
        name: own[name].to(output.dtype) if name in own else torch.zeros_like(empty, device="cpu")
        for name, empty in network.state_dict().items()
    }


@torch.no_grad()
def remove(body: Any) -> None:
    """Turn the transformer of a saved classifier back into the one that was trained."""
    del body.encoder.layer[-1]
    body.config.num_hidden_layers -= 1
    for weight in body.encoder.layer[-1].output.LayerNorm.parameters():
        weight /= RESIDUAL_SCALE
