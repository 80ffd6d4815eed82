"""One label for each text or pair."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from nlptrials.data.examples import Examples
from nlptrials.tasks.base import Array, Prediction, Scorer, Task
from nlptrials.tasks.classification.labels import READER
from nlptrials.tasks.confidence import logit_floor
from nlptrials.tasks.confident import ConfidentTask
from nlptrials.tasks.counts import Counts, macro_support
from nlptrials.tasks.response import LabelScores
from nlptrials.tasks.weights import weights_of_classes

if TYPE_CHECKING:
    from torch import Tensor

UNSEEN = 1e-9  # A baseline's probability for a label that it has not seen.


class Classification(ConfidentTask):
    name = reads = "classification"
    problem_type = "single_label_classification"
    reader, answer = READER, "label"
    description = "one label for each text or pair"
    response = LabelScores
    example_code = """\
(logits,) = run(tokenizer.encode_batch(texts))
for row in logits:
    print(task["labels"][row.index(max(row))])"""
    abstaining_code = """\
(logits,) = run(tokenizer.encode_batch(texts))
for text, row in zip(texts, logits):
    confidence = 1 / sum(math.exp(logit - max(row)) for logit in row)
    accepted = task["min_confidence"] is not None and confidence >= task["min_confidence"]
    familiar = task["min_logit"] is None or max(row) >= task["min_logit"]
    accepted = accepted and familiar and has_words(text)
    print(task["labels"][row.index(max(row))], "accepted" if accepted else "not accepted")"""

    @property
    def metric_names(self) -> tuple[str, ...]:
        binary = ("f1",) if self.outputs == 2 else ()
        averages = ("f1_macro", "f1_micro", "f1_weighted")
        return ("accuracy", *binary, *averages, "mcc", "loss", "perplexity")

    def losses(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        from torch.nn import functional

        return functional.cross_entropy(logits, targets, weights, reduction="none")

    def _cross_entropy(self, logits: Tensor, teacher: Tensor) -> Tensor:
        return Classification.losses(self, logits, teacher.softmax(1))

    def agreement(self, logits: Array, others: Array) -> float:
        return float((logits.argmax(1) == others.argmax(1)).mean())

    def metric(self, name: str, logits: Array, targets: Array) -> float:
        if name in ("loss", "perplexity"):
            return _of_loss(name, self._mean_loss(logits, targets))
        return _of_choices(self, name, logits.argmax(1), targets)

    def scorer(self, name: str, logits: Array, targets: Array) -> Scorer:
        if type(self).metric is not Classification.metric:  # A plug-in's has to be called.
            return super().scorer(name, logits, targets)
        if name in ("loss", "perplexity"):
            losses = self._row_losses(logits, targets).numpy()
            return lambda rows: _of_loss(name, float(losses[rows].mean()))
        chosen = logits.argmax(1)
        return lambda rows: _of_choices(self, name, chosen[rows], targets[rows])

    def supports(self, logits: Array, targets: Array) -> dict[str, Array]:
        actual = np.bincount(targets)
        found = {
            "f1_macro": macro_support(actual, lambda label: targets == label),
            "mcc": targets != actual.argmax(),
        }
        if self.outputs == 2:
            positive = _positive(self)
            found["f1"] = np.mean([logits.argmax(1) == positive, targets == positive], axis=0)
        return found

    def predictions(self, logits: Array, rows: Examples) -> list[Prediction]:
        labels = self.schema.labels
        odds = np.exp(logits.astype(float) - logits.max(1, keepdims=True))
        found = zip(logits.argmax(1), (odds / odds.sum(1, keepdims=True)).tolist(), strict=True)
        predictions = [
            {"label": labels[chosen], "probabilities": dict(zip(labels, row, strict=True))}
            for chosen, row in found
        ]
        return self.with_accepted(predictions, logits, rows)

    def evidence(self, logits: Array, answered: Array) -> Array:
        """The log-odds of the answer. Its probability would hardly move where the model is sure."""
        label = answered.argmax()
        others = scipy.special.logsumexp(np.delete(logits, label, 1), 1)
        return np.asarray(logits[:, label] - others)

    def confidences(self, logits: Array) -> Array:
        chances: Array = 1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1)
        return chances

    def fit_min_logit(self, logits: Array) -> float | None:
        """A softmax hides that no label fits a text well. Its largest logit shows it."""
        return logit_floor(logits.max(1))

    def are_right(self, logits: Array, targets: Array) -> Array:
        right: Array = logits.argmax(1) == targets
        return right

    def smoothed_loss(self, logits: Array, targets: Array, smoothing: float) -> float:
        gold = logits[np.arange(len(targets)), targets]
        expected = (1 - smoothing) * gold + smoothing * logits.mean(1)
        return float((scipy.special.logsumexp(logits, 1) - expected).mean())

    def confidence(self, prediction: Prediction) -> float | None:
        chance: float | None = prediction.get("probabilities", {}).get(prediction.get("label"))
        return chance  # A plug-in's predictions may have none.

    def gold(self, targets: Array) -> list[Any]:
        return [self.schema.labels[target] for target in targets]

    def targets(self, saved: Sequence[Prediction]) -> Array:
        index = {label: position for position, label in enumerate(self.schema.labels)}
        return np.array([index[row["gold"]] for row in saved], np.int64)

    def constant_logits(self, targets: Array) -> Array:
        return np.log(np.bincount(targets, minlength=self.outputs) / len(targets) + UNSEEN)

    def linear_logits(self, features: Any, targets: Array, scored: Any) -> Array:
        from nlptrials.tasks.classification.linear import class_probabilities  # Slow to import.

        logits = np.tile(self.constant_logits(targets), (scored.shape[0], 1))
        if len(np.unique(targets)) > 1:
            classes, probabilities = class_probabilities(features, targets, scored)
            logits[:, classes] = np.log(probabilities + UNSEEN)
        return logits

    def _weights_by_rarity(self, targets: Array, setting: str) -> Array:
        return weights_of_classes(np.bincount(targets, minlength=self.outputs), setting)


def _positive(task: Task) -> int:
    labels = list(task.schema.labels)
    return labels.index(task.schema.positive_label or labels[1])


def _of_choices(task: Task, name: str, chosen: Array, targets: Array) -> float:
    if name == "accuracy":
        return float((chosen == targets).mean())
    columns = (targets[chosen == targets], chosen, targets)
    table = np.stack([np.bincount(column, minlength=task.outputs) for column in columns])
    if name == "f1":
        return float(Counts(*table).f1()[_positive(task)])
    counts = Counts(*table[:, table.any(0)])  # A class that never occurs has no F1 to average.
    return counts.mcc() if name == "mcc" else counts.average_f1(name.removeprefix("f1_"))


def _of_loss(name: str, loss: float) -> float:
    return loss if name == "loss" else math.exp(min(loss, 700))  # JSON has no infinity.


PLUGINS = [Classification]
