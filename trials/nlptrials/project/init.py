"""Writes a short experiment for a benchmark or the user's file.

It holds what was read and what the user gave. The recipe's choices are only shown, as comments, so
that `run` makes them again for whatever model is named later.
"""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nlptrials import console, plugins
from nlptrials.config.cluster import LOG_POLICY
from nlptrials.config.data import PATH_KEYS
from nlptrials.config.document import Document, override
from nlptrials.config.experiment import ENTRYPOINT, IMAGE, Experiment, parse_experiment
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.config.searcher import smaller_is_better
from nlptrials.data.benchmarks import BENCHMARKS, find_benchmark
from nlptrials.data.corpus import Dataset, dataset_of, read_dataset
from nlptrials.data.enough import FEWEST_SCORED
from nlptrials.data.plugged import is_plugged
from nlptrials.data.unseen import Earlier
from nlptrials.data.user_files.beside import keys_beside
from nlptrials.data.user_files.label_column import plain_label_columns
from nlptrials.data.user_files.label_names import names_of
from nlptrials.data.user_files.loading import held_out_share, open_train, read_train
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache
from nlptrials.io.tables.sources import STDIN, display_name
from nlptrials.project.commented import commented
from nlptrials.project.search_space import TRIALS, around
from nlptrials.recipe.earlier import earlier_models
from nlptrials.recipe.facts import DataFacts
from nlptrials.recipe.pairs import readings_to_try
from nlptrials.recipe.resolve import resolve
from nlptrials.recipe.split import DEFAULT_HOLDOUT, divide
from nlptrials.recipe.start import Start
from nlptrials.search.readings import describe, searched_readings

COMMENTS = {
    "data.text": "A column; [a, b] for pairs; [[a, b]] joins two.",
    "data.validation": "Picks the best model. A share, or a file.",
    "data.folds": "Each row is scored out of fold, and then trained on.",
    "data.test": "Scored once, at the end. A share, a file, or null for none.",
    "data.positive_label": "The label whose f1 is reported.",
    "searcher.metric": "Picks the best model.",
    "entrypoint": "This and what follows matter only on a cluster.",
}
NOT_WORTH_A_LINE = ("first", "together", "epoch")


@dataclasses.dataclass
class Draft:
    """An experiment being written. Each map is by dotted key."""

    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    chosen: dict[str, Any] = dataclasses.field(default_factory=dict)  # By the recipe.
    comments: dict[str, str] = dataclasses.field(default_factory=lambda: dict(COMMENTS))
    recipe: Hyperparameters | None = None  # Unknown while the model cannot be read.
    readings: list[str] = dataclasses.field(default_factory=list)  # Of pairs, if `run` tries some.

    def set(self, key: str, value: Any, comment: str | None = None) -> None:
        self.settings[key] = value
        if comment:
            self.comments[key] = comment

    def show(self, key: str, value: Any, comment: str | None = None) -> None:
        self.chosen[key] = value
        if comment:
            self.comments[key] = comment


def init(
    source: str,
    overrides: Document,
    out: Path | None,
    from_names: bool = False,
    search: bool = False,
) -> tuple[Document, str]:
    """The experiment, and its YAML. What `overrides` sets is kept as it is.

    `from_names` says that the file may have no labels, so no doubtful column is taken for them.
    `search` asks for a search around the recipe.
    """
    draft, given = Draft(), dict(_leaves(overrides))
    # Parsing imports any plug-ins, one of which may be the benchmark.
    settings = {"hyperparameters": overrides.get("hyperparameters")}
    parse_experiment({"data": {"task": source}, **settings}, one_trial=True)
    dataset: Dataset | None
    if source in plugins.of_role("benchmark"):
        draft.set("name", source)
        draft.set("data.task", source)
        dataset = read_dataset(_experiment(draft, given).data, Cache.open())
    elif os.path.exists(source) or re.search(r"[./\\]", source) or source == STDIN:
        dataset = _read_file(draft, source, overrides, from_names)
    else:
        dataset = None
        _name_benchmark(draft, source)
    if dataset and "data.train" in draft.settings:
        _hold_out_test(draft, given, dataset, search)
    elif search:
        _test_on_dev_set(draft, given)
    metric = _show_recipe(draft, _experiment(draft, given), dataset)

    draft.set("hyperparameters", {})
    draft.set("searcher.name", "single")
    if search:
        _add_search(draft, given)
    draft.set("searcher.metric", metric)
    if metric == "f1_macro" and "searcher.metric" not in given:
        draft.comments["searcher.metric"] = "The classes are imbalanced, so accuracy would flatter."
    metric = str(given.get("searcher.metric", metric))
    draft.set("searcher.smaller_is_better", smaller_is_better(metric))
    draft.set("entrypoint", ENTRYPOINT)
    draft.set("environment.image", IMAGE)
    draft.set("checkpoint_storage.save_trial_best", 1)
    draft.set("log_policies", [dict(LOG_POLICY)])
    document = override({}, draft.settings | given)
    parse_experiment(document)

    for key in PATH_KEYS:  # A YAML's paths start at its own folder.
        path = document["data"].get(key)
        if out and isinstance(path, str) and os.path.exists(path) and not os.path.isabs(path):
            document["data"][key] = os.path.relpath(os.path.realpath(path), out.resolve().parent)
    chosen = override({}, {key: value for key, value in draft.chosen.items() if key not in given})
    comments = {k: text for k, text in draft.comments.items() if k not in given or k in COMMENTS}
    return document, commented(document, chosen, comments, str(out or f"{document['name']}.yaml"))


def _leaves(document: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        if isinstance(value, Mapping):
            yield from ((f"{key}.{inner}", setting) for inner, setting in value.items())
        else:
            yield key, value


def _experiment(draft: Draft, given: Document) -> Experiment:
    return parse_experiment(override({}, draft.settings | given), one_trial=True)


def _name_benchmark(draft: Draft, name: str) -> None:
    try:
        benchmark = find_benchmark(name)
    except UserError:
        raise UserError(
            f"{name} is neither a file nor a benchmark. Name a file, or one of: "
            f"{', '.join(BENCHMARKS)}."
        ) from None
    draft.set("name", benchmark.name)
    draft.set("data.task", benchmark.name, benchmark.description)


def _read_file(draft: Draft, source: str, overrides: Document, from_names: bool) -> Dataset:
    if source == STDIN:
        raise UserError(
            "An experiment reads its data again for each run. Save it, and name the file."
        )
    stem = re.sub(r"(\.\w{1,7})?(\.gz)?$", "", Path(display_name(source)).name, count=1)
    draft.set("name", re.sub(r"[^\w.-]+", "-", stem).strip("-.") or "experiment")
    data = parse_experiment(override(overrides, {"data.train": source}), one_trial=True).data
    cache = Cache.open(data.cache)
    if from_names and data.label is None:
        with open_train(data, cache) as table:
            if not plain_label_columns(table, data, names_of(data) or []):
                data = data.model_copy(update={"label": False})
    train = read_train(data, cache)
    beside = keys_beside(source, train, data, cache)
    if "label_names" in beside:
        train = read_train(data.model_copy(update={"label_names": beside["label_names"]}), cache)

    schema, rows = train.schema, len(train.examples)
    if train.pool and train.unlabelled:
        rows += len(train.unlabelled)
    draft.set("data.train", source)
    for key, value in schema.columns.items():
        draft.set(f"data.{key}", value)
    if data.label is False and "label" not in schema.columns:
        draft.set("data.label", False, "No column has labels yet.")
    labels = f", with {len(schema.labels):,} labels" if schema.labels else ""
    draft.set("data.kind", schema.kind, f"{rows:,} rows{labels}.")
    if schema.positive_label and not train.pool:  # It would keep `label` from adding a third.
        draft.set("data.positive_label", schema.positive_label)
    for key, value in beside.items():
        draft.set(f"data.{key}", value)
    return dataset_of(train, cache)


def _hold_out_test(draft: Draft, given: Document, dataset: Dataset, search: bool) -> None:
    """Folds score every row, and then train on it, so they leave no need for a test share.

    A search does need one, as its winner is chosen by those scores.
    """
    if "data.test" in draft.settings | given:
        return
    experiment = _experiment(draft, given)
    cache, settings = Cache.open(experiment.data.cache), experiment.hyperparameters
    data = DataFacts.of(dataset, experiment)
    if data.scores_fewer_than(FEWEST_SCORED):
        if search:
            raise UserError(
                f"A search is ranked on labelled rows, and under {FEWEST_SCORED} can be scored. "
                "Leave out --search, or label more rows with `nlptrials label`."
            )
        draft.set("data.test", None, "A file of labelled rows here gives a score.")
        return
    start = Start.of(settings, data)
    with contextlib.suppress(UserError):  # Showing the recipe says what is wrong.
        folds = resolve(experiment, start.facts(settings, data, cache), data).folds
        if folds and not search and divide(experiment, dataset, folds, Earlier())[1].folds:
            draft.set("data.test", None, "The folds score every row. A teacher needs a share here.")
            return
    draft.set("data.test", held_out_share(len(dataset.rows)))


def _test_on_dev_set(draft: Draft, given: Document) -> None:
    """A benchmark with no labelled test set has nothing else to test a search's winner on."""
    data = _experiment(draft, given).data
    if is_plugged(str(data.task)) or data.holdout or data.fold_count:
        return
    if find_benchmark(str(data.task)).test is None:
        draft.set(
            "data.holdout", DEFAULT_HOLDOUT, "Ranks the trials. The dev set tests the winner."
        )


def _add_search(draft: Draft, given: Document) -> None:
    """A setting that the user has given is not searched."""
    if draft.recipe is None:
        raise UserError("--search starts from the model's recipe. Name a model that can be read.")
    if given.get("searcher.name") != "grid":
        comment = "The winner is tested against it. A Determined master draws every trial."
        draft.set("hyperparameters.first_trial", "recipe", comment)
    space = around(draft.recipe)
    if draft.recipe.epochs == 0 and "hyperparameters.epochs" in given:
        raise UserError("--search tries ways to fine-tune. Leave out hyperparameters.epochs=0.")
    for name, searched in space.items():
        key, value = f"hyperparameters.{name}", getattr(draft.recipe, name)
        if not any(f"{each}.".startswith(f"{key}.") for each in given):
            exponents = " The bounds are exponents." if searched["type"] == "log" else ""
            draft.set(key, searched, f"The recipe has {value:g}.{exponents}")
        draft.chosen.pop(key, None)
    if draft.chosen.get("hyperparameters.validation_interval") == "end":
        # It would otherwise hold only for the recipe's own number of epochs.
        draft.set("hyperparameters.validation_interval", "end")
        del draft.chosen["hyperparameters.validation_interval"]
    if draft.readings:
        comment = f"The first trial is `{draft.readings[0]}`."
        draft.set("hyperparameters.pairs", searched_readings(draft.readings), comment)
        del draft.chosen["hyperparameters.pairs"]
    draft.set("searcher.name", "random")
    draft.set("searcher.max_trials", TRIALS, "Raise it later, and the finished trials stay.")


def _models_of(readings: list[str], given: Hyperparameters, data: DataFacts) -> str:
    trials = (given.model_copy(update={"pairs": each}) for each in readings)
    names = dict.fromkeys(str(Start.of(trial, data).name) for trial in trials)
    return f"They start from {' and '.join(names)}."


def _show_recipe(draft: Draft, experiment: Experiment, dataset: Dataset | None) -> str:
    """Add what `run` would choose, and return the data's metric. A benchmark is not downloaded."""
    if dataset:
        data, metric = DataFacts.of(dataset, experiment), dataset.metric
    else:
        benchmark = find_benchmark(str(experiment.data.task))
        metric = benchmark.metric
        data = DataFacts.counted(benchmark.schema, metric, benchmark.rows["train"], [], experiment)
    given = experiment.hyperparameters
    start = Start.of(given, data)
    shown: dict[str, tuple[Any, str]] = {}
    if start.reason:
        shown["model_name_or_path"] = start.name, start.reason
    try:
        model = start.facts(given, data, Cache.open(experiment.data.cache))
    except UserError as error:  # It may be there when the experiment runs.
        console.warn(f"{error} Until then, the YAML cannot show what `run` will choose for it.")
        folds = experiment.data.fold_count
    else:
        recipe = resolve(experiment, model, data)
        folds, draft.recipe = recipe.folds, recipe.settings
        for key, reason in recipe.reasons.items():
            shown[key] = getattr(recipe.settings, key), reason
        console.say(*recipe.notes)
        console.warn(*recipe.warnings)
    draft.readings = readings_to_try(experiment, data)
    if draft.readings:
        # A model that is written out would get only one reading.
        shown = {}
        comment = f"{describe(draft.readings)}. {_models_of(draft.readings, given, data)}"
        draft.show("hyperparameters.pairs", draft.readings[0], comment)
    for key, (value, reason) in shown.items():
        if value is not False and value not in NOT_WORTH_A_LINE:
            draft.show(f"hyperparameters.{key}", value, reason)
    if dataset and experiment.data.train:
        weights = None if start.family.new else start.name
        earlier = earlier_models(experiment, weights, Cache.open(experiment.data.cache))
        divided, corpus = divide(experiment, dataset, folds, earlier)
        corpus.say_remarks()
        key = "folds" if corpus.folds else "validation"
        if corpus.validation and f"data.{key}" not in draft.settings:
            draft.show(f"data.{key}", getattr(divided.data, key))
    return metric
