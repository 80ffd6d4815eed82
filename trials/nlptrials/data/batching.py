"""Which rows make up each step, and how a step is shared among ranks and micro-batches."""

import dataclasses
import math

import numpy as np

from nlptrials.data.examples import Ints

BATCHES_SORTED_TOGETHER = 50
CPU_SCORING_TOKENS = 1024  # In a batch. A CPU is fastest while they fit its cache.


@dataclasses.dataclass
class StepOrder:
    """The rows of step n: a function of the seed alone, never of ranks or of earlier steps."""

    sizes: Ints  # [rows] Tokens in each row.
    batch_size: int
    seed: int
    group_by_length: bool = False
    _epoch: tuple[int, list[Ints]] = (-1, [])

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.sizes) / self.batch_size)

    def rows(self, step: int) -> Ints:
        epoch, index = divmod(step, self.steps_per_epoch)
        if self._epoch[0] != epoch:
            self._epoch = (epoch, self._batches(epoch))
        return self._epoch[1][index]

    def largest(self, steps: range) -> Ints:
        """The rows of the step that has the most tokens."""
        return max(map(self.rows, steps), key=lambda rows: int(self.sizes[rows].sum()))

    def _batches(self, epoch: int) -> list[Ints]:
        random = np.random.default_rng([self.seed, epoch])
        order = random.permutation(len(self.sizes))
        if not self.group_by_length:
            return _chunks(order, self.batch_size)
        pools = _chunks(order, self.batch_size * BATCHES_SORTED_TOGETHER)
        order = np.concatenate([p[np.argsort(self.sizes[p], kind="stable")] for p in pools])
        batches = _chunks(order, self.batch_size)
        return [batches[index] for index in random.permutation(len(batches))]


def _chunks(rows: Ints, size: int) -> list[Ints]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def shard(rows: Ints, sizes: Ints, shards: int) -> list[Ints]:
    """Split rows so that each shard has about as many tokens. A shard may be left empty."""
    if shards == 1:
        return [rows]
    parts: list[list[int]] = [[] for _ in range(shards)]
    loads = [0] * shards
    for row in rows[np.argsort(-sizes[rows], kind="stable")]:
        lightest = loads.index(min(loads))
        parts[lightest].append(row)
        loads[lightest] += sizes[row]
    return [np.array(part, np.int64) for part in parts]


def scoring_batches(sizes: Ints, budget: int) -> list[Ints]:
    """Every row once, longest first, in batches that would hold `budget` tokens if padded."""
    order, batches, start = np.argsort(-sizes, kind="stable"), [], 0
    while start < len(order):
        count = max(budget // int(sizes[order[start]]), 1)
        batches.append(order[start : start + count])
        start += count
    return batches
