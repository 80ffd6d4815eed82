"""Picks the unlabelled rows to label next, as `label` does, but all at once."""

import json
from typing import Any

import numpy as np

from nlptrials.data.examples import Examples, named
from nlptrials.probe.asking import CANDIDATES, Picker, doubts
from nlptrials.project.audit.out_of_fold import OutOfFold
from nlptrials.tasks.base import Array


def to_label(
    judged: OutOfFold, labelled: Examples, own: Examples | None, other: Examples | None, count: int
) -> list[dict[str, Any]]:
    """`own` are the train file's unlabelled rows, and `other` those of `data.unlabeled`."""
    known, pools = labelled.text_hashes(), []
    for rows in (own, other):
        if rows is not None:
            hashes, firsts = np.unique(rows.text_hashes(), return_index=True)
            is_new = ~np.isin(hashes, known) & ~rows.blank()[firsts]
            pools.append((rows.take(np.sort(firsts[is_new])), rows is own))
            known = np.concatenate([known, hashes])
    places = [(pool, is_own, at) for pool, is_own in pools for at in range(len(pool))]
    if not places:
        return []
    features = np.concatenate([judged.probe.embed(pool) for pool, _ in pools if pool])
    logits, found = judged.head.logits(features), []
    for place in _picks(judged, features, _doubts(judged, features, logits), count):
        pool, is_own, at = places[place]
        row = pool.take(np.array([at]))
        (prediction,) = judged.task.predictions(logits[[place]], row)
        entry = {**named(row.tuples()[0]), "suggested": judged.task.answer_of(prediction)}
        if is_own and row.numbers is not None:
            entry["row"] = int(row.numbers[0])
        elif row.columns is not None:
            entry["columns"] = json.loads(row.columns[0].as_py())
        found.append(entry)
    return found


def _doubts(judged: OutOfFold, features: Array, logits: Array) -> Array:
    probe = judged.probe
    if not judged.task.gives_value:
        return doubts(judged.task, probe.task.adopted(logits, judged.task))
    # A value has no probability, but the folds' probes can disagree about it.
    splits = map(judged.folds.split, judged.folds.numbers)
    heads = [probe.fit(trained) for trained, _ in splits]
    spread = np.std([head.logits(features)[:, 0] for head in heads], axis=0)
    return np.asarray(spread / max(spread.max(), 1e-12))


def _picks(judged: OutOfFold, features: Array, doubt: Array, count: int) -> list[int]:
    """A large pool is taken in parts. Each gives up to a tenth of its rows, or its share."""
    order = np.random.default_rng(0).permutation(len(features))
    parts = np.array_split(order, -(-len(order) // CANDIDATES))
    picks: list[int] = []
    for part in parts:
        share = max(CANDIDATES // 10, -(-count // len(parts)))
        labelled = np.concatenate([judged.embeddings, features[picks]])
        picker = Picker(features[part], doubt[part], labelled, judged.embeddings.mean(0))
        for _ in range(min(share, count - len(picks))):
            if (place := picker.pick()) is None:
                break
            picks.append(int(part[place]))
        if len(picks) == count:
            break
    return picks
