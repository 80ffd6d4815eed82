"""Any number of labels for each text or pair."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_fscore_support
from torch import Tensor
from torch.nn import functional

from nlptrials.tasks.base import Array, Prediction, Task

# Nearest to a half first, so that a tie moves the threshold least.
THRESHOLDS = sorted((step / 20 for step in range(1, 20)), key=lambda value: abs(value - 0.5))
FEWEST_POSITIVES_TO_TUNE = 3


class MultiLabel(Task):
    problem_type = "multi_label_classification"
    description = "any number of labels for each text or pair"

    @property
    def metric_names(self) -> tuple[str, ...]:
        return ("f1_micro", "f1_macro", "f1_weighted", "accuracy", "loss")

    def losses(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        return functional.binary_cross_entropy_with_logits(
            logits, targets.to(logits.dtype), pos_weight=weights, reduction="none"
        ).mean(1)

    def _chosen(self, logits: Array) -> Array:
        chosen: Array = expit(logits.astype(float)) >= np.array(self.schema.thresholds or 0.5)
        return chosen

    def metrics(self, logits: Array, targets: Array) -> dict[str, float]:
        chosen = self._chosen(logits)
        # scikit-learn would read a single column as two classes.
        gold, found = (np.pad(table, ((0, 0), (0, 1))) for table in (targets, chosen))
        scores = {
            f"f1_{average}": precision_recall_fscore_support(
                gold, found, labels=range(self.outputs), average=average, zero_division=0
            )[2]
            for average in ("micro", "macro", "weighted")
        }
        scores["accuracy"] = (chosen == targets).all(1).mean()
        scores["loss"] = self._mean_loss(logits, targets)
        return {name: float(score) for name, score in scores.items()}

    def tuned(self, logits: Array, targets: Array) -> Self:
        probabilities, positives = expit(logits.astype(float)), targets.sum(0)
        f1 = [
            2 * (chosen & targets).sum(0) / np.maximum(chosen.sum(0) + positives, 1)
            for chosen in (probabilities >= threshold for threshold in THRESHOLDS)
        ]
        best = np.array(THRESHOLDS)[np.argmax(f1, axis=0)]
        thresholds = np.where(positives >= FEWEST_POSITIVES_TO_TUNE, best, 0.5)
        return type(self)(dataclasses.replace(self.schema, thresholds=thresholds.tolist()))

    def predictions(self, logits: Array) -> list[Prediction]:
        probabilities = expit(logits.astype(float)).tolist()
        return [
            {"labels": labels, "probabilities": dict(zip(self.schema.labels, row, strict=True))}
            for labels, row in zip(self.gold(self._chosen(logits)), probabilities, strict=True)
        ]

    def confidence(self, prediction: Prediction) -> float:
        """That of the least certain decision."""
        chosen, probabilities = prediction["labels"], prediction["probabilities"]
        return float(min(p if label in chosen else 1 - p for label, p in probabilities.items()))

    def gold(self, targets: Array) -> list[Any]:
        return [[self.schema.labels[index] for index in np.flatnonzero(row)] for row in targets]

    def targets(self, gold: Sequence[Any]) -> Array:
        return np.array([[label in row for label in self.schema.labels] for row in gold], bool)

    def constant_logits(self, targets: Array) -> Array:
        logits: Array = logit(targets.mean(0).clip(1e-9, 1 - 1e-9))
        return logits

    def linear_logits(self, features: Any, targets: Array, scored: Any) -> Array:
        logits = np.tile(self.constant_logits(targets), (scored.shape[0], 1))
        for label in np.flatnonzero(targets.any(0) & ~targets.all(0)):
            model = LogisticRegression(C=10, solver="liblinear", random_state=0)
            logits[:, label] = model.fit(features, targets[:, label]).decision_function(scored)
        return logits

    def _balanced_weights(self, targets: Array) -> Array:
        positives = targets.sum(0)
        weights: Array = np.maximum(len(targets) - positives, 1) / np.maximum(positives, 1)
        return weights
