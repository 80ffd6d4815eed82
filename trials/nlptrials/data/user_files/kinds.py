"""The kinds of task that a file's labels can describe."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from nlptrials.config.data import Reading, read_as
from nlptrials.data.user_files.labelling import LabelCells, Labelled
from nlptrials.tasks.classification import labels as classification
from nlptrials.tasks.multi_label import labels as multi_label
from nlptrials.tasks.question_answering import labels as questions
from nlptrials.tasks.regression import labels as regression


class Targets(Protocol):
    def classes(self, targets: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Rows, and a class that each belongs to, which splits keep in proportion."""

    def metric(self, targets: NDArray[Any]) -> str:
        """The metric that suits these targets."""


class Kind(Targets, Protocol):
    """One whose label cells can be read without the texts."""

    def recognises(self, cells: LabelCells) -> bool:
        """Whether cells of no stated kind are of this one."""

    def read(self, cells: LabelCells, keys: Reading) -> Labelled: ...


# In the order in which they are tried.
KINDS: Mapping[str, Kind] = {
    "multi_label": multi_label,
    "regression": regression,
    "classification": classification,
}


def targets_of(kind: str) -> Targets:
    return questions if read_as(kind) == questions.KIND else KINDS[read_as(kind)]


def guess_kind(cells: LabelCells, keys: Reading) -> str:
    if keys.label_separator:
        return "multi_label"
    named = keys.labels is not None or keys.positive_label is not None
    return next(
        name
        for name, kind in KINDS.items()
        if not (named and kind is regression) and kind.recognises(cells)
    )
