"""A task whose answers have probabilities, so that it can be calibrated and can abstain."""

import abc
import dataclasses
from typing import Any, ClassVar, Self

import numpy as np

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.encoder import TextEncoder
from nlptrials.data.examples import Examples
from nlptrials.tasks.base import Array, Prediction, Task
from nlptrials.tasks.confidence import Graded, fit_temperature
from nlptrials.tasks.outputs import rows_at_once

MOST_FITTED_LOGITS = 2_000_000  # One number is fitted, so a sample of the rows is enough.


class ConfidentTask(Task):
    """What it fits is kept in its schema's `options`, and so with the model."""

    abstaining_code: ClassVar[str]  # In place of `example_code`, for a model that abstains.

    @abc.abstractmethod
    def confidences(self, logits: Array) -> Array:
        """Each row's `confidence`, from logits in double precision."""

    @abc.abstractmethod
    def are_right(self, logits: Array, targets: Array) -> Array: ...

    @abc.abstractmethod
    def smoothed_loss(self, logits: Array, targets: Array, smoothing: float) -> float:
        """The mean cross-entropy, with that share of each target spread over all answers."""

    def graded(self, logits: Array, targets: Array) -> Graded:
        size = rows_at_once(self.outputs)
        parts = np.split(logits, range(size, len(logits), size))
        confidences = np.concatenate([self.confidences(part.astype(float)) for part in parts])
        return Graded(confidences, self.are_right(logits, targets))

    def probabilities(self, logits: Array, targets: Array) -> Graded:
        """The probabilities that calibration is judged on, and whether each came true."""
        return self.graded(logits, targets)

    def held_out(
        self, settings: Hyperparameters, logits: Array, rows: Examples
    ) -> tuple[Self, Array]:
        task = self
        if settings.calibrate:
            task = self._with(calibration_temperature=self._temperature(logits, rows.gold))
            logits = task.calibrated(logits)
        task = task.tuned(logits, rows.gold)
        if target := settings.target_precision:
            least = task.graded(logits, rows.gold).threshold(target, rows.groups)
            task = task._with(target_precision=target, min_confidence=least)
        return task, logits

    def _with(self, **options: Any) -> Self:
        options = {**self.schema.options, **options}
        return type(self)(dataclasses.replace(self.schema, options=options))

    def _temperature(self, logits: Array, targets: Array) -> float:
        count = max(MOST_FITTED_LOGITS // self.outputs, 1)
        rows = np.random.default_rng(0).permutation(len(logits))[:count]
        logits, targets = logits[rows].astype(float), targets[rows]
        # As in Platt scaling. Without it, a few rows that are all right would claim certainty.
        smoothing = 2 / (len(rows) + 2)
        return fit_temperature(lambda t: self.smoothed_loss(logits / t, targets, smoothing))

    def accepts(self, confidences: Array) -> Array:
        """`min_confidence` is None where the target could not be met, and then nothing passes."""
        least = self.schema.options["min_confidence"]
        accepted: Array = confidences >= (np.inf if least is None else least)
        return accepted

    def with_accepted(self, predictions: list[Prediction], logits: Array) -> list[Prediction]:
        accepted = self.accepts(self.confidences(logits.astype(float))).tolist()
        return [each | {"accepted": sure} for each, sure in zip(predictions, accepted, strict=True)]

    def readme_code(self) -> str:
        return self.abstaining_code if self.abstains else self.example_code

    def facts(self, encoder: TextEncoder) -> dict[str, Any]:
        keys = ("target_precision", "min_confidence") if self.abstains else ()
        return super().facts(encoder) | {key: self.schema.options[key] for key in keys}
