"""Each label's threshold, fitted so that the rows that it is fitted to can still be scored.

The threshold with the best F1 on some rows fits their luck: it flatters their score, and does worse
on new rows. So a logistic regression first turns logits into chances, with one slope for all labels
and an intercept for each. It takes little from the rows but how common each label is. The best
expected F1 then comes from choosing a label whose chance is over half of that F1 (Lipton, Elkan and
Naryanaswamy, 2014). docs/results.md has the figures.
"""

import numpy as np
import scipy

from nlptrials.tasks.outputs import Array, rows_at_once

BINS = 128  # Of logits. The fit reads their counts, so its cost does not grow with the rows.
INTERCEPT_PENALTY = 1.0  # A label with few rows stays near the others.
SLOPE_PENALTY = 0.01  # Keeps it finite when every row is right.
LEAST_SLOPE = 1e-3
MOST_LOGIT = 30.0  # So that a threshold is neither 0 nor 1.


def fit_thresholds(logits: Array, targets: Array) -> Array:
    """[labels] The probability that each needs. Both arguments are [rows, labels]."""
    if not targets.any():
        return np.full(logits.shape[1], 0.5)
    lowest = float(logits.min())
    width = (float(logits.max()) - lowest) / (BINS - 1) or 1.0
    rows, positives = _count(logits, targets, lowest, width)
    # In standard units, so that the model's temperature makes no difference.
    centres, sizes = lowest + width * np.arange(BINS), rows.sum(0)
    mean = np.average(centres, weights=sizes)
    spread = np.sqrt(np.average((centres - mean) ** 2, weights=sizes)) or 1.0
    scores = (centres - mean) / spread

    slope, intercepts = _fit_chances(scores, rows, positives)
    chances = scipy.special.expit(slope * scores + intercepts[:, None])
    micro_f1 = _best_expected_f1(chances.ravel(), rows.ravel())
    own_f1 = np.array(list(map(_best_expected_f1, chances, rows)))
    # Half way between what is best for the micro average, and for the macro one.
    least_chance = (micro_f1 / 2 + own_f1 / 2) / 2
    least_logits = mean + spread * (scipy.special.logit(least_chance) - intercepts) / slope
    thresholds: Array = scipy.special.expit(least_logits.clip(-MOST_LOGIT, MOST_LOGIT))
    return thresholds


def _count(logits: Array, targets: Array, lowest: float, width: float) -> tuple[Array, Array]:
    """[labels, bins] The rows in each bin, and the positives among them."""
    labels = logits.shape[1]
    rows, positives = np.zeros((2, labels * BINS))
    size = max(rows_at_once(labels), BINS)
    for start in range(0, len(logits), size):
        part = slice(start, start + size)
        bins = np.rint((logits[part].astype(float) - lowest) / width).astype(np.int64)
        cells = (bins + BINS * np.arange(labels)).ravel()
        rows += np.bincount(cells, minlength=len(rows))
        positives += np.bincount(cells, targets[part].ravel(), len(rows))
    return rows.reshape(labels, BINS), positives.reshape(labels, BINS)


def _fit_chances(scores: Array, rows: Array, positives: Array) -> tuple[float, Array]:
    """The slope, and each label's intercept."""
    label, place = np.nonzero(rows)
    score, count, right = scores[place], rows[label, place], positives[label, place]

    def loss_and_gradient(values: Array) -> tuple[float, Array]:
        slope, shared, own = values[0], values[1], values[2:]
        odds = slope * score + shared + own[label]
        loss = count @ np.logaddexp(0, odds) - right @ odds
        loss += SLOPE_PENALTY * slope**2 + INTERCEPT_PENALTY * own @ own
        errors = count * scipy.special.expit(odds) - right
        of_slope = errors @ score + 2 * SLOPE_PENALTY * slope
        of_own = np.bincount(label, errors) + 2 * INTERCEPT_PENALTY * own
        return loss, np.concatenate([[of_slope, errors.sum()], of_own])

    start = np.concatenate([[1.0], np.zeros(1 + len(rows))])
    bounds = [(LEAST_SLOPE, None)] + [(None, None)] * (1 + len(rows))
    values = scipy.optimize.minimize(loss_and_gradient, start, jac=True, bounds=bounds).x
    return float(values[0]), values[1] + values[2:]


def _best_expected_f1(chances: Array, rows: Array) -> float:
    """Of choosing the likeliest bins, however many, if the chances are true."""
    order = np.argsort(-chances[rows > 0])
    chances, rows = chances[rows > 0][order], rows[rows > 0][order]
    right = np.cumsum(chances * rows)
    return float(np.max(2 * right / (np.cumsum(rows) + right[-1])))
