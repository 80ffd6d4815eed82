"""The statistics of confidence: a temperature, a threshold, and how well each holds."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import scipy

from nlptrials.data.examples import Ints
from nlptrials.tasks.outputs import Array

MOST_TEMPERATURE = 50.0  # And its inverse is the least.
BINS = 15
CURVE_POINTS = 50
# The chance that a threshold whose precision is below the target passes its test.
# docs/results.md has the simulation behind it.
RISK = 0.05
ROUNDING = 1e-4  # Two rows whose logits are closer than this count as equally sure.
MARGIN = 1e-3  # When every row passes, the threshold lies this share under the least sure.
# The share of held-out rows whose largest logit is too low to accept. It is the most coverage that
# the rule costs on them. On CLINC150's validation rows, 4% takes the out-of-scope rows that are
# accepted from 40% to 17%, for 1.3 points of coverage. 8% takes them to 10%, for 3.9.
UNFAMILIAR = 0.04


def fit_temperature(loss: Callable[[float], float]) -> float:
    """The temperature with the least loss."""
    limit = math.log(MOST_TEMPERATURE)
    found = scipy.optimize.minimize_scalar(
        lambda power: loss(math.exp(power)), bounds=(-limit, limit), options={"xatol": 1e-3}
    )
    return float(f"{math.exp(found.x):.3g}")


def fit_temperature_and_shift(loss: Callable[[float, float], float]) -> tuple[float, float]:
    limit = math.log(MOST_TEMPERATURE)
    power, shift = scipy.optimize.minimize(
        lambda at: loss(math.exp(at[0]), at[1]),
        [0.0, 0.0],
        bounds=[(-limit, limit), (None, None)],
        tol=1e-10,  # Of the loss, which is tiny where most labels are absent.
    ).x
    return float(f"{math.exp(power):.3g}"), round(float(shift), 2)


def logit_floor(largest: Array) -> float | None:
    """A level that at most UNFAMILIAR of these rows' largest logits are under."""
    lowest = np.sort(largest.astype(float))[: int(UNFAMILIAR * len(largest)) + 1]
    clear = np.flatnonzero(np.diff(lowest) > ROUNDING)
    if not len(clear):
        return None
    return float(lowest[clear[-1]] + lowest[clear[-1] + 1]) / 2


def rows_needed(target: float) -> int:
    """The fewest rows that can show a precision to be above the target."""
    return math.ceil(math.log(RISK, target))


@dataclasses.dataclass(frozen=True)
class Graded:
    """Some answers. Each is [answers]."""

    confidence: Array
    right: Array

    def take(self, answers: Array) -> "Graded":
        return Graded(self.confidence[answers], self.right[answers])

    def reliability(self) -> list[dict[str, float]]:
        """The answers in bins of equal width, by their confidence."""
        bins = np.minimum(self.confidence * BINS, BINS - 1).astype(int)
        sums = (np.bincount(bins, values, BINS) for values in (None, self.confidence, self.right))
        return [
            {"count": int(count), "confidence": float(sure / count), "right": float(right / count)}
            for count, sure, right in zip(*sums, strict=True)
            if count
        ]

    def calibration_error(self) -> float:
        """The mean gap between a bin's confidence and its share of right answers."""
        gaps = (b["count"] * abs(b["confidence"] - b["right"]) for b in self.reliability())
        return sum(gaps) / len(self.right)

    def precision_curve(self, in_scope: Array) -> list[dict[str, float]]:
        """What each threshold would accept. `in_scope` marks the answers that any could."""
        if not in_scope.any():
            return []
        levels, accepted, right = self.take(in_scope)._surest_first()
        points = np.unique(np.linspace(len(levels) - 1, 0, CURVE_POINTS, endpoint=False).round())
        return [
            {
                "min_confidence": float(levels[at]),
                "coverage": float(accepted[at] / len(self.right)),
                "precision": float(right[at] / accepted[at]),
            }
            for at in points.astype(int)
        ]

    def threshold(
        self,
        target: float,
        groups: Ints | None = None,
        copies: Ints | None = None,
        risk: float = RISK,
    ) -> float | None:
        """The lowest at which a one-sided binomial test finds the precision above the target."""
        if not len(self.right):
            return None
        weightings = self._weightings(copies if groups is None else groups)
        if copies is not None:  # Each text counts once, even if its copies' labels differ.
            weightings.append(1 / np.bincount(copies)[copies])
        p_values = np.zeros(1)
        for weights in weightings:
            levels, accepted, right = self._surest_first(weights)
            found = scipy.special.betainc(np.maximum(right, 1e-9), accepted - right + 1, target)
            p_values = np.maximum(p_values, found)
        # Nothing lies below the last level, so a level is made up for it.
        next_levels = np.append(levels[1:], levels[-1] * (1 - 2 * MARGIN))
        # Another CPU or batch rounds a logit differently, which must move no row across the cut.
        clear = levels - next_levels > ROUNDING * levels * (1 - levels)
        passing = np.flatnonzero((p_values <= risk) & clear)
        if not len(passing):
            return None
        return float(levels[passing[-1]] + next_levels[passing[-1]]) / 2

    def _surest_first(self, weights: Array | None = None) -> tuple[Array, Array, Array]:
        """Each level of confidence, how many answers reach it, and how many of those are right."""
        levels, places = np.unique(-self.confidence, return_inverse=True)
        right = self.right if weights is None else self.right * weights
        return -levels, np.bincount(places, weights).cumsum(), np.bincount(places, right).cumsum()

    def _weightings(self, groups: Ints | None) -> list[Array]:
        """What each answer is worth as an independent one. A threshold has to pass with each.

        The first weighs all rows alike, as precision does. A few large groups that are right by
        luck would pass it. So the second weighs a large group's rows less, if they fail together.
        """
        ones = np.ones(len(self.right))
        if groups is None:
            return [ones]
        sizes = np.bincount(groups)[groups]
        errors = self.right - self.right.mean()
        if not errors.any():  # Nothing shows how alike they are, so each group counts once.
            return [ones / sizes]
        of_groups = np.bincount(groups, errors)
        design_effect = np.square(of_groups).sum() / (errors @ errors)
        within = errors - of_groups[groups] / sizes
        variance_within = within @ within / max(len(groups) - len(np.unique(groups)), 1)
        correlation = max(1 - variance_within / errors.var(), 0)
        return [ones / max(design_effect, 1), ones / (1 + (sizes - 1) * correlation)]
