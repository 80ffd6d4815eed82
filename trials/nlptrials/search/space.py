"""Checks a search's space, with each range at a few of its values."""

import contextlib
from collections.abc import Iterator
from typing import Any

from nlptrials.config.experiment import Experiment
from nlptrials.console import muted
from nlptrials.errors import UserError
from nlptrials.training.plan import Plan, prepare


def sound_trials(
    experiment: Experiment, refused: list[UserError]
) -> Iterator[tuple[dict[str, Any], Plan]]:
    """Yield the points that pass every check. If none does, raise the first one's error."""
    examples = {name: searched.examples() for name, searched in experiment.space.items()}
    turns = max(map(len, examples.values()), default=1)
    corpus = None  # No hyperparameter changes the rows, so they are read once.
    for turn in range(turns):
        values = {name: some[turn % len(some)] for name, some in examples.items()}
        try:
            with muted() if turn else contextlib.nullcontext():
                plan = prepare(experiment.trial(values) if values else experiment, corpus=corpus)
        except UserError as error:
            refused.append(error)
        else:
            corpus = plan.corpus
            yield values, plan
    if len(refused) == turns:
        raise refused[0]
