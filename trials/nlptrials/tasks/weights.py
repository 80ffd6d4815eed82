"""How much a row of each label weighs in the loss, for the named values of `class_weights`."""

import numpy as np

from nlptrials.tasks.outputs import Array

# A label's weight is 1 / its rows + 1 / this, so labels with many more rows weigh about the same.
# Plain inverse counts overshoot. Over 14 skewed pools of 1,000 rows from the train files, they cost
# a probe 2.5 points of accuracy and 1.6 of macro F1. On pools of 200, the macro F1 is the same.
ENOUGH_ROWS = {"balanced": np.inf, "softened": 200}


def rarity(counts: Array, setting: str) -> Array:
    return np.asarray(1 / np.maximum(counts, 1) + 1 / ENOUGH_ROWS[setting])


def weights_of_classes(counts: Array, setting: str) -> Array:
    """Their mean over the rows is 1."""
    weights = rarity(counts, setting)
    return np.asarray(weights * counts.sum() / (weights @ counts))
