"""Gathers losses and logits from every rank. Determined's default would average over batches."""

from typing import Any

import numpy as np
import torch
from determined import pytorch
from torch import Tensor

from nlptrials.data.examples import Examples
from nlptrials.tasks.base import Array, Task, joined_metrics
from nlptrials.training.loaders import MicroBatch


class LossReducer(pytorch.MetricReducer):
    """Leaves each step's loss on the device until a report is due."""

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
        self.losses = np.sum(per_slot_metrics, axis=0).tolist()
        return float(np.mean(self.losses))


class ScoreReducer(pytorch.MetricReducer):
    """Scores each validation set whole, with each row once."""

    def __init__(self, task: Task, splits: dict[str, Examples]) -> None:
        self.task, self.splits = task, splits
        self.logits: Array = np.zeros(0)  # Of the main set, at the last validation.
        self.complete = self.finite = True
        self.reset()

    def reset(self) -> None:
        self._parts: list[tuple[str, Array, Tensor | Array]] = []

    def update(self, part: MicroBatch, logits: Tensor) -> None:
        """Logits stay on their device, unless they need the batch's tokens to be read."""
        kept = (
            self.task.row_logits(logits.cpu().numpy(), part.batch)
            if self.task.per_token
            else logits
        )
        self._parts.append((part.split, part.batch.rows, kept))

    def per_slot_reduce(self) -> list[tuple[str, Array, Array]]:
        return [
            (split, rows, torch.as_tensor(kept).cpu().numpy()) for split, rows, kept in self._parts
        ]

    def cross_slot_reduce(self, per_slot_metrics: list[Any]) -> dict[str, float]:
        parts = [part for rank in per_slot_metrics for part in rank]
        self.complete = sum(len(p[1]) for p in parts) == sum(map(len, self.splits.values()))
        self.finite = all(np.isfinite(values).all() for _, _, values in parts)
        if not (self.complete and self.finite):
            return {}
        width = parts[0][2].shape[1]
        logits = {s: np.empty((len(rows), width), np.float32) for s, rows in self.splits.items()}
        for split, rows, values in parts:
            logits[split][rows] = values
        self.logits = logits[""]
        self.task = self.task.tuned(self.logits, self.splits[""].gold)
        scored = {s: self.task.metrics(logits[s], rows.gold) for s, rows in self.splits.items()}
        return joined_metrics(scored)
