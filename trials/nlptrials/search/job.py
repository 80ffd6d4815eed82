"""A search's settings, which are sent to each of its worker processes."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nlptrials.config.experiment import Experiment
from nlptrials.config.searcher import smaller_is_better
from nlptrials.recipe.plan import Plan, prepare
from nlptrials.runs import layout
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.layout import trial_folder
from nlptrials.search.ledger import FINAL, Trial
from nlptrials.training.callbacks import NO_MORE_TRIALS, Events


@dataclasses.dataclass(frozen=True)
class Job:
    """A single run with `data.folds` is a search of one trial."""

    experiment: Experiment
    out: Path
    metric: str
    sampler: str
    device: str
    slots: int | None
    digests: Mapping[str, str]  # Of the rows that the search began with.
    sound_values: Mapping[str, Any]  # A point of the space that passed every check.
    events: Events | None = None  # The whole run's, once it has its folder.
    folds: int = 0  # How many of a trial's folds are trainings. A probe alone fits its own.
    tries_both_readings: bool = False

    def plan_of(self, trial: Trial) -> Plan:
        """That of the whole trial, with the defaults that it began with."""
        experiment = self.experiment.trial(trial.values)
        return RunFolder(self.out).plan_trial(trial.number, experiment, prepare)

    @property
    def max_trials(self) -> int:
        return self.experiment.searcher.trial_count(self.experiment.space) if self.searching else 1

    @property
    def searching(self) -> bool:
        return self.experiment.searcher.name != "single"

    @property
    def noun(self) -> str:
        return "search" if self.searching else "run"

    def draws_more(self, ledger: Sequence[Trial]) -> bool:
        return len(ledger) < self.max_trials and not (self.out / NO_MORE_TRIALS).exists()

    def events_of(self, trial: Trial) -> Events | None:
        if (events := self.events) is None:
            return None
        if trial.fold == FINAL:
            return events.of_final(trial.values)
        if self.searching:
            events = events.of_trial(trial.number, trial.values)
        return events.of_fold(trial.fold) if trial.fold else events

    def folder_of(self, trial: Trial) -> Path:
        if trial.fold == FINAL:
            return self.out / layout.TRIALS / layout.FINAL_MODEL
        folder = trial_folder(self.out, trial.number)
        return folder / layout.FOLDS / str(trial.fold) if trial.fold else folder

    def name_of(self, trial: Trial) -> str:
        if trial.fold == FINAL:
            return "The final model"
        fold = f"{trial.fold}/{self.experiment.data.fold_count}"
        if not self.searching:
            return f"Fold {fold}" if trial.fold else "Cross-validation"
        return f"Trial {trial.number}/{self.max_trials}" + (f", fold {fold}" if trial.fold else "")

    @property
    def sign(self) -> int:
        """Multiplies the metric, so that smaller is better."""
        return 1 if smaller_is_better(self.metric) else -1
