"""The rows whose labels a held-out prediction contradicts, and the classes that get confused."""

import collections
import itertools
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from nlptrials.data.examples import Ints, named
from nlptrials.data.user_files.kinds import reader_of
from nlptrials.project.audit.out_of_fold import OutOfFold
from nlptrials.project.audit.rows import AuditRows
from nlptrials.tasks.base import Prediction
from nlptrials.tasks.held_out import Scored

FAR_OFF = 2.5  # Standard deviations of a regression's error.
MEDIAN_SQUARE = 0.455  # Of a standard normal variable. Wrong labels hardly move a median.
FEWEST_TO_JUDGE = 5  # Rows of a label. With fewer, the probe can miss half of the right ones.
SURE = 30.0  # A logit whose loss is nothing.
MOST_CONFUSIONS = 50

Finding = dict[str, Any]


def suspects(judged: OutOfFold, rows: AuditRows) -> tuple[list[Finding], list[Finding]]:
    """The suspects, and the rows that are too rare to judge.

    Each is ranked by its held-out loss: for a class, by how unlikely the probe finds it.
    """
    task, train, logits = judged.task, rows.corpus.train, judged.logits.copy()
    rare_labels, has_rare_label = _rare(rows)
    if task.takes_several_labels:  # A row's other labels can still be judged.
        logits[:, rare_labels] = np.where(train.gold[:, rare_labels], SURE, -SURE)
    else:  # Nor does the probe know a rare label well enough to suggest it.
        logits[np.ix_(~has_rare_label, rare_labels)] = -SURE
    # Each of several labels is judged by its distance from its own threshold.
    shifted = judged.probe.task.adopted(logits, task)
    losses = task.losses(torch.tensor(shifted).double(), torch.tensor(train.gold)).numpy()
    usual = np.median(losses[judged.fitted]) / MEDIAN_SQUARE

    def finding(at: int, answer: Prediction) -> Finding:
        return {
            "row": int(rows.numbers[at]),
            **named(column[at].as_py() for column in train.texts),
            "label": answer["gold"],
            "suggested": task.answer_of(answer),
            "score": float(losses[at]),
            **({"split": "test"} if rows.in_test[at] else {}),
        }

    found, too_rare = [], []
    for at, answer in enumerate(Scored(task, logits, train).answers()):
        if task.gives_value:
            is_suspect = losses[at] > FAR_OFF**2 * usual
        elif has_rare_label[at] and not task.takes_several_labels:
            is_suspect = False
        else:
            is_suspect = not task.is_right(answer)
        if is_suspect:
            found.append(finding(at, answer))
        elif has_rare_label[at]:
            too_rare.append(finding(at, answer))
    return _ranked(found), _ranked(too_rare)


def _rare(rows: AuditRows) -> tuple[Ints, NDArray[np.bool_]]:
    """The labels that are too rare, and whether each row has one. Duplicates count once."""
    schema, train = rows.corpus.schema, rows.corpus.train
    has_one = np.zeros(len(train), np.bool_)
    if not schema.labels:
        return np.zeros(0, np.int64), has_one
    places, labels = reader_of(schema.kind).classes(train.gold)
    texts = np.unique(train.text_hashes(), return_inverse=True)[1]
    distinct = np.unique(np.stack([labels, texts[places]]), axis=1)[0]
    is_rare = np.bincount(distinct, minlength=len(schema.labels)) < FEWEST_TO_JUDGE
    has_one[places[is_rare[labels]]] = True
    return np.flatnonzero(is_rare), has_one


def _ranked(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: -finding["score"])


def confusions(judged: OutOfFold) -> list[dict[str, Any]]:
    """The commonest pairs of a missed label and one that was predicted in its place."""
    task = judged.task
    if not task.schema.labels:
        return []
    pairs = collections.Counter[tuple[str, str]]()
    sizes = collections.Counter[str]()
    for answer in Scored(task, judged.logits[judged.fitted], judged.examples).answers():
        gold, predicted = ({label for (label,) in own} for own in task.label_sets(answer))
        sizes.update(gold)
        pairs.update(itertools.product(sorted(gold - predicted), sorted(predicted - gold)))
    return [
        {"label": label, "predicted": other, "rows": count, "share": count / sizes[label]}
        for (label, other), count in pairs.most_common(MOST_CONFUSIONS)
    ]
