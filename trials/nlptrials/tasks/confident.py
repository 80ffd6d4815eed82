"""A task whose answers have probabilities, so that it can be calibrated and can abstain."""

import abc
import re
from typing import Any, ClassVar

import numpy as np

from nlptrials.data.decision import Decision
from nlptrials.data.encoder import TextEncoder
from nlptrials.data.examples import Examples
from nlptrials.tasks.base import CONFIDENCE_KEYS, Array, Prediction, Task
from nlptrials.tasks.confidence import Graded, fit_temperature, fit_temperature_and_shift
from nlptrials.tasks.outputs import rows_at_once

MOST_FITTED_LOGITS = 2_000_000  # One or two numbers are fitted, so a sample of the rows is enough.
# A letter or a digit, unless the next character makes it an emoji.
LETTER = re.compile(r"[^\W_](?![\ufe0f\u20e3])")
WORDS_CODE = f"""\
import re


def has_words(row):
    parts = [row] if isinstance(row, str) else row
    return all(re.search(r"{LETTER.pattern}", part) for part in parts)


"""


def have_words(rows: Examples) -> Array:
    """[rows] Whether each of a row's texts has one. A model can be sure of an empty text too."""
    return np.array([all(map(LETTER.search, texts)) for texts in rows.each()], bool)


class ConfidentTask(Task):
    abstaining_code: ClassVar[str]  # In place of `example_code`, for a model that abstains.

    @property
    def confidence_keys(self) -> tuple[str, ...]:
        """Under a plug-in's own loss or predictions, the logits may stand for no probabilities."""
        if self.replaces("losses") or self.replaces("predictions"):
            return ()
        return CONFIDENCE_KEYS

    @abc.abstractmethod
    def confidences(self, logits: Array) -> Array:
        """Each row's `confidence`, from logits in double precision."""

    @abc.abstractmethod
    def are_right(self, logits: Array, targets: Array) -> Array: ...

    @abc.abstractmethod
    def smoothed_loss(self, logits: Array, targets: Array, smoothing: float) -> float:
        """The mean cross-entropy, with that share of each target spread over all answers."""

    def row_confidences(self, logits: Array) -> Array:
        """`confidences`, from logits of any precision and number."""
        size = rows_at_once(self.outputs)
        parts = np.split(logits, range(size, len(logits), size))
        return np.concatenate([self.confidences(part.astype(float)) for part in parts])

    def graded(self, logits: Array, targets: Array) -> Graded:
        return Graded(self.row_confidences(logits), self.are_right(logits, targets))

    def probabilities(self, logits: Array, targets: Array) -> Graded:
        """The probabilities that calibration is judged on, and whether each came true."""
        return self.graded(logits, targets)

    def calibration(self, logits: Array, targets: Array, shifts: bool) -> Decision:
        """The temperature with the least loss, and a shift of all the logits if it `shifts`."""
        count = max(MOST_FITTED_LOGITS // self.outputs, 1)
        rows = np.random.default_rng(0).permutation(len(logits))[:count]
        logits, targets = logits[rows].astype(float), targets[rows]
        # As in Platt scaling. Without it, a few rows that are all right would claim certainty.
        smoothing = 2 / (len(rows) + 2)

        def loss(temperature: float, shift: float = 0.0) -> float:
            return self.smoothed_loss(logits / temperature + shift, targets, smoothing)

        temperature, shift = (
            fit_temperature_and_shift(loss) if shifts else (fit_temperature(loss), 0.0)
        )
        return Decision(temperature=temperature, shift=shift)

    def fit_min_logit(self, logits: Array) -> float | None:
        """The decision's `min_logit`, for a task in which some label has to fit each row."""
        return None

    def in_scope(self, logits: Array, rows: Examples) -> Array:
        """[rows] Whether each may be accepted, if it is sure enough."""
        found = have_words(rows)
        if self.decision.min_logit is not None:
            found &= logits.max(1).astype(float) >= self.decision.min_logit
        return found

    def accepts(self, logits: Array, rows: Examples) -> Array:
        """[rows] Each one's `accepted`."""
        least = self.decision.min_confidence
        if least is None:
            return np.zeros(len(logits), bool)
        accepted: Array = self.in_scope(logits, rows) & (self.row_confidences(logits) >= least)
        return accepted

    def with_accepted(
        self, predictions: list[Prediction], logits: Array, rows: Examples
    ) -> list[Prediction]:
        if not self.decision.abstains:
            return predictions
        accepted = self.accepts(logits, rows).tolist()
        return [each | {"accepted": sure} for each, sure in zip(predictions, accepted, strict=True)]

    def readme_code(self) -> str:
        return WORDS_CODE + self.abstaining_code if self.decision.abstains else self.example_code

    def facts(self, encoder: TextEncoder) -> dict[str, Any]:
        facts = super().facts(encoder)
        if self.decision.abstains:
            facts["target_precision"] = self.decision.target_precision
            facts["min_confidence"] = self.decision.min_confidence
            facts["min_logit"] = self.decision.min_logit
        return facts
