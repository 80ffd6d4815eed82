"""The rows whose labels a held-out prediction contradicts, and the classes that get confused."""

import collections
import itertools
from typing import Any

import numpy as np
import torch

from nlptrials.analysis.compare.classes import marks
from nlptrials.data.examples import named
from nlptrials.project.audit.out_of_fold import OutOfFold
from nlptrials.project.audit.rows import AuditRows
from nlptrials.tasks.held_out import Scored

FAR_OFF = 2.5  # Standard deviations of a regression's error.
MEDIAN_SQUARE = 0.455  # Of a standard normal variable. Wrong labels hardly move a median.
MOST_CONFUSIONS = 50


def suspects(judged: OutOfFold, rows: AuditRows) -> list[dict[str, Any]]:
    """Ranked by their held-out loss: for a class, by how unlikely the probe finds it."""
    task, train = judged.task, rows.corpus.train
    # Each of several labels is judged by its distance from its own threshold.
    logits = judged.probe.task.adopted(judged.logits, task)
    losses = task.losses(torch.tensor(logits).double(), torch.tensor(train.gold)).numpy()
    usual = np.median(losses[judged.fitted]) / MEDIAN_SQUARE
    found = []
    for at, answer in enumerate(Scored(task, judged.logits, train).answers()):
        if losses[at] > FAR_OFF**2 * usual if task.gives_value else not task.is_right(answer):
            found.append(
                {
                    "row": int(rows.numbers[at]),
                    **named(column[at].as_py() for column in train.texts),
                    "label": answer["gold"],
                    "suggested": task.answer_of(answer),
                    "score": float(losses[at]),
                    **({"split": "test"} if rows.in_test[at] else {}),
                }
            )
    return sorted(found, key=lambda suspect: -suspect["score"])


def confusions(judged: OutOfFold) -> list[dict[str, Any]]:
    """The commonest pairs of a missed label and one that was predicted in its place."""
    task = judged.task
    if not task.schema.labels:
        return []
    pairs = collections.Counter[tuple[str, str]]()
    sizes = collections.Counter[str]()
    for answer in Scored(task, judged.logits[judged.fitted], judged.examples).answers():
        gold, predicted = ({label for (label,) in own} for own in marks(task, answer))
        sizes.update(gold)
        pairs.update(itertools.product(sorted(gold - predicted), sorted(predicted - gold)))
    return [
        {"label": label, "predicted": other, "rows": count, "share": count / sizes[label]}
        for (label, other), count in pairs.most_common(MOST_CONFUSIONS)
    ]
