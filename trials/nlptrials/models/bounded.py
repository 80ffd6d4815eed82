"""The packing of few, fixed shapes. A GPU waits for launches, and a graph needs its shapes fixed.

Only the number of tokens varies, and it is rounded up. Where each sequence ends is data.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nlptrials.data.examples import Ints
from nlptrials.data.tokens import offsets_of
from nlptrials.models.devices import without_cudnn_attention
from nlptrials.models.encoder import Packing
from nlptrials.models.kernels import within_window

SMALLEST_MULTIPLE = 128


@dataclasses.dataclass(frozen=True)
class Bounds:
    offsets: Tensor  # int32 [sequences + 1]
    longest: int  # No sequence is longer.

    def owners(self, tokens: int) -> Tensor:
        """Each token's sequence."""
        numbers = torch.arange(tokens, dtype=torch.int32, device=self.offsets.device)
        return torch.searchsorted(self.offsets, numbers, right=True) - 1


# From query, key and value, each [tokens, heads, width], the queries' and the keys' bounds, the
# rate of dropout and the window.
Attention = Callable[[Tensor, Tensor, Tensor, Bounds, Bounds, float, int | None], Tensor]


@without_cudnn_attention()
def plain(
    q: Tensor, k: Tensor, v: Tensor, queries: Bounds, keys: Bounds, rate: float, window: int | None
) -> Tensor:
    """Pads each sequence to the longest. It runs on any device, and calls nothing private."""

    def padded(states: Tensor, bounds: Bounds) -> Tensor:
        places = bounds.offsets[:-1, None] + torch.arange(bounds.longest, device=q.device)
        chosen = states.index_select(0, places.flatten().clamp(max=len(states) - 1))
        return chosen.view(*places.shape, *states.shape[1:]).transpose(1, 2)

    real = torch.arange(keys.longest, device=q.device) < keys.offsets.diff()[:, None, None, None]
    attended = functional.scaled_dot_product_attention(
        padded(q, queries), padded(k, keys), padded(v, keys), within_window(real, window), rate
    )
    owners = queries.owners(len(q))
    columns = torch.arange(len(q), device=q.device) - queries.offsets.index_select(0, owners)
    places = owners * queries.longest + columns
    return attended.transpose(1, 2).flatten(0, 1).index_select(0, places)


@dataclasses.dataclass(frozen=True)
class Shapes:
    """The shapes that a run's micro-batches are filled up to."""

    rows: int  # The most in a micro-batch.
    longest: int
    multiple: int
    attention: Attention = plain

    @classmethod
    def of(cls, sizes: Ints, rows: int, max_length: int, grouped: bool) -> Self:
        """Shapes lie as far apart as the batches' sizes spread, so uneven texts add none."""
        spread = sizes.std() * (rows / 2 if grouped else math.sqrt(rows))
        multiple = 2 ** math.ceil(math.log2(max(spread, SMALLEST_MULTIPLE)))
        return cls(rows, min(max(int(sizes.max()), 2), max_length), multiple)

    def _next_size(self, tokens: int) -> int:
        # A small batch takes a smaller step, so that filler is at most a third of it.
        step = min(self.multiple, max(1 << tokens.bit_length() >> 2, SMALLEST_MULTIPLE))
        return (tokens // step + 1) * step

    def _sequences(self, tokens: int) -> int:
        """Room for each row's last window, for all the full ones, and for filler."""
        return self.rows + tokens // self.longest + 1

    def pack(self, tokens: Ints, lengths: Ints) -> Ints | None:
        """One array: the [3, tokens] with filler, then the offsets. None if no shape holds them.

        Filler is made of sequences too, so that attention writes every row of its output.
        """
        real = tokens.shape[1]
        size = self._next_size(real)
        while size - real < self._sequences(size) - len(lengths):
            size = self._next_size(size)
        if (spare := self._sequences(size) - len(lengths)) < 1:
            return None
        lengths = np.concatenate([lengths, (size - real + np.arange(spare)) // spare])
        if lengths.max() > self.longest:
            return None
        filled = np.pad(tokens, ((0, 0), (0, size - real)))
        return np.concatenate([filled.ravel(), offsets_of(lengths)])

    def tokens_in(self, packed: Tensor) -> int:
        """The length of an array from `pack` is three for each token, and one for each offset."""
        tokens = (len(packed) - self.rows - 2) / (3 + 1 / self.longest)
        return round(tokens / SMALLEST_MULTIPLE) * SMALLEST_MULTIPLE


class Bounded(Packing):
    """What `Shapes.pack` gave, on the device. Nothing here reads a value back from it."""

    joins_qkv = True

    def __init__(self, packed: Tensor, shapes: Shapes, heads: int) -> None:
        self.attention, self.heads = shapes.attention, heads
        tokens, offsets = packed.tensor_split([3 * shapes.tokens_in(packed)])
        self.ids, self.segments, self.positions = tokens.view(3, -1)
        self.starts, self.bounds = offsets[:-1], Bounds(offsets.int(), shapes.longest)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, rate: float, window: int | None
    ) -> Tensor:
        if window is not None and window >= self.bounds.longest - 1:
            window = None
        q, k, v = (each.unflatten(1, (self.heads, -1)) for each in (query, key, value))
        return self.attention(q, k, v, self.bounds, self.bounds, rate, window).flatten(1)

    def attend_first(self, query: Tensor, key: Tensor, value: Tensor, rate: float) -> Tensor:
        singles = Bounds(torch.arange(len(query) + 1, dtype=torch.int32, device=key.device), 1)
        q, k, v = (each.unflatten(1, (self.heads, -1)) for each in (query, key, value))
        return self.attention(q, k, v, singles, self.bounds, rate, None).flatten(1)

    def firsts(self, states: Tensor) -> Tensor:
        return states.index_select(0, self.starts)

    def means(self, states: Tensor) -> Tensor:
        sequences = torch.arange(len(self.starts), device=states.device)
        members = (self.bounds.owners(len(states)) == sequences[:, None]).type_as(states)
        with torch.autocast(states.device.type, enabled=False):
            return members @ states / self.bounds.offsets.diff()[:, None]
