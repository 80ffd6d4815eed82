"""How a model's logits become its answers."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray


@dataclasses.dataclass(frozen=True)
class Decision:
    """What is fitted to held-out rows, by `HeldOut.fit_decision`. A model's schema keeps it."""

    temperature: float | None = None  # Saving a model folds it into the output layer.
    shift: float = 0.0  # Multi-label: added to every logit after the temperature, and folded too.
    thresholds: Sequence[float] = ()  # Multi-label: the probability that each label needs.
    target_precision: float | None = None
    min_confidence: float | None = None  # None if the target cannot be met: nothing is accepted.
    min_logit: float | None = None  # Classification: what an accepted row's largest logit reaches.

    @property
    def abstains(self) -> bool:
        """Whether each prediction says if it is `accepted`."""
        return self.target_precision is not None

    def calibrate(self, logits: NDArray[Any]) -> NDArray[Any]:
        """Turn the logits of a model in training into those that it gives once it is saved."""
        if self.temperature is None:
            return logits
        scaled: NDArray[Any] = logits / self.temperature + self.shift
        return scaled
