"""The probe for a file that is not all labelled: names, unlabelled rows and labels all count.

Each label has a direction, which starts as that of its name. A few times over, the rows that the
head gives it pull it to their mean. The labelled rows then correct that head, as they would fit any
probe. With few of them, those rounds can carry a whole kind of text to the wrong label. So the
result is averaged with the head of no labels, corrected once. docs/results.md has the figures.
"""

import dataclasses

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from nlptrials.probe.head import PENALTY, LinearHead, fit_head
from nlptrials.tasks.base import Array, Task

ROUNDS = 3
SHARPNESS = 20.0  # The logit of a cosine of 1.
NAME_SHARE = 0.3  # Of a label's direction. Its rows have the rest.
FEW_ROWS = 2.0  # The mean of so many rows counts half.
USUAL_ROWS = 3.0  # If the median label has so many rows, all directions move half way.
ROWS_TO_HALVE_NAMES = 7.0  # Labelled rows for each label.
# The head that had the rounds counts half at this many labelled rows, divided by sqrt(labels).
# The fewer the labels, the more answers one row can move.
ROWS_TO_TRUST_ROUNDS = 250
# The one correction counts half at this many rows a label. The first labelled rows are odd ones.
ROWS_TO_TRUST_CORRECTION = 2.5
OVERCONFIDENCE = 2.0  # Of the logits with no labels.
GUESSED_SHARE = 0.3  # Of the rows, for which even good names are no better than a guess.
# Of the penalty, where the names help. Or the first labels would swing the classes' shares, and
# rule out each class that they lack. Where the names do not help, the shares have to move.
BIAS_SHARE = 30.0
COMMON = 1.5  # A class is favoured only by the odds that it has beyond so many times even ones.
MOST_SHARE = 0.95
SHARE_ROUNDS = 8
LABELS_IN_A_ROW = 1.2  # Where a row may have several, until labelled rows show how many.


def fit_from_names(
    task: Task,
    names: Array,
    unlabelled: Array,
    labelled: Array,
    targets: Array,
    label_weights: Array | None = None,
) -> LinearHead:
    """The first three arrays are embeddings: [labels, width], and [rows, width] twice."""
    if task.takes_several_labels:  # With no labels, how many of them a row has is only a guess.
        return _fit(task, names, unlabelled, labelled, targets, label_weights, bias_share=1.0)
    if not (len(labelled) and len(unlabelled)):
        return _fit(task, names, unlabelled, labelled, targets, label_weights)
    without = _fit(task, names, unlabelled, labelled[:0], targets[:0], None)
    names_help = _chance_that_names_help(without.logits(labelled), targets)
    bias_share = 1 + (BIAS_SHARE - 1) * names_help
    head = _fit(task, names, unlabelled, labelled, targets, label_weights, bias_share)
    rows = torch.tensor(np.concatenate([unlabelled, labelled]))
    start = _faded(task, without, labelled)
    corrected = _corrected(task, start, rows, labelled, targets, label_weights, bias_share)
    count = len(labelled)
    correction_share = count / (count + ROWS_TO_TRUST_CORRECTION * task.outputs)
    rounds_share = count / (count + ROWS_TO_TRUST_ROUNDS / task.outputs**0.5)
    steady = _between(start, corrected, correction_share)
    return _between(head, steady, names_help * (1 - rounds_share))


def _between(first: LinearHead, second: LinearHead, share: float) -> LinearHead:
    return LinearHead(first.weight.lerp(second.weight, share), first.bias.lerp(second.bias, share))


def _chance_that_names_help(logits: Array, targets: Array) -> float:
    """By Bayes' rule, against a head that guesses, as one does from names such as `P1`."""
    own = (torch.tensor(logits) / OVERCONFIDENCE).softmax(1)[range(len(targets)), targets]
    odds = (1 - GUESSED_SHARE) * own * logits.shape[1] + GUESSED_SHARE
    return float(odds.log().sum().sigmoid())


def _trust_in_names(task: Task, labelled: Array) -> float:
    return 1 / (1 + len(labelled) / task.outputs / ROWS_TO_HALVE_NAMES)


def _faded(task: Task, head: LinearHead, labelled: Array) -> LinearHead:
    trust = _trust_in_names(task, labelled)
    return LinearHead(head.weight * trust, head.bias * trust)


def _corrected(
    task: Task,
    start: LinearHead,
    rows: Tensor,
    labelled: Array,
    targets: Array,
    label_weights: Array | None,
    bias_share: float,
) -> LinearHead:
    penalty = PENALTY / task.outputs
    if task.takes_several_labels:  # A row's loss is a mean over them, and it tells of each one.
        penalty /= task.outputs
    bias_share *= _trust_in_names(task, labelled)
    return fit_head(task, labelled, targets, start, label_weights, penalty, bias_share, rows)


def _fit(
    task: Task,
    names: Array,
    unlabelled: Array,
    labelled: Array,
    targets: Array,
    label_weights: Array | None,
    bias_share: float = BIAS_SHARE,
) -> LinearHead:
    pool, known, named = (torch.tensor(each) for each in (unlabelled, labelled, names))
    rows, gold = torch.cat([pool, known]), torch.tensor(targets)
    if not task.takes_several_labels:
        gold = one_hot(gold, task.outputs)
    name_shares = NAME_SHARE / (1 + gold.sum(0)[:, None] / ROWS_TO_HALVE_NAMES)

    def head_of(directions: Tensor, centre: Tensor, moved: float) -> LinearHead:
        head = _unsupervised_head(task, directions, centre, rows, moved)
        if not len(known):
            return head
        start = _faded(task, head, labelled)
        return _corrected(task, start, rows, labelled, targets, label_weights, bias_share)

    of_names = normalize(named - named.mean(0))
    head = head_of(of_names, named.mean(0), 1.0)
    for _ in range(ROUNDS):
        answers = (pool @ head.weight.T + head.bias).softmax(1)
        weights = torch.cat([answers, gold]) + 1e-6  # [rows, labels]
        counts = weights.sum(0)[:, None]
        means, sureness = weights.T @ rows / counts, counts / (counts + FEW_ROWS)
        # Not the rows' own mean, which would lie inside a class that has most of them.
        centre = (sureness * means).sum(0) / sureness.sum()
        of_rows = sureness * normalize(means - centre)
        directions = normalize(name_shares * of_names + (1 - NAME_SHARE) * of_rows)
        # A direction that has moved is nearer to every text, so few may not move without the rest.
        moved = float(counts.median() ** 2 / (counts.median() ** 2 + USUAL_ROWS**2))
        directions = normalize(of_names.lerp(directions, moved))
        head = head_of(directions, named.mean(0).lerp(centre, moved), moved)
    return head


def _unsupervised_head(
    task: Task, directions: Tensor, centre: Tensor, rows: Tensor, favoured: float
) -> LinearHead:
    """Its logits are about the rows' cosines with the directions, seen from the centre."""
    radius = (rows - centre).norm(dim=1).mean().clamp(min=1e-3)
    weight = directions * SHARPNESS / radius
    bias = -weight @ centre
    bias = bias + favoured * _favour(rows @ weight.T + bias)
    head = LinearHead(weight, bias)
    if not task.takes_several_labels:
        return head
    logits = (rows @ weight.T + bias).flatten()
    chosen = min(LABELS_IN_A_ROW / task.outputs, 0.5)
    cut = logits.kthvalue(max(round((1 - chosen) * len(logits)), 1)).values
    return dataclasses.replace(head, bias=bias - cut)


def _favour(logits: Tensor) -> Tensor:
    """[labels] What to add for the classes that are plainly common, or others would share them out.

    A class that is only a little ahead is more often one whose name is a little like every text.
    """
    favour = torch.zeros(logits.shape[1])
    for _ in range(SHARE_ROUNDS):
        shares = (logits + favour).softmax(1).mean(0).clamp(max=MOST_SHARE)
        odds = shares / (1 - shares) * (len(shares) - 1)
        favour = (odds / COMMON).clamp(min=1).log()
    return favour
