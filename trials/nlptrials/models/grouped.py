"""The packing that computes least, at the price of new shapes in every batch."""

import itertools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nlptrials.data.examples import Ints
from nlptrials.data.tokens import offsets_of, spans
from nlptrials.models.devices import to_device, without_cudnn_attention
from nlptrials.models.encoder import Packing
from nlptrials.models.kernels import dropout, within_window

TOKEN_MULTIPLE = 16  # Matrix libraries prepare a kernel for each new shape.
SHORTEST_SHARE = 0.75  # Of a group's longest sequence.
SHORTEST_SPLIT = 16  # Below this length, one more group costs more than its padding.


class Grouped(Packing):
    """Sequences lie longest first. Only attention pads them, in groups of similar length."""

    def __init__(self, tokens: Ints, lengths: Ints, heads: int, device: torch.device) -> None:
        """`tokens` is [3, tokens]: ids, segments and positions."""
        order = np.argsort(-lengths, kind="stable")
        tokens = tokens[:, spans(offsets_of(lengths)[order], lengths[order])]
        lengths = lengths[order]
        offsets = offsets_of(lengths)
        self.starts: Ints = offsets[np.argsort(order)]  # In the batch's own order.
        self.heads, self.longest, self.real = heads, int(lengths[0]), int(offsets[-1])
        filler = -self.real % TOKEN_MULTIPLE
        filled = np.pad(tokens, ((0, 0), (0, filler)))
        self.ids, self.segments, self.positions = to_device(filled, device)
        self.shapes, self.masks, sources, present = [], [], [], []
        for first, last in itertools.pairwise(_group_bounds(lengths)):
            columns = np.arange(lengths[first])
            mask = columns < lengths[first:last, None]
            self.shapes.append(mask.shape)
            self.masks.append(to_device(mask[:, None, None], device))
            sources.append(np.where(mask, offsets[first:last, None] + columns, 0).ravel())
            present.append(mask.ravel())
        places = np.flatnonzero(np.concatenate(present))
        self.pad = to_device(np.concatenate(sources), device)  # [padded tokens]
        self.unpad = to_device(np.pad(places, (0, filler)), device)  # [tokens]
        self.offsets = to_device(offsets.astype(np.int32), device)
        self.masks_by_window: dict[int | None, list[Tensor]] = {None: self.masks}

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, rate: float, window: int | None
    ) -> Tensor:
        if window is not None and window >= self.longest - 1:
            window = None
        if not rate and window is None and _has_varlen(query, self.heads):
            return self._varlen(query, key, value)
        if window not in self.masks_by_window:
            self.masks_by_window[window] = [within_window(mask, window) for mask in self.masks]
        attended = self._attend(self._groups(query), key, value, self.masks_by_window[window], rate)
        return attended.index_select(0, self.unpad)

    def attend_first(self, query: Tensor, key: Tensor, value: Tensor, rate: float) -> Tensor:
        queries = query.view(len(query), self.heads, 1, -1).split([n for n, _ in self.shapes])
        return self._attend(list(queries), key, value, self.masks, rate)

    def firsts(self, states: Tensor) -> Tensor:
        return states.index_select(0, self.offsets[:-1].long())

    def means(self, states: Tensor) -> Tensor:
        groups = zip(self._groups(states), self.masks, strict=True)
        sums = torch.cat([(group * mask.mT).sum(2).flatten(1) for group, mask in groups])
        return sums / self.offsets.diff()[:, None]

    def _groups(self, states: Tensor) -> list[Tensor]:  # Each [sequences, heads, length, width].
        parts = states.index_select(0, self.pad).split([n * length for n, length in self.shapes])
        return [
            part.view(*shape, self.heads, -1).transpose(1, 2)
            for part, shape in zip(parts, self.shapes, strict=True)
        ]

    def _attend(
        self, queries: list[Tensor], key: Tensor, value: Tensor, masks: list[Tensor], rate: float
    ) -> Tensor:
        groups = zip(queries, self._groups(key), self._groups(value), masks, strict=True)
        attended = [_scaled_dot_product(*group, rate).transpose(1, 2) for group in groups]
        return torch.cat([part.reshape(-1, key.shape[1]) for part in attended])

    def _varlen(self, *states: Tensor) -> Tensor:
        from torch.nn.attention.varlen import varlen_attn

        query, key, value = (s[: self.real].view(self.real, self.heads, -1) for s in states)
        bounds = (self.offsets, self.offsets, self.longest, self.longest)
        attended = varlen_attn(query, key, value, *bounds)
        assert isinstance(attended, Tensor)
        return functional.pad(attended.flatten(1), (0, 0, 0, len(states[0]) - self.real))


def _group_bounds(lengths: Ints) -> list[int]:
    bounds = [0]
    for index, length in enumerate(lengths):
        longest = lengths[bounds[-1]]
        if longest > SHORTEST_SPLIT and length < SHORTEST_SHARE * longest:
            bounds.append(index)
    return [*bounds, len(lengths)]


def _has_varlen(query: Tensor, heads: int) -> bool:
    """FlashAttention's kernel: Ampere or later, half precision, and heads of a usual width."""
    if not query.is_cuda or query.dtype == torch.float32 or torch.__version__ < "2.10":
        return False
    width = query.shape[1] // heads
    ampere = torch.cuda.get_device_capability(query.device) >= (8, 0)
    built = torch.backends.cuda.is_flash_attention_available()
    return ampere and built and width % 8 == 0 and width <= 128


def _scaled_dot_product(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, rate: float) -> Tensor:
    if q.is_cuda:
        with without_cudnn_attention():
            return functional.scaled_dot_product_attention(q, k, v, mask, dropout_p=rate)
    # On a CPU these small products are quicker in fp32, and SDPA's own dropout is slow.
    with torch.autocast("cpu", enabled=False):
        q, k, v = (s.to(torch.float32, memory_format=torch.contiguous_format) for s in (q, k, v))
        if not rate:
            return functional.scaled_dot_product_attention(q, k, v, mask)
        bias = torch.where(mask, 0.0, -torch.inf)
        scores = torch.add(bias, q @ k.mT, alpha=q.shape[-1] ** -0.5)
        return dropout(scores.softmax(-1), rate) @ v
