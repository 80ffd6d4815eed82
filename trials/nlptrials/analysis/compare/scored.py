"""What is compared: the logits that each model gave the same rows."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from nlptrials.data.examples import Examples
from nlptrials.tasks import Task
from nlptrials.tasks.base import Array, Prediction
from nlptrials.tasks.outputs import rows_at_once


@dataclasses.dataclass(frozen=True)
class Scored:
    """One model's logits for labelled rows."""

    task: Task
    logits: Array  # One entry for each row.
    rows: Examples

    def answers(self) -> Iterator[Prediction]:
        """Each row's prediction with its gold answer, as predictions.jsonl has them."""
        size = rows_at_once(len(self.task.schema.labels))
        for numbers in np.split(np.arange(len(self.rows)), range(size, len(self.rows), size)):
            part = self.rows.take(numbers)
            predictions = self.task.predictions(self.logits[numbers], part)
            for gold, prediction in zip(self.task.gold(part.gold), predictions, strict=True):
                yield {"gold": gold, **prediction}


@dataclasses.dataclass(frozen=True)
class Run:
    name: str
    metric: str
    seeds: Sequence[Scored]


@dataclasses.dataclass(frozen=True)
class Comparison:
    runs: Sequence[Run]  # The first is the reference.
    scored_on: str  # validation, test or data
    out_of_fold: bool = False
    caveats: Sequence[str] = ()
