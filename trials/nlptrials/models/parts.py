"""The layers of a transformers network that the padding-free encoder computes with.

A family finds them by the names of the checkpoint's tensors, which outlast transformers' code.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclasses.dataclass(frozen=True)
class LayerParts:
    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    project: nn.Linear
    attention_norm: nn.LayerNorm
    expand: nn.Linear
    contract: nn.Linear
    output_norm: nn.LayerNorm


@dataclasses.dataclass(frozen=True)
class EncoderParts:
    words: nn.Embedding
    positions: nn.Embedding
    segments: nn.Embedding | None
    norm: nn.LayerNorm
    layers: list[LayerParts]
    head: Callable[[Tensor], Tensor]  # From first tokens [sequences, hidden] to logits.
    heads: int
    activation: str
    hidden_dropout: float
    attention_dropout: float
    projection_dropout: float
    widen: nn.Linear | None = None  # Follows embeddings that are narrower than the layers.
