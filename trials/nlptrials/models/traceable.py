"""The packing of an export: padded inputs, and no shape or device that a trace would fix."""

import torch
from torch import Tensor

from nlptrials.models.encoder import Packing
from nlptrials.models.parts import EncoderParts
from nlptrials.tasks.outputs import NEVER


def columns_of(ids: Tensor) -> Tensor:
    """0, 1, 2... along each row. `arange` would record its device."""
    return torch.ones_like(ids).cumsum(1) - 1


class Traceable(Packing):
    """Without `remove_padding`, the dimension of tokens is two: [batch, length]."""

    def __init__(
        self, parts: EncoderParts, remove_padding: bool, ids: Tensor, mask: Tensor, segments: Tensor
    ) -> None:
        self.parts, self.mask, self.columns = parts, mask, columns_of(ids)
        self.kept = mask.flatten().nonzero()[:, 0] if remove_padding else None  # [tokens]
        self.places = (mask.flatten().cumsum(0) - 1).clamp(min=0).view_as(mask)  # In `kept`.
        positions = self.columns
        if (padding := parts.position_padding) is not None:
            counted = (ids != padding).long()
            positions = counted.cumsum(1) * counted + padding
        self.ids, self.segments, self.positions = map(self._flat, (ids, segments, positions))
        self.blocked = 1 - mask[:, None, None]  # The keys to pass over.

    def _flat(self, padded: Tensor) -> Tensor:
        return padded if self.kept is None else padded.flatten(0, 1).index_select(0, self.kept)

    def padded(self, states: Tensor) -> Tensor:
        return states if self.kept is None else torch.embedding(states, self.places)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, rate: float, window: int | None
    ) -> Tensor:
        blocked = self.blocked
        if window is not None:
            columns = self.columns[:1, None]
            distant = (columns[:, :, :, None] - columns[:, :, None]).abs() > window
            blocked = blocked + distant.long()
        return self._flat(self._attend(self.padded(query), key, value, blocked))

    def attend_first(self, query: Tensor, key: Tensor, value: Tensor, rate: float) -> Tensor:
        return self._attend(query[:, None], key, value, self.blocked)[:, 0]

    def firsts(self, states: Tensor) -> Tensor:
        return states[:, 0] if self.kept is None else states.index_select(0, self.places[:, 0])

    def means(self, states: Tensor) -> Tensor:
        mask = self.mask[:, :, None].type_as(states)
        return (self.padded(states) * mask).sum(1) / mask.sum(1)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, blocked: Tensor) -> Tensor:
        heads, width = self.parts.heads, self.parts.head_width
        query, key, value = (
            each.reshape(each.shape[0], each.shape[1], heads, width).transpose(1, 2)
            for each in (query, self.padded(key), self.padded(value))
        )
        scores: Tensor = (query * width**-0.5) @ key.transpose(2, 3)
        scores = scores + blocked.type_as(scores) * NEVER
        return (scores.softmax(-1) @ value).transpose(1, 2).flatten(2)
