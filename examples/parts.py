"""A head, a loss, a task and a benchmark, as plug-ins. docs/extending.md explains them."""

from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

import nlptrials
from nlptrials.tasks import Regression


class MeanHead(nlptrials.Head):
    name = "mean"
    description = "the mean of every token's state"
    defaults: ClassVar[dict[str, Any]] = {"head_width": 64}

    def __init__(self, hidden_size: int, settings: SimpleNamespace) -> None:
        super().__init__()
        self.width = settings.head_width
        self.project = nn.Linear(hidden_size, self.width)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        mean = (states * mask[:, :, None]).sum(1) / mask.sum(1, keepdim=True)
        features: Tensor = self.project(mean).tanh()
        return features


class FocalLoss(nlptrials.Loss):
    name = "focal"
    description = "cross-entropy that counts easy rows less (Lin et al., 2017)"
    defaults: ClassVar[dict[str, Any]] = {"gamma": 2.0}

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        losses = nn.functional.cross_entropy(logits, targets, reduction="none")
        weights: Tensor = (1 - (-losses).exp()).clamp(min=1e-6) ** self.settings.gamma
        return weights * losses


class Rating(Regression):
    name = "rating"
    description = "regression that outliers sway less"
    defaults: ClassVar[dict[str, Any]] = {"huber_delta": 1.0}

    @property
    def metric_names(self) -> tuple[str, ...]:
        return ("error", *super().metric_names)

    def losses(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        delta = self.schema.options["huber_delta"]
        return nn.functional.huber_loss(logits[:, 0], targets.to(logits.dtype), "none", delta)

    def metric(self, name: str, logits: NDArray[Any], targets: NDArray[Any]) -> float:
        if name == "error":
            return float(np.abs(logits[:, 0] - targets).mean())
        return super().metric(name, logits, targets)


class Tickets(nlptrials.Benchmark):
    name = "tickets"
    description = "the bundled sample"

    def data(self) -> Mapping[str, Any]:
        sample = Path(__file__).parents[1] / "data" / "sample" / "tickets.csv"
        return {"train": sample, "text": "text", "label": "label", "validation": 0.2}


PLUGINS = [MeanHead, FocalLoss, Rating, Tickets]
