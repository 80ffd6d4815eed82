"""Ranks a search's trials. Those that differ only in seed are ranked by their mean."""

import json
import statistics
from collections.abc import Sequence
from typing import Any

from nlptrials.config.experiment import Experiment
from nlptrials.search.ledger import Trial


def _setting(trial: Trial) -> str:
    return json.dumps({name: value for name, value in trial.values.items() if name != "seed"})


def _score(trial: Trial) -> float:
    assert trial.score is not None
    return trial.score


def _rivals(experiment: Experiment, trials: Sequence[Trial]) -> list[list[Trial]]:
    """Groups of trials that are ranked together. Only a grid gives each setting the same seeds."""
    if experiment.searcher.name != "grid" or "seed" not in experiment.space:
        return [[trial] for trial in trials]
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(_setting(trial), []).append(trial)
    return list(groups.values())


def _scored(trials: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.score is not None]


def _leader(groups: Sequence[Sequence[Trial]]) -> Trial | None:
    """The best trial of the best group. Ties go to the earlier trial."""

    def rank(group: Sequence[Trial]) -> tuple[int, float]:
        # Failures count first, or a setting that mostly diverges could win on one lucky seed.
        failed = sum(trial.status == "failed" for trial in group)
        return failed, statistics.fmean(map(_score, _scored(group)))

    best = min(filter(_scored, groups), key=rank, default=())
    return min(_scored(best), key=_score, default=None)


def winner(experiment: Experiment, trials: Sequence[Trial]) -> Trial | None:
    return _leader(_rivals(experiment, trials))


def contenders(experiment: Experiment, trials: Sequence[Trial]) -> set[int]:
    """The finished trials that could still win, and so keep their models."""
    seeds = experiment.space.get("seed") if experiment.searcher.name == "grid" else None
    size = len(seeds.grid()) if seeds else 1
    settled: list[list[Trial]] = []
    leaders = []
    for group in _rivals(experiment, trials):
        if sum(trial.status != "running" for trial in group) >= size:
            settled.append(group)
        else:
            leaders.append(_leader([group]))
    return {trial.number for trial in (*leaders, _leader(settled)) if trial}


def seed_summary(best: Trial, trials: Sequence[Trial]) -> dict[str, Any] | None:
    """Mean and sample standard deviation over the trials that differ from `best` only in seed."""
    siblings = [trial for trial in trials if _setting(trial) == _setting(best)]
    # A seed that was drawn twice is one piece of evidence.
    by_seed = {trial.values.get("seed"): trial for trial in reversed(_scored(siblings))}
    if len(by_seed) < 2:
        return None
    counted = sorted(by_seed.values(), key=lambda trial: trial.number)
    columns = {
        name: [trial.outcome["metrics"].get(name) for trial in counted]
        for name in best.outcome["metrics"]
    }
    known = {name: column for name, column in columns.items() if None not in column}
    return {
        "trials": [trial.number for trial in counted],
        "failed": sum(trial.status == "failed" for trial in siblings),
        "mean": {name: statistics.fmean(column) for name, column in known.items()},
        "std": {name: statistics.stdev(column) for name, column in known.items()},
    }
