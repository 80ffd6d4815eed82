"""Picks the unlabelled rows to label next: uncertain ones, and no near-duplicates."""

from typing import Any

import numpy as np

from nlptrials.data.examples import Examples, named
from nlptrials.project.audit.out_of_fold import OutOfFold
from nlptrials.tasks.base import Array

NEAR_DUPLICATE = 0.9  # The cosine of two centred embeddings.


def to_label(
    judged: OutOfFold, labelled: Examples, unlabeled: Examples, count: int
) -> list[dict[str, Any]]:
    probe, task = judged.probe, judged.task
    known = np.isin(unlabeled.text_hashes(), labelled.text_hashes())
    firsts = np.sort(np.unique(unlabeled.text_hashes(), return_index=True)[1])
    pool = unlabeled.take(firsts[~(known | unlabeled.blank())[firsts]])
    if not len(pool):
        return []
    features = probe.embed(pool)
    logits, centre = judged.head.logits(features), judged.embeddings.mean(0)
    order = np.argsort(_certainty(judged, features, logits), kind="stable")
    rows = _distinct(order, _unit(features - centre), _unit(judged.embeddings - centre), count)
    picked = pool.take(rows)
    return [
        {**named(texts), "suggested": task.answer_of(prediction)}
        for texts, prediction in zip(
            picked.tuples(), task.predictions(logits[rows], picked), strict=True
        )
    ]


def _certainty(judged: OutOfFold, features: Array, logits: Array) -> Array:
    """For each row, how far the probe is from another answer."""
    probe = judged.probe
    if judged.task.takes_several_labels:
        certainty = np.abs(probe.task.adopted(logits, judged.task)).min(1)
    elif logits.shape[1] > 1:
        certainty = np.ptp(np.partition(logits, -2, axis=1)[:, -2:], axis=1)
    else:  # A value has no probability, but the folds' probes can disagree about it.
        splits = map(judged.folds.split, judged.folds.numbers)
        heads = [probe.fit(trained) for trained, _ in splits]
        certainty = -np.std([head.logits(features)[:, 0] for head in heads], axis=0)
    return np.asarray(certainty)


def _distinct(order: Array, pool: Array, labelled: Array, count: int) -> Array:
    """The first `count` rows of `order` that are unlike each other, and unlike the labelled."""
    rows: list[int] = []
    for row in order:
        if len(rows) == count:
            break
        if all((others @ pool[row] < NEAR_DUPLICATE).all() for others in (pool[rows], labelled)):
            rows.append(row)
    return np.array(rows, np.int64)


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))
