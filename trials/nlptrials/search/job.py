"""A search's settings, which are sent to each of its worker processes."""

import dataclasses
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nlptrials.config.experiment import Experiment
from nlptrials.config.searcher import smaller_is_better
from nlptrials.recipe.plan import Plan
from nlptrials.runs import layout
from nlptrials.runs.folder import RunFolder
from nlptrials.runs.layout import trial_folder
from nlptrials.search.clock import SPARE_SECONDS, TIME_IS_UP, TimeLimit
from nlptrials.search.ledger import FINAL, Trial
from nlptrials.search.recipe_trial import RECIPE_TRIAL, recipe_of
from nlptrials.search.rows import Rows
from nlptrials.search.standings import contenders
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
    long_shot: str | None = None  # A reading of pairs that has to win by more than noise.
    recipe_values: Mapping[str, Any] | None = None  # If the first trial is the recipe.
    time_limit: TimeLimit | None = None
    workers: int = 1
    on_one_thread: bool = False  # Otherwise the workers on this machine share them all.
    rows: Rows = dataclasses.field(default_factory=Rows)

    def plan_of(self, trial: Trial) -> Plan:
        """That of the whole trial, with the defaults that it began with."""
        if self.is_recipe(trial):
            experiment = recipe_of(self.experiment)
        else:
            experiment = self.experiment.trial(trial.values)
        return RunFolder(self.out).plan_trial(trial.number, experiment, self.rows.prepare)

    def is_recipe(self, trial: Trial) -> bool:
        return self.recipe_values is not None and trial.number == RECIPE_TRIAL

    @property
    def tests_recipe(self) -> bool:
        return self.recipe_values is not None and "test" in self.digests

    def keeping_models(self, ledger: Sequence[Trial]) -> set[int]:
        """The numbers of the finished trials whose models may still be needed."""
        kept = contenders(self.experiment, ledger)
        return kept | {RECIPE_TRIAL} if self.tests_recipe else kept

    @property
    def max_trials(self) -> int:
        return self.experiment.searcher.trial_count(self.experiment.space) if self.searching else 1

    @property
    def searching(self) -> bool:
        return self.experiment.searcher.is_search

    @property
    def noun(self) -> str:
        return "search" if self.searching else "run"

    def undrawn(self, ledger: Sequence[Trial]) -> int:
        """How many trials are still to be drawn."""
        return 0 if (self.out / NO_MORE_TRIALS).exists() else max(self.max_trials - len(ledger), 0)

    def has_trials_left(self, ledger: Sequence[Trial]) -> bool:
        return self.undrawn(ledger) > 0 or any(trial.status == "running" for trial in ledger)

    @property
    def has_time_to_spare(self) -> bool:
        """For what the result can do without, such as shading the report's mistakes."""
        return self.time_limit is None or self.time_limit.ends - time.time() > SPARE_SECONDS

    def is_time_up(self, ledger: Sequence[Trial], seconds_per_row: float = 0.0) -> bool:
        if self.time_limit and self.time_limit.is_up(ledger, self.folds, seconds_per_row):
            (self.out / TIME_IS_UP).touch()
        return (self.out / TIME_IS_UP).exists()

    def events_of(self, trial: Trial) -> Events | None:
        if (events := self.events) is None:
            return None
        if self.searching and (trial.fold != FINAL or self.is_recipe(trial)):
            events = events.of_trial(trial.number, trial.values)
        if trial.fold == FINAL:
            return events.of_final(trial.values)
        return events.of_fold(trial.fold) if trial.fold else events

    def folder_of(self, trial: Trial) -> Path:
        folder = trial_folder(self.out, trial.number)
        if trial.fold == FINAL:  # The recipe's is kept beside the winner's.
            return (folder if self.is_recipe(trial) else folder.parent) / layout.FINAL_MODEL
        return folder / layout.FOLDS / str(trial.fold) if trial.fold else folder

    def model_of(self, trial: Trial) -> Path:
        """Where a whole trial's model is, if it has one."""
        return self.folder_of(trial.parts[-1] if trial.parts else trial) / layout.MODEL

    def name_of(self, trial: Trial) -> str:
        if trial.fold == FINAL:
            return "The recipe's final model" if self.is_recipe(trial) else "The final model"
        fold = f"{trial.fold}/{self.experiment.data.fold_count}"
        if not self.searching:
            return f"Fold {fold}" if trial.fold else "Cross-validation"
        return f"Trial {trial.number}/{self.max_trials}" + (f", fold {fold}" if trial.fold else "")

    @property
    def sign(self) -> int:
        """Multiplies the metric, so that smaller is better."""
        return 1 if smaller_is_better(self.metric) else -1
