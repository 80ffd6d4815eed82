"""Compares the two texts of a pair, by their embeddings and their tokens.

A pair is still one sequence to the tokenizer and to an export: its two texts end to end, each with
its own special tokens, in segments 0 and 1.
"""

import dataclasses
import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nlptrials.data.tokens import Batch
from nlptrials.models.base import Graph
from nlptrials.models.devices import without_cudnn_attention
from nlptrials.models.padded import PaddedModel
from nlptrials.models.pooled import PooledModel, Pooler
from nlptrials.models.traceable import columns_of
from nlptrials.tasks.base import Task


class PairPooler(nn.Module):
    """The cosine of two texts, and what each of them says that the other does not.

    A token's gap is one less its cosine with the nearest token of the other text. The cosine alone
    cannot tell which text says more, as entailment asks.
    """

    def __init__(self, mode: str, width: int) -> None:
        super().__init__()
        self.pooler = Pooler(mode, width)
        self.mode, self.width = mode, 1 + 2 * (1 + width)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """From [2 * pairs, length, width] to [pairs, self.width]."""
        width = self.pooler.width
        embeddings = self.pooler(states, mask)
        # An embedding's entries have a variance of 1.
        cosine = (embeddings[0::2] * embeddings[1::2]).mean(1, keepdim=True)
        tokens = functional.layer_norm(states, (width,), eps=1e-12) / math.sqrt(width)
        first, second = tokens[0::2], tokens[1::2]
        cosines = first @ second.transpose(1, 2)
        of_first = _unmatched(first, mask[0::2], cosines, mask[1::2])
        of_second = _unmatched(second, mask[1::2], cosines.transpose(1, 2), mask[0::2])
        return torch.cat([cosine, of_first, of_second], 1)


def _unmatched(tokens: Tensor, mask: Tensor, cosines: Tensor, other_mask: Tensor) -> Tensor:
    """[pairs, 1 + width]: the mean gap, and the mean of each token times its gap."""
    gaps = 1 - cosines.masked_fill(other_mask[:, None] == 0, -1).amax(2)
    shares = (gaps * mask / mask.sum(1, keepdim=True))[..., None]
    return torch.cat([shares.sum(1), (tokens * shares).sum(1)], 1)


class _PairedModel(PooledModel):
    pooler_class = PairPooler

    def __init__(self, body: PaddedModel, task: Task, pooling: str) -> None:
        super().__init__(body, task, pooling)
        self.reads_segments, self.saves_plainly = True, False


class ApartModel(_PairedModel):
    """The encoder reads each text by itself."""

    def sequence_features(self, batch: Batch) -> Tensor:
        seconds = np.add.reduceat(batch.segments, batch.offsets[:-1])
        texts = dataclasses.replace(
            batch,
            segments=np.zeros_like(batch.segments),
            lengths=np.stack([batch.lengths - seconds, seconds], 1).ravel(),
            windows=2 * batch.windows,
        )
        return super().sequence_features(texts)

    def graph(self, remove_padding: bool) -> Graph:
        of_texts = super().graph(remove_padding)

        def of_pairs(ids: Tensor, mask: Tensor, segments: Tensor) -> Tensor:
            places, masks = _texts_of(mask, segments)
            texts = ids.flatten()[places]
            return of_texts(texts, masks, torch.zeros_like(texts))

        return of_pairs


class AlignedModel(_PairedModel):
    """The encoder reads both texts at once, so each token's state knows of the other text."""

    @without_cudnn_attention()
    def sequence_features(self, batch: Batch) -> Tensor:
        self.body.kernel = self.kernel
        # A sentence encoder has not learnt a second segment, and may have none.
        plain = dataclasses.replace(batch, segments=np.zeros_like(batch.segments))
        return self._compared(self.body.token_states(plain), *self.padded_inputs(batch)[1:])

    def graph(self, remove_padding: bool) -> Graph:
        states_of = self.body.states_graph(remove_padding)

        def of_pairs(ids: Tensor, mask: Tensor, segments: Tensor) -> Tensor:
            states = states_of(ids, mask, torch.zeros_like(ids))
            logits: Tensor = self.output(self._compared(states, mask, segments))
            return logits

        return of_pairs

    def _compared(self, states: Tensor, mask: Tensor, segments: Tensor) -> Tensor:
        places, masks = _texts_of(mask, segments)
        features: Tensor = self.features(torch.embedding(states.flatten(0, 1), places), masks)
        return features


PAIRED_MODELS = {"apart": ApartModel, "aligned": AlignedModel}


def _texts_of(mask: Tensor, segments: Tensor) -> tuple[Tensor, Tensor]:
    """Each [2 * pairs, length]: a text's places among all the batch's tokens, and its mask."""
    in_first, in_second = mask * (1 - segments), mask * segments
    ones = torch.ones_like(mask)  # A trace would fix `shape`.
    shifted = (columns_of(mask) + in_first.sum(1, keepdim=True)) % ones.sum(1, keepdim=True)
    places = (ones.flatten().cumsum(0) - 1).view_as(mask)
    return (
        torch.stack([places, places.gather(1, shifted)], 1).flatten(0, 1),
        torch.stack([in_first, in_second.gather(1, shifted)], 1).flatten(0, 1),
    )
