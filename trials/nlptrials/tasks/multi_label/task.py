"""Any number of labels for each text or pair."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import scipy

from nlptrials.data.examples import Examples
from nlptrials.tasks.base import Array, ClassWeights, Prediction, Scorer, Task
from nlptrials.tasks.confidence import Graded
from nlptrials.tasks.confident import ConfidentTask
from nlptrials.tasks.counts import Counts, macro_support, set_errors
from nlptrials.tasks.multi_label.labels import READER
from nlptrials.tasks.multi_label.response import ChosenLabels
from nlptrials.tasks.multi_label.thresholds import fit_thresholds
from nlptrials.tasks.weights import rarity

if TYPE_CHECKING:
    from torch import Tensor


class MultiLabel(ConfidentTask):
    name = reads = "multi_label"
    problem_type = "multi_label_classification"
    reader, answer = READER, "labels"
    description = "any number of labels for each text or pair"
    response = ChosenLabels
    example_code = """\
(logits,) = run(tokenizer.encode_batch(texts))
for row in logits:
    scored = zip(task["labels"], row, task["thresholds"] or [0.5] * len(row))
    print([label for label, logit, least in scored if 1 / (1 + math.exp(-logit)) >= least])"""
    abstaining_code = """\
(logits,) = run(tokenizer.encode_batch(texts))
for text, row in zip(texts, logits):
    chances = [1 / (1 + math.exp(-logit)) for logit in row]
    chosen = [chance >= least for chance, least in zip(chances, task["thresholds"])]
    confidence = min(chance if yes else 1 - chance for chance, yes in zip(chances, chosen))
    accepted = task["min_confidence"] is not None and confidence >= task["min_confidence"]
    accepted = accepted and has_words(text)
    labels = [label for label, yes in zip(task["labels"], chosen) if yes]
    print(labels, "accepted" if accepted else "not accepted")"""

    @property
    def metric_names(self) -> tuple[str, ...]:
        return ("f1_micro", "f1_macro", "f1_weighted", "accuracy", "loss")

    def losses(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        from torch.nn import functional

        return functional.binary_cross_entropy_with_logits(
            logits, targets.to(logits.dtype), pos_weight=weights, reduction="none"
        ).mean(1)

    def _cross_entropy(self, logits: Tensor, teacher: Tensor) -> Tensor:
        return self.losses(logits, teacher.sigmoid())

    def agreement(self, logits: Array, others: Array) -> float:
        return float((self._chosen(logits) == self._chosen(others)).all(1).mean())

    def adopted(self, logits: Array, other: Task) -> Array:
        ours, theirs = (
            scipy.special.logit(task.decision.thresholds or 0.5) for task in (self, other)
        )
        shifted: Array = logits - theirs + ours
        return shifted

    def _chosen(self, logits: Array) -> Array:
        chosen: Array = scipy.special.expit(logits.astype(float)) >= np.array(
            self.decision.thresholds or 0.5
        )
        return chosen

    def metric(self, name: str, logits: Array, targets: Array) -> float:
        if name == "loss":
            return self._mean_loss(logits, targets)
        chosen = self._chosen(logits)
        if name == "accuracy":
            return float((chosen == targets).all(1).mean())
        return _counts(chosen, targets).average_f1(name.removeprefix("f1_"))

    def scorer(self, name: str, logits: Array, targets: Array) -> Scorer:
        if type(self).metric is not MultiLabel.metric:  # A plug-in's has to be called.
            return super().scorer(name, logits, targets)
        if name == "loss":
            losses = self._row_losses(logits, targets).numpy()
            return lambda rows: float(losses[rows].mean())
        if name == "accuracy":
            right = self.are_right(logits, targets)
            return lambda rows: float(right[rows].mean())
        chosen = self._chosen(logits)
        tables = [scipy.sparse.csr_array(each.T) for each in (chosen & targets, chosen, targets)]

        def f1(rows: Array) -> float:
            times = np.bincount(rows, minlength=len(targets))
            return Counts(*(table @ times for table in tables)).average_f1(name.removeprefix("f1_"))

        return f1

    def supports(self, logits: Array, targets: Array) -> dict[str, Array]:
        return {
            "f1_micro": np.mean([self._chosen(logits).any(1), targets.any(1)], axis=0),
            "f1_macro": macro_support(targets.sum(0), lambda label: targets[:, label]),
            "f1_weighted": targets.any(1),
        }

    def row_errors(self, answers: Iterable[Prediction]) -> tuple[Array, Array]:
        return set_errors(map(self.label_sets, answers))

    def evidence(self, logits: Array, answered: Array) -> Array:
        """The log-odds of the chosen labels, added up. With none, those against the nearest one."""
        chosen = self._chosen(answered)
        if chosen.any():
            return np.asarray(logits[:, chosen].sum(1))
        nearest = (answered - scipy.special.logit(self.decision.thresholds or 0.5)).argmax()
        return np.asarray(-logits[:, nearest])

    def confidences(self, logits: Array) -> Array:
        signed = np.where(self._chosen(logits), logits, -logits)
        chances: Array = scipy.special.expit(signed.min(1))
        return chances

    def are_right(self, logits: Array, targets: Array) -> Array:
        return np.asarray((self._chosen(logits) == targets).all(1))

    def probabilities(self, logits: Array, targets: Array) -> Graded:
        """Each label's own, as a row's confidence is not the chance that all of it is right."""
        return Graded(scipy.special.expit(logits).ravel(), targets.ravel())

    def smoothed_loss(self, logits: Array, targets: Array, smoothing: float) -> float:
        smoothing /= self.outputs  # Each row holds that many decisions.
        expected = (1 - smoothing) * targets + smoothing / 2
        return float((np.logaddexp(0, logits) - expected * logits).mean())

    def tuned(self, logits: Array, targets: Array) -> Self:
        thresholds = fit_thresholds(logits, targets).tolist()
        return self.with_decision(dataclasses.replace(self.decision, thresholds=thresholds))

    def predictions(self, logits: Array, rows: Examples) -> list[Prediction]:
        probabilities = scipy.special.expit(logits.astype(float)).tolist()
        predictions = [
            {"labels": labels, "probabilities": dict(zip(self.schema.labels, row, strict=True))}
            for labels, row in zip(self.gold(self._chosen(logits)), probabilities, strict=True)
        ]
        return self.with_accepted(predictions, logits, rows)

    def confidence(self, prediction: Prediction) -> float:
        """The probability of the least certain of its yes-or-no decisions."""
        chosen, probabilities = prediction["labels"], prediction["probabilities"]
        return float(min(p if label in chosen else 1 - p for label, p in probabilities.items()))

    def gold(self, targets: Array) -> list[Any]:
        return [list(itertools.compress(self.schema.labels, row)) for row in targets]

    def targets(self, saved: Sequence[Prediction]) -> Array:
        return np.array(
            [[name in row["gold"] for name in self.schema.labels] for row in saved], bool
        )

    def constant_logits(self, targets: Array) -> Array:
        logits: Array = scipy.special.logit(targets.mean(0).clip(1e-9, 1 - 1e-9))
        return logits

    def starting_bias(self, targets: Array, weights: ClassWeights | None) -> Array:
        """Each label's log-odds. From zero, the encoder spends itself on learning them."""
        positives = targets.sum(0)
        weighted = positives * self.label_weights(weights, targets) if weights else positives
        bias: Array = np.log((weighted + 0.5) / (len(targets) - positives + 0.5))
        return bias

    def linear_logits(self, features: Any, targets: Array, scored: Any) -> Array:
        from sklearn.linear_model import LogisticRegression

        logits = np.tile(self.constant_logits(targets), (scored.shape[0], 1))
        for label in np.flatnonzero(targets.any(0) & ~targets.all(0)):
            model = LogisticRegression(C=10, solver="liblinear", random_state=0)
            logits[:, label] = model.fit(features, targets[:, label]).decision_function(scored)
        return logits

    def _weights_by_rarity(self, targets: Array, setting: str) -> Array:
        positives = targets.sum(0)
        weights: Array = rarity(positives, setting) / rarity(len(targets) - positives, setting)
        return weights


def _counts(chosen: Array, targets: Array) -> Counts:
    return Counts((chosen & targets).sum(0), chosen.sum(0), targets.sum(0))


PLUGINS = [MultiLabel]
