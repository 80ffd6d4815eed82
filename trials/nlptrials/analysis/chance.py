"""The score that a model's answers would get if they had nothing to do with the texts.

The majority baseline does not show it. That never gives a rare label, so any guess beats its F1.
"""

import statistics

import numpy as np

from nlptrials.tasks.held_out import Scored

MOST_SHUFFLES = 50
SHUFFLED_ROWS = 50_000  # In all the shuffles. The more rows one has, the less its score varies.


def chance_score(scored: Scored, metric: str) -> float | None:
    """The mean over shuffles of the gold answers. Spans fit only their own text, and get None."""
    task, gold = scored.task, scored.rows.gold
    if not task.labels_whole_texts or metric not in task.metric_names:
        return None
    random = np.random.default_rng(0)
    shuffles = min(max(SHUFFLED_ROWS // len(gold), 1), MOST_SHUFFLES)
    orders = (random.permutation(len(gold)) for _ in range(shuffles))
    score = statistics.fmean(task.metric(metric, scored.logits, gold[order]) for order in orders)
    return score if np.isfinite(score) else None
