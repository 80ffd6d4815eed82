"""A file of many pairs is read both ways, as a grid of two trials."""

import dataclasses

from nlptrials.config.document import override
from nlptrials.config.experiment import Experiment, parse_experiment

READINGS = {"type": "categorical", "vals": ["aligned", "apart"]}
BOTH_READINGS = (
    "one trial encodes each pair's texts at once and a second apart, and the better is kept "
    "(hyperparameters.pairs)"
)


def with_both_readings(experiment: Experiment) -> Experiment:
    """Each trial has its own recipe."""
    changes = {"hyperparameters.pairs": READINGS, "searcher.name": "grid"}
    grid = parse_experiment(override(experiment.to_document(), changes))
    return dataclasses.replace(grid, objects=experiment.objects)
