"""One label for each text or pair."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn import functional

from nlptrials.tasks.base import Array, Prediction, Task

NEVER = 1e-9  # A baseline's probability for a label that it has not seen.


class Classification(Task):
    problem_type = "single_label_classification"
    description = "one label for each text or pair"

    @property
    def metric_names(self) -> tuple[str, ...]:
        binary = ("f1",) if self.outputs == 2 else ()
        averages = ("f1_macro", "f1_micro", "f1_weighted")
        return ("accuracy", *binary, *averages, "mcc", "loss", "perplexity")

    def losses(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        return functional.cross_entropy(logits, targets, weights, reduction="none")

    def metrics(self, logits: Array, targets: Array) -> dict[str, float]:
        chosen, loss = logits.argmax(1), self._mean_loss(logits, targets)
        found = {"accuracy": (chosen == targets).mean(), "loss": loss}
        found["perplexity"] = math.exp(min(loss, 700))  # JSON has no infinity.
        with warnings.catch_warnings(action="ignore"):  # About sets that hold a single class.
            found["mcc"] = metrics.matthews_corrcoef(targets, chosen)
            for average in ("macro", "micro", "weighted"):
                found[f"f1_{average}"] = metrics.f1_score(targets, chosen, average=average)
            if self.outputs == 2:
                labels = list(self.schema.labels)
                positive = labels.index(self.schema.positive_label or labels[1])
                found["f1"] = metrics.f1_score(targets == positive, chosen == positive)
        return {name: float(found[name]) for name in self.metric_names}

    def predictions(self, logits: Array) -> list[Prediction]:
        labels = self.schema.labels
        rows = zip(logits.argmax(1), softmax(logits.astype(float), axis=1).tolist(), strict=True)
        return [
            {"label": labels[chosen], "probabilities": dict(zip(labels, row, strict=True))}
            for chosen, row in rows
        ]

    def confidence(self, prediction: Prediction) -> float:
        return float(prediction["probabilities"][prediction["label"]])

    def gold(self, targets: Array) -> list[Any]:
        return [self.schema.labels[target] for target in targets]

    def targets(self, gold: Sequence[Any]) -> Array:
        index = {label: position for position, label in enumerate(self.schema.labels)}
        return np.array([index[label] for label in gold], np.int64)

    def constant_logits(self, targets: Array) -> Array:
        return np.log(np.bincount(targets, minlength=self.outputs) / len(targets) + NEVER)

    def linear_logits(self, features: Any, targets: Array, scored: Any) -> Array:
        logits = np.tile(self.constant_logits(targets), (scored.shape[0], 1))
        if len(np.unique(targets)) > 1:
            model = LogisticRegression(C=10, max_iter=200).fit(features, targets)
            logits[:, model.classes_] = np.log(model.predict_proba(scored) + NEVER)
        return logits

    def _balanced_weights(self, targets: Array) -> Array:
        counts = np.bincount(targets, minlength=self.outputs)
        weights: Array = len(targets) / (np.count_nonzero(counts) * np.maximum(counts, 1))
        return weights
