"""The limits of the metrics that tasks share."""

import math

SHARES = ("accuracy", "f1", "precision", "recall", "exact_match")
OTHERS = {
    **dict.fromkeys(("mcc", "pearson", "spearman"), (-1.0, 1.0)),
    "loss": (0.0, math.inf),
    "perplexity": (1.0, math.inf),
}


def metric_range(name: str) -> tuple[float, float]:
    """A share may have a suffix, as `f1_macro` has. A metric that is not known has no limits."""
    if name in SHARES or name.partition("_")[0] in SHARES:
        return 0.0, 1.0
    return OTHERS.get(name, (-math.inf, math.inf))
