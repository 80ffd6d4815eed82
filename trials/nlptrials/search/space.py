"""Checks a search's space, with each range at a few of its values, and divides its rows."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from nlptrials.config.experiment import FAMILY_KEYS, Experiment
from nlptrials.data.corpus import Dataset
from nlptrials.errors import UserError
from nlptrials.io.download import DownloadFailed
from nlptrials.recipe.facts import DataFacts
from nlptrials.recipe.pairs import readings_to_try
from nlptrials.recipe.plan import Plan, prepare
from nlptrials.recipe.resolve import CHOSEN_KEYS, DECIDING_KEYS
from nlptrials.runs.identity import Identity, defaulted_keys
from nlptrials.search.readings import describe, long_shot, with_readings
from nlptrials.search.recipe_trial import recipe_of
from nlptrials.search.rows import Rows


@dataclasses.dataclass(frozen=True)
class Checked:
    """An experiment that can run: a search, or a single trial."""

    experiment: Experiment  # Its rows are divided, in one way for every trial.
    values: dict[str, Any]  # A point of the space that passes every check.
    plan: Plan  # That point's.
    trained_folds: int  # How many of a trial's folds are trainings. A probe alone fits its own.
    defaulted: tuple[str, ...]
    refused: list[UserError]  # Why other points would fail, as far as they were tried.
    long_shot: str | None  # A reading of pairs that has to win by more than noise.
    recipe_values: dict[str, Any] | None  # Of the searched settings, if it is the first trial.
    rows: Rows

    def identity(self) -> Identity:
        """Its experiment has only those defaults filled in that all the trials share."""
        space, given = self.experiment.space.keys(), self.experiment.hyperparameters.given()
        shared = self.plan.settings.given()
        if space & FAMILY_KEYS:
            shared = {}
        elif space & DECIDING_KEYS or self.recipe_values is not None:
            shared = {key: value for key, value in shared.items() if key not in CHOSEN_KEYS}
            if "model_name_or_path" not in given:
                del shared["model_type"]  # By itself, it would ask for the family's base model.
        experiment = self.experiment.with_settings(given | shared)
        experiment = dataclasses.replace(experiment, searcher=self.plan.experiment.searcher)
        digests = self.plan.digests()
        if "teacher" in space:
            digests.pop("teacher", None)
        return Identity(experiment, digests, self.defaulted)


def check_space(experiment: Experiment, one_model: bool = False, whole: bool = False) -> Checked:
    """Stops at the first sound point, unless `whole` is set or the others bear on the folds."""
    rows = Rows()
    dataset = rows.dataset(experiment)
    readings = []
    if dataset.schema.pairs and not one_model:  # Facts cost a sample of the texts.
        readings = readings_to_try(experiment, DataFacts.of(dataset, experiment))
    if readings:
        experiment = with_readings(experiment, readings)
    refused: list[UserError] = []
    trials = _sound_trials(experiment, dataset, one_model, refused)
    values, plan = next(trials)
    folds, alone = plan.experiment.data.fold_count, plan.is_probe_alone
    deciding = experiment.space.keys() & DECIDING_KEYS
    if whole or readings or (folds and deciding):
        for _, other in trials:
            # Trials are ranked on the same rows, so all get the fewest folds that any would.
            folds = min(folds, other.experiment.data.fold_count)
            alone = alone and other.is_probe_alone
    if readings:
        _refuse_missing_models(refused)
    if folds != plan.experiment.data.fold_count:
        trial = experiment.trial(values).with_data({"folds": folds or False})
        plan = prepare(trial, dataset=dataset)
    # Only models and readings are tried whole. In any other space, a point that was not may train.
    if refused or (deciding - {"model_name_or_path"} and not readings):
        alone = False
    if readings:
        note = f"hyperparameters.pairs is not set, so {describe(readings)}"
        corpus = dataclasses.replace(plan.corpus, notes=[*plan.corpus.notes, note])
        plan = dataclasses.replace(plan, corpus=corpus)
    divided = dataclasses.replace(experiment, data=plan.experiment.data)
    recipe_values = None
    if experiment.starts_with_recipe:
        recipe = rows.prepare(recipe_of(divided), one_model)
        recipe_values = {name: getattr(recipe.settings, name) for name in experiment.space}
        alone = alone and recipe.is_probe_alone
    return Checked(
        experiment=divided,
        values=values,
        plan=plan,
        trained_folds=0 if alone else folds,
        defaulted=defaulted_keys(experiment),
        refused=refused,
        long_shot=long_shot(readings),
        recipe_values=recipe_values,
        rows=rows,
    )


def _refuse_missing_models(refused: list[UserError]) -> None:
    """Without one reading, the run would finish with another model than it does online."""
    for error in refused:
        if isinstance(error, DownloadFailed):
            raise DownloadFailed(
                f"{error} Only one way of reading the pairs needs that model. To do without it, "
                "choose another with hyperparameters.pairs."
            ) from error


def _sound_trials(
    experiment: Experiment, dataset: Dataset, one_model: bool, refused: list[UserError]
) -> Iterator[tuple[dict[str, Any], Plan]]:
    """Yield the points that pass every check. If none does, raise the first one's error."""
    examples = {name: searched.examples() for name, searched in experiment.space.items()}
    turns = max(map(len, examples.values()), default=1)
    for turn in range(turns):
        values = {name: some[turn % len(some)] for name, some in examples.items()}
        try:
            plan = prepare(experiment.trial(values), dataset=dataset, one_model=one_model)
        except UserError as error:
            refused.append(error)
        else:
            yield values, plan
    if len(refused) == turns:
        raise refused[0]
