"""The packing that computes least, at the price of new shapes in every batch."""

import functools
import itertools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from nlptrials.data.examples import Ints
from nlptrials.data.tokens import offsets_of, spans
from nlptrials.models.devices import to_device, without_cudnn_attention
from nlptrials.models.encoder import Packing
from nlptrials.models.kernels import dropout, within_window

TOKEN_MULTIPLE = 16  # Matrix libraries prepare a kernel for each new shape.
SHORTEST_SHARE = 0.75  # Of a group's longest sequence.
SHORTEST_SPLIT = 16  # Below this length, one more group costs more than its padding.
MOST_PADDED = 4  # Times the real tokens, where all sequences are padded to the longest.
# With dropout, each pair of tokens keeps 12 bytes a head for the backward pass. For longer
# sequences that would be most of the memory, so it is computed again, a part at a time.
LONGEST_KEPT = 256
SCORES_AT_ONCE = 2**20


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
        filled = np.concatenate([tokens, np.zeros((3, filler), tokens.dtype)], 1)
        self.ids, self.segments, self.positions = to_device(filled, device)
        self.shapes, self.masks, sources, places = [], [], [], []
        each_head, start = np.arange(heads), 0
        for first, last in itertools.pairwise(_group_bounds(lengths)):
            columns = np.arange(lengths[first])
            mask = columns < lengths[first:last, None]
            self.shapes.append(mask.shape)
            self.masks.append(to_device(mask[:, None, None], device))
            padded = np.where(mask, offsets[first:last, None] + columns, 0)
            own = padded[:, None] * heads + each_head[:, None]  # [sequences, heads, length]
            sources.append(own.ravel())
            places.append(start + np.arange(own.size).reshape(own.shape).swapaxes(1, 2)[mask])
            start += own.size
        # Both choose among rows of one head's width, so that one copy pads and parts the heads.
        self.pad = to_device(np.concatenate(sources), device)
        places.append(np.zeros((filler, heads), np.int64))
        self.unpad = to_device(np.concatenate(places).ravel(), device)
        self.offsets = to_device(offsets.astype(np.int32), device)
        self.lengths = lengths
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
        return attended.index_select(0, self.unpad).view(query.shape)

    def attend_first(self, query: Tensor, key: Tensor, value: Tensor, rate: float) -> Tensor:
        by_head = _for_attention(query).reshape(len(query) * self.heads, 1, -1)
        queries = by_head.split([n * self.heads for n, _ in self.shapes])
        return self._attend(list(queries), key, value, self.masks, rate).view(query.shape)

    def padded_for_firsts(self, states: Tensor) -> tuple[Tensor, Tensor] | None:
        if not states.is_cpu or len(self.lengths) * self.longest > MOST_PADDED * self.real:
            return None
        columns = np.arange(self.longest)
        real = columns < self.lengths[:, None]
        places = np.where(real, offsets_of(self.lengths)[:-1, None] + columns, 0)
        padded = states.index_select(0, torch.from_numpy(places.ravel())).float()
        return padded.view(*real.shape, -1), torch.from_numpy(real)

    def firsts(self, states: Tensor) -> Tensor:
        return states.index_select(0, self.offsets[:-1].long())

    def means(self, states: Tensor) -> Tensor:
        groups = zip(self._groups(states), self.masks, strict=True)
        sums = [(group.unflatten(0, (-1, self.heads)) * mask.mT).sum(2) for group, mask in groups]
        return torch.cat(sums).flatten(1) / self.offsets.diff()[:, None]

    def _groups(self, states: Tensor) -> list[Tensor]:  # Each [sequences * heads, length, width].
        by_head = _for_attention(states).reshape(len(states) * self.heads, -1)
        sizes = [n * self.heads * length for n, length in self.shapes]
        parts = zip(by_head.index_select(0, self.pad).split(sizes), self.shapes, strict=True)
        return [part.view(n * self.heads, length, -1) for part, (n, length) in parts]

    def _attend(
        self, queries: list[Tensor], key: Tensor, value: Tensor, masks: list[Tensor], rate: float
    ) -> Tensor:
        """[queries, width], in the order of the groups' own rows."""
        groups = zip(queries, self._groups(key), self._groups(value), masks, strict=True)
        return torch.cat([_scaled_dot_product(*group, rate) for group in groups])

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


def _for_attention(states: Tensor) -> Tensor:
    """On a CPU, its small products are quicker in fp32."""
    return states if states.is_cuda else states.float()


def _scaled_dot_product(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, rate: float) -> Tensor:
    heads, width = len(q) // len(mask), q.shape[-1]
    in_fp32 = torch.autocast("cpu", enabled=False)
    if q.is_cuda or not rate:
        q, k, v = (each.unflatten(0, (-1, heads)) for each in (q, k, v))
        with without_cudnn_attention() if q.is_cuda else in_fp32:
            attended = functional.scaled_dot_product_attention(q, k, v, mask, dropout_p=rate)
        return attended.reshape(-1, width)
    with in_fp32:
        bias = torch.where(mask[:, 0], 0.0, -torch.inf).repeat_interleave(heads, 0)
        if q.shape[1] <= LONGEST_KEPT:
            return _with_dropout(q, k, v, bias, rate)
        size = max(SCORES_AT_ONCE // q.shape[1] ** 2, 1)
        parts = zip(*(each.split(size) for each in (q, k, v, bias)), strict=True)
        again = functools.partial(checkpoint, _with_dropout, use_reentrant=False)
        return torch.cat([again(*part, rate) for part in parts])


def _with_dropout(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, rate: float) -> Tensor:
    """On a CPU, SDPA's own dropout is slow."""
    scores = torch.baddbmm(bias, q, k.mT, alpha=q.shape[-1] ** -0.5)
    return dropout(scores.softmax(-1), rate).bmm(v).flatten(0, 1)
