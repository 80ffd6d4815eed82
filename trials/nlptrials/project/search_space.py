"""The ranges that `init --search` puts around the recipe's values."""

import math
from typing import Any

from nlptrials.config.hyperparameters import Hyperparameters

TRIALS = 12
RATE_FACTORS = (1 / 3, 5)  # The default rate is one that seldom diverges, so it is on the low side.
EPOCH_FACTORS = (1 / 2, 2)
EPOCHS_FOR_A_PROBE = (1.0, 4.0)  # Where the recipe only fits the head.
MOST_WARMUP = 0.2


def around(recipe: Hyperparameters) -> dict[str, dict[str, Any]]:
    low, high = (round(math.log10(recipe.learning_rate * each), 2) for each in RATE_FACTORS)
    sizes = sorted({max(recipe.global_batch_size // 2, 1), recipe.global_batch_size})
    space: dict[str, dict[str, Any]] = {
        "learning_rate": {"type": "log", "base": 10, "minval": low, "maxval": high},
        "global_batch_size": {"type": "categorical", "vals": sizes},
    }
    if recipe.epochs is not None:  # Otherwise the length is given in steps.
        fewest, most = EPOCHS_FOR_A_PROBE
        if recipe.epochs:
            fewest, most = (round(recipe.epochs * each, 2) for each in EPOCH_FACTORS)
        space["epochs"] = {"type": "double", "minval": fewest, "maxval": most}
    if recipe.num_warmup_steps is None:
        space["warmup_ratio"] = {"type": "double", "minval": 0, "maxval": MOST_WARMUP}
    return space
