"""Data loaders whose batch n is this rank's share of step n."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
from determined import pytorch
from numpy.typing import ArrayLike

from nlptrials.data.batching import scoring_batches, shard
from nlptrials.data.examples import Ints
from nlptrials.data.tokens import Batch, Tokens
from nlptrials.errors import UserError

Order = Callable[[int], ArrayLike]  # An epoch's row numbers, from the epoch's number.


@dataclasses.dataclass(frozen=True)
class MicroBatch:
    batch: Batch
    split: str  # train, or a validation set's name, which is "" for the main one.
    weight: float  # What a row's loss counts for, so that the mean over ranks is the step's mean.

    @property
    def filler(self) -> bool:
        """Whether it is one row of weight zero, which lets a rank with no rows join in."""
        return self.weight == 0

    @classmethod
    def of(cls, tokens: Tokens, rows: Ints, split: str, weight: float = 1.0) -> "MicroBatch":
        if len(rows) == 0:
            rows, weight = np.zeros(1, np.int64), 0.0
        return cls(tokens.batch(rows), split, weight)


@dataclasses.dataclass(frozen=True)
class Step:
    done: int  # Steps before this one.
    rows: int  # On all ranks together.
    micro_batches: list[MicroBatch]


@dataclasses.dataclass(frozen=True)
class _Steps:
    """Both a data set and its sampler, which has an epoch's length but counts on past it.

    Determined would repeat a sampler that ended, and an item would then not know its epoch.
    """

    length: int
    item: Callable[[int], Step]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Step:
        return self.item(index)

    def __iter__(self) -> Iterator[list[int]]:
        return ([index] for index in itertools.count())


def steps_in_order(order: Order, rows: int, batch_size: int) -> Callable[[int], Ints]:
    """The rows of each step, cut from a user's order."""

    @functools.lru_cache(maxsize=1)
    def epoch_rows(epoch: int) -> Ints:
        numbers = np.asarray(order(epoch))
        if numbers.shape != (rows,) or not np.isin(numbers, np.arange(rows)).all():
            raise UserError(f"The trial's order must give {rows} row numbers, 0 to {rows - 1}.")
        return numbers.astype(np.int64)

    def step_rows(step: int) -> Ints:
        epoch, index = divmod(step, math.ceil(rows / batch_size))
        return epoch_rows(epoch)[index * batch_size : (index + 1) * batch_size]

    return step_rows


def training_loader(
    tokens: Tokens, step_rows: Callable[[int], Ints], steps: int, ranks: int, micro_batches: int
) -> pytorch.DataLoader:
    """`steps` is an epoch's length."""

    def item(index: int) -> Step:
        done, rank = divmod(index, ranks)  # Determined gives the items to the ranks in turn.
        rows = step_rows(done)
        parts = shard(shard(rows, tokens.sizes, ranks)[rank], tokens.sizes, micro_batches)
        weight = ranks / len(rows)
        return Step(done, len(rows), [MicroBatch.of(tokens, p, "train", weight) for p in parts])

    items: Any = _Steps(steps * ranks, item)
    return pytorch.DataLoader(items, batch_sampler=items, collate_fn=operator.itemgetter(0))


def validation_loader(splits: dict[str, Tokens], budget: int, ranks: int) -> pytorch.DataLoader:
    """The batches do not depend on the number of ranks, and so neither do the scores."""
    batches = [(s, rows) for s in splits for rows in scoring_batches(splits[s].sizes, budget)]
    batches += [("", np.zeros(0, np.int64))] * (-len(batches) % ranks)  # As many for each rank.

    def collate(items: list[tuple[str, Ints]]) -> MicroBatch:
        [(split, rows)] = items
        return MicroBatch.of(splits[split], rows, split)

    return pytorch.DataLoader(cast(Any, batches), batch_size=1, collate_fn=collate)
