"""Chooses each trial's hyperparameters: the grid's next point, or a draw by an Optuna sampler."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState, create_trial

from nlptrials.config.experiment import Experiment
from nlptrials.config.ranges import Range, value_key
from nlptrials.search.ledger import Trial

SAMPLERS = ("random", "tpe")
RANDOM_TRIALS_BEFORE_TPE = 5  # Optuna's 10 would be most of a small search.


def grid_positions(space: Mapping[str, Range]) -> Iterator[dict[str, float]]:
    # The seed varies fastest, so that a setting's losing models can be deleted early.
    names = sorted(space, key=lambda name: name == "seed")
    for point in itertools.product(*(space[name].grid() for name in names)):
        yield dict(zip(names, point, strict=True))


def draw(experiment: Experiment, earlier: Sequence[Trial], sampler: str) -> Trial:
    """The next trial. A random one depends on its number and the config alone."""
    if experiment.searcher.name == "grid":
        positions = _next_point(experiment.space, earlier)
    else:
        positions = _sample(experiment, earlier, sampler)
    return Trial(
        number=len(earlier) + 1,
        positions=positions,
        values={name: searched.at(positions[name]) for name, searched in experiment.space.items()},
        bracket=_next_bracket(experiment, earlier),
    )


def positions_of(space: Mapping[str, Range], values: Mapping[str, Any]) -> dict[str, float]:
    """Of those values that lie in their ranges."""
    found = {name: searched.position_of(values.get(name)) for name, searched in space.items()}
    return {name: position for name, position in found.items() if position is not None}


def _next_point(space: Mapping[str, Range], earlier: Sequence[Trial]) -> dict[str, float]:
    """The first that no trial has had. The grid may have gained values since they ran."""
    visited = Counter(tuple(value_key(trial.values[name]) for name in space) for trial in earlier)
    for positions in grid_positions(space):
        key = tuple(value_key(searched.at(positions[name])) for name, searched in space.items())
        if not visited[key]:
            return positions
        visited[key] -= 1  # A list may name a value twice.
    raise AssertionError("The grid has no point left.")


def _next_bracket(experiment: Experiment, earlier: Sequence[Trial]) -> int | None:
    """The first that has room."""
    brackets, counts = experiment.searcher.brackets(), Counter(trial.bracket for trial in earlier)
    with_room = (number for number, each in enumerate(brackets) if counts[number] < each.trials)
    return next(with_room, 0) if brackets else None


def new_study(sampler: optuna.samplers.BaseSampler | None = None) -> optuna.Study:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # It would announce each one.
    study = optuna.create_study(sampler=sampler)
    optuna.logging.set_verbosity(verbosity)
    return study


def _sample(experiment: Experiment, earlier: Sequence[Trial], sampler: str) -> dict[str, float]:
    entropy = [experiment.harness.experiment_seed % 2**64, len(earlier)]
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    distributions = {name: distribution(searched) for name, searched in experiment.space.items()}
    tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS_BEFORE_TPE)
    study = new_study(tpe if sampler == "tpe" else optuna.samplers.RandomSampler(seed))
    if sampler == "tpe":
        study.add_trials([_as_evidence(trial, distributions) for trial in earlier])
    return study.ask(distributions).params


def distribution(searched: Range) -> BaseDistribution:
    """Over positions: a log range is uniform in its exponent, and a choice may be a map."""
    if searched.vals is not None:
        return CategoricalDistribution(range(len(searched.vals)))
    low, high = searched.bounds
    if searched.type == "int":
        return IntDistribution(int(low), int(high))
    return FloatDistribution(low, high)


def _as_evidence(trial: Trial, distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    # TPE ignores failed trials, and would keep drawing the rates that diverge.
    score = float("inf") if trial.score is None else trial.score
    running = trial.status == "running"
    return create_trial(
        state=TrialState.RUNNING if running else TrialState.COMPLETE,
        value=None if running else score,
        params=trial.positions,
        distributions={name: distributions[name] for name in trial.positions},
    )
