"""Data loaders whose batch n is this rank's share of step n."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from determined import pytorch

from nlptrials.data.batching import StepOrder, scoring_batches, shard
from nlptrials.data.examples import Ints
from nlptrials.data.tokens import Batch, Tokens


@dataclasses.dataclass(frozen=True)
class MicroBatch:
    batch: Batch
    filler: bool  # A row of weight zero, so that a rank with no rows still joins in.
    split: str = ""  # In validation, the set that the rows are from.

    @classmethod
    def of(cls, tokens: Tokens, rows: Ints, split: str = "") -> "MicroBatch":
        return cls(tokens.batch(rows if len(rows) else np.zeros(1, np.int64)), not len(rows), split)


@dataclasses.dataclass(frozen=True)
class Step:
    done: int  # Steps before this one.
    rows: int  # On all ranks together.
    micro_batches: list[MicroBatch]


@dataclasses.dataclass(frozen=True)
class _Shares:
    """Item step * ranks + rank. Determined deals items to the ranks in turn."""

    tokens: Tokens
    order: StepOrder
    ranks: int
    micro_batches: int

    def __getitem__(self, index: int) -> Step:
        done, rank = divmod(index, self.ranks)
        rows, sizes = self.order.rows(done), self.tokens.sizes
        parts = shard(shard(rows, sizes, self.ranks)[rank], sizes, self.micro_batches)
        return Step(done, len(rows), [MicroBatch.of(self.tokens, part) for part in parts])


@dataclasses.dataclass(frozen=True)
class _Counting:
    """Has an epoch's length, yet counts on: a sampler that repeated would not know the epoch."""

    epoch_length: int

    def __len__(self) -> int:
        return self.epoch_length

    def __iter__(self) -> Iterator[list[int]]:
        return ([index] for index in itertools.count())


@dataclasses.dataclass(frozen=True)
class _Scored:
    splits: dict[str, Tokens]
    batches: list[tuple[str, Ints]]

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> MicroBatch:
        split, rows = self.batches[index]
        return MicroBatch.of(self.splits[split], rows, split)


def _only(items: Sequence[Any]) -> Any:
    return items[0]


def training_loader(
    tokens: Tokens, order: StepOrder, ranks: int, micro_batches: int
) -> pytorch.DataLoader:
    shares: Any = _Shares(tokens, order, ranks, micro_batches)
    sampler: Any = _Counting(order.steps_per_epoch * ranks)
    return pytorch.DataLoader(shares, batch_sampler=sampler, collate_fn=_only)


def validation_loader(splits: dict[str, Tokens], budget: int, ranks: int) -> pytorch.DataLoader:
    """The batches do not depend on the number of ranks, and so neither do the scores."""
    batches = [(s, rows) for s in splits for rows in scoring_batches(splits[s].sizes, budget)]
    fillers = math.ceil(len(batches) / ranks) * ranks - len(batches)
    scored: Any = _Scored(splits, batches + [("", np.zeros(0, np.int64))] * fillers)
    return pytorch.DataLoader(scored, batch_size=1, collate_fn=_only)
