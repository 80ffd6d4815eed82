"""A file of pairs is read in several ways, as a grid of trials."""

import dataclasses
from typing import Any

from nlptrials.config.document import override
from nlptrials.config.experiment import Experiment, parse_experiment


def searched_readings(readings: list[str]) -> dict[str, Any]:
    return {"type": "categorical", "vals": readings}


def long_shot(readings: list[str]) -> str | None:
    """The entailment model's reading, where nothing says that the pairs are entailment."""
    return "together" if "together" in readings[1:] else None


def describe(readings: list[str]) -> str:
    *others, last = (f"`{reading}`" for reading in readings)
    margin = ", but `together` has to win by more than noise" if long_shot(readings) else ""
    return f"`run` tries {', '.join(others)} and {last}. It keeps the best{margin}"


def with_readings(experiment: Experiment, readings: list[str]) -> Experiment:
    """Each trial has its own recipe."""
    changes = {"hyperparameters.pairs": searched_readings(readings), "searcher.name": "grid"}
    grid = parse_experiment(override(experiment.to_document(), changes))
    return dataclasses.replace(grid, objects=experiment.objects)
