"""Gathers losses and logits from every rank. Determined's default would average over batches."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from determined import pytorch
from torch import Tensor

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.examples import Examples
from nlptrials.tasks.base import Array, Task, joined_metrics
from nlptrials.tasks.held_out import HeldOut, Scored
from nlptrials.tasks.outputs import flat, in_row_order
from nlptrials.training.loaders import MicroBatch


class LossReducer(pytorch.MetricReducer):
    """Averages each step's loss over the ranks. It stays on the device until a report is due."""

    def __init__(self) -> None:
        self.losses: list[float] = []  # Of the steps in the last report.
        self.reset()

    def reset(self) -> None:
        self._parts: list[Tensor] = []

    def update(self, loss: Tensor) -> None:
        self._parts.append(loss)

    def per_slot_reduce(self) -> list[float]:
        parts = [part if part.is_cuda else part.cpu() for part in self._parts]
        return torch.stack(parts).tolist()

    def cross_slot_reduce(self, per_slot_metrics: list[Any]) -> float:
        self.losses = np.mean(per_slot_metrics, axis=0).tolist()
        return float(np.mean(self.losses))


class ScoreReducer(pytorch.MetricReducer):
    """Scores each validation set whole, with each row once."""

    def __init__(
        self, task: Task, splits: Mapping[str, Examples], settings: Hyperparameters
    ) -> None:
        self.task, self.splits, self.settings = task, splits, settings
        self.held_out: HeldOut | None = None  # The main set, at the last validation.
        self.decision = task.decision  # As fitted to it.
        self.complete = self.finite = True
        self.reset()

    def reset(self) -> None:
        self._parts: list[tuple[MicroBatch, Tensor]] = []

    def update(self, part: MicroBatch, logits: Tensor) -> None:
        """The logits stay on their device until the end, so that no batch waits for it."""
        self._parts.append((part, logits))

    def per_slot_reduce(self) -> list[tuple[str, Array, Array]]:
        return [
            (part.split, part.batch.rows, self.task.row_logits(logits.cpu().numpy(), part.batch))
            for part, logits in self._parts
        ]

    def cross_slot_reduce(self, per_slot_metrics: list[Any]) -> dict[str, float]:
        parts = [part for rank in per_slot_metrics for part in rank]
        self.complete = sum(len(p[1]) for p in parts) == sum(map(len, self.splits.values()))
        self.finite = all(np.isfinite(flat(values)).all() for _, _, values in parts)
        if not (self.complete and self.finite):
            return {}
        self.held_out = None  # Freed first, as logits are large when there are many labels.
        logits = {
            split: in_row_order(*zip(*(p[1:] for p in parts if p[0] == split), strict=True))
            for split in self.splits
        }
        self.held_out = HeldOut(self.splits[""], logits[""])
        self.decision = self.held_out.fit_decision(self.task, self.settings)
        task = self.task.with_decision(self.decision)
        scores = {
            split: Scored.of(task, logits[split], rows).metrics()
            for split, rows in self.splits.items()
        }
        return joined_metrics(scores)


def reduce_extras(entries: list[tuple[str, pytorch.Reducer, float, int]]) -> dict[str, float]:
    """A subclass's own metrics, from each batch's (name, reducer, value, number of rows)."""
    batches = defaultdict(list)
    for name, reducer, value, rows in entries:
        batches[name, reducer.name].append((value, rows))
    reduced = {}
    for (name, how), pairs in batches.items():
        values, weights = np.transpose(pairs)
        mean = np.average(values, weights=weights)
        others = {"SUM": values.sum(), "MAX": values.max(), "MIN": values.min()}
        reduced[name] = float(others.get(how, mean))
    return reduced


def as_number(value: Any) -> float:
    """A number or a scalar tensor as a float. Anything else is NaN."""
    try:
        return float(value)
    except (TypeError, ValueError, RuntimeError):
        return math.nan
