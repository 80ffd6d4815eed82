"""Chooses each trial's hyperparameters: the grid's next point, or a draw by an Optuna sampler."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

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
from nlptrials.config.ranges import Range
from nlptrials.search.ledger import Trial

SAMPLERS = ("random", "tpe")
RANDOM_TRIALS_BEFORE_TPE = 5  # Optuna's 10 would be most of a small search.


def grid_positions(space: Mapping[str, Range]) -> Iterator[dict[str, float]]:
    # The seed varies fastest, so that a setting's losing models can be deleted early.
    names = sorted(space, key=lambda name: name == "seed")
    for point in itertools.product(*(space[name].grid() for name in names)):
        yield dict(zip(names, point, strict=True))


def draw(experiment: Experiment, earlier: Sequence[Trial], sampler: str) -> Trial:
    """The next trial. Unless the sampler is tpe, it depends on its number and the config alone."""
    space, index = experiment.space, len(earlier)
    if experiment.searcher.name == "grid":
        positions = next(itertools.islice(grid_positions(space), index, None))
    else:
        positions = _sample(experiment, earlier, sampler)
    brackets = experiment.searcher.brackets()
    ends = itertools.accumulate(bracket.trials for bracket in brackets)
    return Trial(
        number=index + 1,
        positions=positions,
        values={name: searched.at(positions[name]) for name, searched in space.items()},
        bracket=sum(index >= end for end in ends) if brackets else None,
    )


def _sample(experiment: Experiment, earlier: Sequence[Trial], sampler: str) -> dict[str, float]:
    entropy = [experiment.harness.experiment_seed % 2**64, len(earlier)]
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    distributions = {name: _distribution(searched) for name, searched in experiment.space.items()}
    tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS_BEFORE_TPE)
    chosen = tpe if sampler == "tpe" else optuna.samplers.RandomSampler(seed)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # It would announce each new study.
    study = optuna.create_study(sampler=chosen)
    optuna.logging.set_verbosity(verbosity)
    if sampler == "tpe":
        study.add_trials([_as_evidence(trial, distributions) for trial in earlier])
    return study.ask(distributions).params


def _distribution(searched: Range) -> BaseDistribution:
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
        distributions=distributions,
    )
