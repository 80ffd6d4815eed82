"""A file of many pairs is read both ways, as a grid of two trials."""

import dataclasses
from pathlib import Path

from nlptrials.analysis.intervals import intervals
from nlptrials.config.document import override
from nlptrials.config.experiment import Experiment, parse_experiment
from nlptrials.recipe.plan import Plan
from nlptrials.runs.predictions import read_logits

BOTH_READINGS = (
    "one trial reads each pair's texts together and a second apart. The first is kept only if it "
    "is better by a standard error (hyperparameters.pairs)"
)
ERRORS_IN_AN_INTERVAL = 2 * 1.96


def with_both_readings(experiment: Experiment) -> Experiment:
    """Each trial has its own recipe."""
    choices = {"type": "categorical", "vals": ["together", "apart"]}
    changes = {"hyperparameters.pairs": choices, "searcher.name": "grid"}
    grid = parse_experiment(override(experiment.to_document(), changes))
    return dataclasses.replace(grid, objects=experiment.objects)


def handicap(plan: Plan, folder: Path) -> float:
    """What a trial has to win by. A few hundred rows would often drop the probe by luck."""
    if plan.settings.reads_apart:
        return 0.0
    rows, logits = plan.corpus.validation, read_logits(folder, plan.task)
    ends = intervals(plan.task, logits, rows.gold, rows.groups).get(plan.metric)
    return (ends[1] - ends[0]) / ERRORS_IN_AN_INTERVAL if ends else 0.0
