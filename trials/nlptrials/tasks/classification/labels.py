"""One class for each row."""

import re

import numpy as np
from numpy.typing import NDArray

from nlptrials.config.data import Reading
from nlptrials.data.user_files.flags import Marked, marked_by_flags
from nlptrials.data.user_files.kinds import LabelReader
from nlptrials.data.user_files.label_names import named, names_of
from nlptrials.data.user_files.labelling import LabelCells, Labelled, Vocabulary, is_missing
from nlptrials.errors import UserError
from nlptrials.io.tables.cells import excerpt, fold, listing

IMBALANCE = 3  # The largest class against the smallest.
POSITIVE = ("1", "+1", "true", "yes", "y", "positive", "pos", "spam")


def read(cells: LabelCells, keys: Reading) -> Labelled:
    label_names, notes = names_of(keys), []
    known = keys.labels or label_names
    flags = marked_by_flags(cells)
    if flags is None:
        names = [[] if is_missing(cell) else [cell] for (cell,) in cells.values]
    else:
        flagged, marked = flags
        names = _one_each(marked, cells)
        known = known or flagged
        if keys.labels and len(cells.columns) == 1 and set(keys.labels) != set(flagged):
            label_names = label_names or keys.labels  # A list's flags are in their order.
        if not keys.kind:
            notes.append(
                "each row has exactly one 1, so a text gets one label. To allow none or several, "
                "set data.kind to multi_label"
            )
    names = [named(own, label_names, cells, value) for value, own in enumerate(names)]
    vocabulary = Vocabulary(cells, names, known)
    labels = vocabulary.labels
    notes += vocabulary.notes()
    indexes = [vocabulary.index(own[0], value) if own else -1 for value, own in enumerate(names)]
    targets = np.array(indexes, np.int64)
    positive = None
    if keys.positive_label is not None:
        positive = vocabulary.find(vocabulary.respelled(keys.positive_label))
        if positive is None or len(labels) != 2:
            raise UserError(
                f"data.positive_label is {excerpt(keys.positive_label)}, and {cells.source} has "
                f"the labels {listing(labels)}. Name one of exactly two, or remove the key."
            )
    elif len(labels) == 2:
        positive = _likely_positive(labels, np.bincount(targets[cells.codes] + 1, minlength=3)[1:])
        if keys.label is None and (cells.columns, labels) == (["answer"], ["accept", "reject"]):
            positive = 0  # Prodigy asked whether one label applies.
        notes.append(f"f1 is that of {excerpt(labels[positive])} (data.positive_label)")
    return Labelled(
        labels,
        targets,
        shown=[labels[index] if index >= 0 else None for index in indexes],
        positive_label=None if positive is None else labels[positive],
        keys={"label_names": label_names} if label_names else {},
        notes=notes,
        warnings=vocabulary.warnings(),
    )


def _one_each(marked: Marked, cells: LabelCells) -> list[list[str]]:
    for value, own in enumerate(marked):
        if own and len(own) > 1:
            raise UserError(
                f"{cells.place(value)}: the row has several labels ({listing(own)}), and the task "
                "takes one. Keep one, or train with data.kind set to multi_label."
            )
    return [own or [] for own in marked]


def _likely_positive(labels: list[str], counts: NDArray[np.int64]) -> int:
    folded = list(map(fold, labels))
    for index, (name, other) in enumerate((folded, folded[::-1])):
        if name in POSITIVE or re.fullmatch(
            rf"(not|non|no|un|in|ir)[ _-]?{re.escape(name)}", other
        ):
            return index
    return int(counts[1] <= counts[0])  # The rarer class is usually the one looked for.


def classes(targets: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    return np.arange(len(targets)), targets


def metric(targets: NDArray[np.int64]) -> str:
    counts = np.unique(targets, return_counts=True)[1]
    return "f1_macro" if counts.max() >= IMBALANCE * counts.min() else "accuracy"


READER = LabelReader(classes, metric, read, recognises=lambda cells, keys: True)
