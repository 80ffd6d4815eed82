"""The padding-free encoder: BERT's forward pass over flat tokens, on transformers' weights."""

from collections.abc import Container
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nlptrials.data.examples import Ints
from nlptrials.data.tokens import Batch, offsets_of, spans
from nlptrials.models import traceable
from nlptrials.models.attention import Attention
from nlptrials.models.base import Graph
from nlptrials.models.devices import to_device
from nlptrials.models.kernels import ACTIVATIONS, dropout, linear
from nlptrials.models.padded import PaddedModel
from nlptrials.models.parts import LayerParts
from nlptrials.models.spec import family_of
from nlptrials.tasks.head import TaskHead

TOKEN_MULTIPLE = 16  # Matrix libraries prepare a kernel for each new shape.
NARROWEST_FOR_ONEDNN = 256


def unsupported_setting(config: Any) -> str | None:
    """The setting, if there is one, that keeps a checkpoint from the padding-free encoder."""
    supported: dict[str, Container[object]] = {
        "position_embedding_type": ["absolute"],
        "is_decoder": [False],
        "add_cross_attention": [False],
        "is_causal": [False],
        "hidden_act": ACTIVATIONS,
        "activation": ACTIVATIONS,
    }
    for name, values in supported.items():
        value = getattr(config, name, None)
        if value is not None and value not in values:
            return f"{name}: {value}"
    return None


class PackedModel(PaddedModel):
    """Our own forward pass over the weights of transformers' model, so both save one format."""

    def __init__(self, network: Any, tokenizer: Any, head: TaskHead) -> None:
        super().__init__(network, tokenizer, head)
        find_parts = family_of(network.config.model_type).parts
        assert find_parts
        self.parts = find_parts(network)
        self.finish = self._finish_layer

    @property
    def has_kernel_choice(self) -> bool:
        return self.parts.layers[0].query.in_features >= NARROWEST_FOR_ONEDNN

    def use_compiler(self) -> None:
        # Attention's groups differ in every batch. The rest has one free dimension: tokens.
        self.finish = torch.compile(self._finish_layer, dynamic=True)

    def sequence_logits(self, batch: Batch) -> Tensor:
        if self.task_head.token_layer:
            return self._token_head(self.token_states(batch))
        parts, device = self.parts, self.device
        states, attention, starts = self._encode(batch, parts.layers[:-1])
        # The head reads first tokens only, so the others give the last layer just keys and values.
        layer, rate = parts.layers[-1], self._rate(parts.attention_dropout)
        key, value = self._linears(states, layer.key, layer.value)
        states = states.index_select(0, to_device(np.sort(starts), device))
        query = self._linear(states, layer.query)
        states = self._finish_layer(layer, states, attention.first_tokens(query, key, value, rate))
        return parts.head(states).index_select(0, to_device(starts.argsort().argsort(), device))

    def token_states(self, batch: Batch) -> Tensor:
        states, _, starts = self._encode(batch, self.parts.layers)
        places = batch.padded(spans(starts, batch.lengths))
        return states.index_select(0, to_device(places.ravel(), self.device)).view(
            *places.shape, -1
        )

    def _encode(self, batch: Batch, layers: list[LayerParts]) -> tuple[Tensor, Attention, Ints]:
        """States, [tokens, hidden], with the longest sequence first; and where each one starts."""
        order = np.argsort(-batch.lengths, kind="stable")
        lengths = batch.lengths[order]
        tokens = spans(batch.offsets[order], lengths)
        states = self._embed(batch.ids[tokens], batch.segments[tokens], lengths)
        attention = Attention(lengths, len(states), self.parts.heads, self.device)
        rate = self._rate(self.parts.attention_dropout)
        for layer in layers:
            query, key, value = self._linears(states, layer.query, layer.key, layer.value)
            states = self.finish(layer, states, attention.all_tokens(query, key, value, rate))
        return states, attention, offsets_of(lengths)[np.argsort(order)]

    def _token_head(self, states: Tensor) -> Tensor:
        rate = self._rate(self.network.dropout.p if hasattr(self.network, "dropout") else 0.0)
        logits: Tensor = getattr(self.network, str(self.task_head.token_layer))(
            dropout(states, rate)
        )
        return logits

    def graph(self, remove_padding: bool) -> Graph:
        first_only = not self.task_head.token_layer
        head = self.parts.head if first_only else self._token_head
        encode = partial(traceable.encode, self.parts, remove_padding, first_only)
        return lambda *inputs: head(encode(*inputs))

    def states_graph(self, remove_padding: bool) -> Graph:
        return partial(traceable.encode, self.parts, remove_padding, False)

    def refusal(self, form: str, remove_padding: bool) -> str | None:
        return None

    def _embed(self, ids: Ints, segments: Ints, lengths: Ints) -> Tensor:
        def look_up(table: nn.Embedding, indices: Ints) -> Tensor:
            filled = np.pad(indices, (0, -len(indices) % TOKEN_MULTIPLE))
            vectors: Tensor = table(to_device(filled, self.device))
            return vectors

        parts = self.parts
        states = look_up(parts.words, ids)
        if parts.segments is not None:
            states = states + look_up(parts.segments, segments * self.reads_segments)
        positions = _positions(ids, lengths, parts.positions.padding_idx)
        states = parts.norm(states + look_up(parts.positions, positions))
        states = dropout(states, self._rate(parts.hidden_dropout))
        return states if parts.widen is None else self._linear(states, parts.widen)

    def _finish_layer(self, layer: LayerParts, states: Tensor, attended: Tensor) -> Tensor:
        parts = self.parts
        update = self._linear(attended, layer.project)
        update = dropout(update, self._rate(parts.projection_dropout))
        states = layer.attention_norm(states + update)
        wide = ACTIVATIONS[parts.activation](self._linear(states, layer.expand))
        update = dropout(self._linear(wide, layer.contract), self._rate(parts.hidden_dropout))
        finished: Tensor = layer.output_norm(states + update)
        return finished

    def _linears(self, states: Tensor, *layers: nn.Linear) -> list[Tensor]:
        if torch.is_autocast_enabled(states.device.type):  # Cast once, not once for each layer.
            states = states.to(torch.get_autocast_dtype(states.device.type))
        return [self._linear(states, layer) for layer in layers]

    def _linear(self, states: Tensor, layer: nn.Linear) -> Tensor:
        kernel = "native" if torch.is_autocast_enabled("cpu") else self.kernel
        return linear(states, layer.weight, layer.bias, kernel)

    def _rate(self, rate: float) -> float:
        return rate if self.training else 0.0


def _positions(ids: Ints, lengths: Ints, padding: int | None) -> Ints:
    if padding is None:
        return spans(np.zeros_like(lengths), lengths)
    # RoBERTa counts from its padding id, and passes over a `<pad>` that is written in the text.
    counted = offsets_of((ids != padding).astype(np.int64))
    before = np.repeat(counted[offsets_of(lengths)[:-1]], lengths)
    return np.where(ids == padding, 0, counted[1:] - before) + padding
