"""The layers of a transformers network that the padding-free encoder computes with.

A family finds them by the names of the checkpoint's tensors, which outlast transformers' code.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclasses.dataclass(frozen=True)
class LayerParts:
    qkv: tuple[nn.Linear, ...]  # Query, key and value, or one layer that gives all three.
    project: nn.Linear
    attention_norm: nn.LayerNorm
    expand: nn.Linear
    contract: nn.Linear
    output_norm: nn.LayerNorm
    window: int | None = None  # How many tokens to each side a token attends to, if not all.
    rotary_base: float | None = None


@dataclasses.dataclass(frozen=True)
class EncoderParts:
    words: nn.Embedding
    positions: nn.Embedding | None
    segments: nn.Embedding | None
    norm: nn.LayerNorm
    layers: list[LayerParts]
    head: Callable[[Tensor], Tensor]  # From pooled states [sequences, hidden] to logits.
    heads: int
    activation: str
    embedding_dropout: float
    hidden_dropout: float  # After the feed-forward block.
    attention_dropout: float
    projection_dropout: float
    activation_dropout: float = 0.0
    widen: nn.Linear | None = None  # Follows embeddings that are narrower than the layers.
    pre_norm: bool = False  # A layer's norms come before its two blocks, and not after them.
    gated: bool = False  # The second half of `expand`'s outputs multiplies the first.
    final_norm: nn.LayerNorm | None = None
    pooling: Literal["first", "mean"] = "first"
    token_head: Callable[[Tensor], Tensor] | None = None  # If more than dropout and one layer.

    @property
    def head_width(self) -> int:
        return self.layers[0].project.in_features // self.heads

    @property
    def position_padding(self) -> int | None:
        """The padding id, for a family that counts positions from it."""
        return None if self.positions is None else self.positions.padding_idx
