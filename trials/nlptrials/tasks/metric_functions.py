"""Adds the metric functions that were passed to `run` to a task."""

import functools
import math
import numbers
from typing import Any

from nlptrials import plugins
from nlptrials.data.examples import Examples
from nlptrials.errors import UserError
from nlptrials.tasks.base import Array, Scorer, Task


@functools.cache
def with_functions(kind: type[Task]) -> type[Task]:
    """The subclass keeps its parent's name, so the trained model opens without the functions."""
    if not kind.head.reads_whole_texts:
        raise UserError(
            f"A metric function takes one answer for each row, which {kind.name} does not give. "
            "Write a plug-in task with a metric of its own."
        )

    class WithFunctions(kind):  # type: ignore[valid-type, misc]
        @property
        def metric_names(self) -> tuple[str, ...]:
            own = super().metric_names
            if taken := sorted(plugins.functions.keys() & {*own}):
                raise UserError(f"{kind.name} has a metric called {taken[0]}. Rename the function.")
            return (*own, *plugins.functions)

        def metric(self, name: str, logits: Array, targets: Array) -> float:
            if name not in plugins.functions:
                return float(super().metric(name, logits, targets))
            return _score(name, self.gold(targets), _answers(self, logits))

        def scorer(self, name: str, logits: Array, targets: Array) -> Scorer:
            if name not in plugins.functions:
                return kind(self.schema).scorer(name, logits, targets)
            gold, answers = self.gold(targets), _answers(self, logits)

            def of_rows(rows: Array) -> float:
                try:
                    return _score(name, [gold[r] for r in rows], [answers[r] for r in rows])
                except UserError:  # A resample may lack a class that the function needs.
                    return math.nan

            return of_rows

    return WithFunctions


def _answers(task: Task, logits: Array) -> list[Any]:
    predictions = task.predictions(logits, Examples.of([""] * len(logits)))
    return [task.answer_of(prediction) for prediction in predictions]


def _score(name: str, gold: list[Any], answers: list[Any]) -> float:
    try:
        score = plugins.functions[name](gold, answers)
    except Exception as error:
        raise UserError(
            f"The metric {name} raised {error!r}. It is called with two lists, the gold labels "
            "and the predicted ones. Give it any other argument with functools.partial."
        ) from error
    if not (isinstance(score, numbers.Real) and math.isfinite(score)):
        raise UserError(f"The metric {name} returned {score!r}. It must return one finite number.")
    return float(score)
