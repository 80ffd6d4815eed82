"""Reads the two texts of a pair apart, and compares their embeddings.

A pair is still one sequence to the tokenizer and to an export: its two texts end to end, each with
its own special tokens, in segments 0 and 1.
"""

import dataclasses
import math

import numpy as np
import torch
from torch import Tensor, nn

from nlptrials.data.tokens import Batch
from nlptrials.models.base import Graph
from nlptrials.models.padded import PaddedModel
from nlptrials.models.pooled import PooledModel, Pooler
from nlptrials.models.traceable import columns_of
from nlptrials.tasks.base import Task

# Beside the cosine. It is small, so that a probe goes by the cosine until it has rows for more.
PRODUCT_SCALE = 0.2


class PairPooler(nn.Module):
    def __init__(self, mode: str, width: int) -> None:
        super().__init__()
        self.pooler = Pooler(mode, width)
        self.mode, self.width = f"{mode}, apart", 1 + width

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """From [2 * pairs, length, width] to [pairs, 1 + width]: the cosine, then its terms."""
        width = self.pooler.width
        embeddings = self.pooler(states, mask).reshape(-1, 2, width)
        products = embeddings[:, 0] * embeddings[:, 1]
        cosines = products.mean(1, keepdim=True)  # An embedding's entries have a variance of 1.
        return torch.cat([cosines, products * (PRODUCT_SCALE / math.sqrt(width))], 1)


class PairedModel(PooledModel):
    pooler_class = PairPooler

    def __init__(self, body: PaddedModel, task: Task, pooling: str) -> None:
        super().__init__(body, task, pooling)
        self.reads_segments = True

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
            in_first, in_second = mask * (1 - segments), mask * segments
            length = torch.ones_like(ids).sum(1, keepdim=True)  # A trace would fix `shape`.
            shifted = (columns_of(ids) + in_first.sum(1, keepdim=True)) % length
            texts = torch.stack([ids, ids.gather(1, shifted)], 1).flatten(0, 1)
            masks = torch.stack([in_first, in_second.gather(1, shifted)], 1).flatten(0, 1)
            return of_texts(texts, masks, torch.zeros_like(texts))

        return of_pairs
