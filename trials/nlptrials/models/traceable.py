"""BERT's forward pass for exports: padded inputs, and no shape or device that a trace would fix."""

import torch
from torch import Tensor

from nlptrials.models.base import NEVER
from nlptrials.models.kernels import ACTIVATIONS
from nlptrials.models.parts import EncoderParts, LayerParts


def columns_of(ids: Tensor) -> Tensor:
    """0, 1, 2... along each row. `arange` would record its device."""
    return torch.ones_like(ids).cumsum(1) - 1


def encode(
    parts: EncoderParts,
    remove_padding: bool,
    first_only: bool,
    ids: Tensor,
    mask: Tensor,
    segments: Tensor,
) -> Tensor:
    """The last states: [batch, hidden] of first tokens, or else [batch, length, hidden]."""
    kept = mask.flatten().nonzero()[:, 0] if remove_padding else None  # [tokens]
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0).view_as(mask)  # Each token's, in `kept`.

    def flat(padded: Tensor) -> Tensor:
        return padded if kept is None else padded.flatten(0, 1).index_select(0, kept)

    def padded(flat: Tensor) -> Tensor:
        return flat if kept is None else torch.embedding(flat, places)

    positions = columns_of(ids)
    if (padding := parts.positions.padding_idx) is not None:
        counted = (ids != padding).long()
        positions = counted.cumsum(1) * counted + padding
    states = parts.words(flat(ids)) + parts.positions(flat(positions))
    if parts.segments is not None:
        states = states + parts.segments(flat(segments))
    states = parts.norm(states)
    states = states if parts.widen is None else parts.widen(states)
    bias = (1 - mask[:, None, None]).to(states.dtype) * NEVER
    for layer in parts.layers:
        key, value = padded(layer.key(states)), padded(layer.value(states))
        if first_only and layer is parts.layers[-1]:
            states = states[:, 0] if kept is None else states.index_select(0, places[:, 0])
            attended = _attend(layer.query(states)[:, None], key, value, bias, parts)[:, 0]
            return _finish(layer, states, attended, parts)
        attended = _attend(padded(layer.query(states)), key, value, bias, parts)
        states = _finish(layer, states, flat(attended), parts)
    return padded(states)


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, parts: EncoderParts) -> Tensor:
    width = parts.layers[0].query.out_features // parts.heads
    query, key, value = (
        each.reshape(each.shape[0], each.shape[1], parts.heads, width).transpose(1, 2)
        for each in (query, key, value)
    )
    scores: Tensor = (query * width**-0.5) @ key.transpose(2, 3) + bias
    return (scores.softmax(-1) @ value).transpose(1, 2).flatten(2)


def _finish(layer: LayerParts, states: Tensor, attended: Tensor, parts: EncoderParts) -> Tensor:
    states = layer.attention_norm(states + layer.project(attended))
    update = layer.contract(ACTIVATIONS[parts.activation](layer.expand(states)))
    finished: Tensor = layer.output_norm(states + update)
    return finished
