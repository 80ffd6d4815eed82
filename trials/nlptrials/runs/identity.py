"""What makes a run the same run, so that a command goes on with it."""

import dataclasses
import math
from collections import Counter
from typing import Any

from nlptrials.config.data import PATH_KEYS
from nlptrials.config.document import Document, override
from nlptrials.config.experiment import MODEL_KEYS, Experiment, parse_experiment
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.config.paths import resolve

# These may differ on resume. Data may move, as its digests show whether it is the same.
FREE_KEYS = (
    *PATH_KEYS,
    "cache",
    "download_data",
    "checkpoint_interval",
    "max_concurrent_trials",
    "cuda_graphs",
    "callbacks",
    "slices",
)
DEFAULTED_DATA_KEYS = (
    *("folds", "validation", "include_seen", "verbatim", "unmarked_rows"),
    *("kind", "text", "label", "labels"),
)
# Of a list of models, only the first that passes the checks is hashed. Each trial hashes its own.
MODEL_DIGESTS = ("starting model", "tokenizer")
CHANGED_INPUTS = {  # By a digest's name, in words that "changed" can follow.
    "teacher": "the teacher has",
    "labels": "the labels have",
    "plugins": "the plug-ins have",
    "objects": "the plug-ins have",
    "starting model": "the starting model has",
    "tokenizer": "the tokenizer has",
    "pool": "the unlabelled rows or the labels' descriptions have",
    "folds": "the groups or times have",
}


@dataclasses.dataclass(frozen=True)
class Identity:
    experiment: Experiment
    digests: dict[str, str]  # Of its rows, and of the other inputs that can change in place.
    defaulted: tuple[str, ...] = ()  # The dotted keys that the user left to the recipe.


def defaulted_keys(experiment: Experiment) -> tuple[str, ...]:
    given = experiment.hyperparameters.given()
    keys = [f"hyperparameters.{key}" for key in Hyperparameters.model_fields if key not in given]
    for key in DEFAULTED_DATA_KEYS:
        if getattr(experiment.data, key) in (None, "auto"):
            keys.append(f"data.{key}")
    return tuple(keys)


def parse_stored(document: Document, now: Experiment) -> Experiment:
    """A saved file never chooses code to import, so it gets the plug-ins of today's config."""
    ours = {"hyperparameters.plugins": now.hyperparameters.plugins}
    return parse_experiment(override(document, ours), one_trial=True)


def with_earlier_defaults(now: Experiment, stored: Identity) -> Experiment:
    """A run goes on with the defaults that it began with, whatever today's are.

    A key that the user had set, and has since removed, is not filled in: that is another config.
    """
    earlier: dict[str, dict[str, Any]] = {"hyperparameters": {}, "data": {}}
    for dotted in set(stored.defaulted) & set(defaulted_keys(now)):
        section, key = dotted.split(".")
        values = getattr(stored.experiment, section)
        if key in values.model_fields_set and key not in stored.experiment.space:
            earlier[section][key] = getattr(values, key)
    now = now.with_settings(earlier["hyperparameters"]).with_data(earlier["data"])
    sizes = stored.experiment.searcher.bracket_sizes()
    if sizes and not now.searcher.bracket_rungs and sizes != now.searcher.bracket_sizes():
        # More trials could give ASHA more rungs, and the finished ones were ranked at these.
        searcher = now.searcher.model_copy(update={"bracket_rungs": sizes})
        return dataclasses.replace(now, searcher=searcher)
    return now


def growth(stored: Experiment, now: Experiment) -> Document:
    """The dotted keys by which a search has only more trials, and their values now."""
    grown: Document = {}
    if (now.searcher.max_trials or 0) > (stored.searcher.max_trials or math.inf):
        grown["searcher.max_trials"] = now.searcher.max_trials
        if now.searcher.bracket_rungs:
            grown["searcher.bracket_rungs"] = now.searcher.bracket_rungs
    if stored.searcher.name == now.searcher.name == "grid":
        for name in stored.space.keys() & now.space.keys():
            old, new = stored.space[name], now.space[name]
            if old != new and Counter(old.grid_keys()) <= Counter(new.grid_keys()):
                grown[f"hyperparameters.{name}"] = new.model_dump(exclude_none=True)
    return grown


def changed_settings(stored: Experiment, now: Experiment) -> list[str]:
    """All but a search's growth."""
    old, new = _settings(stored), _settings(now)
    grown = growth(stored, now).keys() - {"searcher.bracket_rungs"}
    return [
        f"{key} was {old.get(key)}, and is now {new.get(key)}"
        for key in old | new
        if old.get(key) != new.get(key) and key not in grown
    ]


def _settings(experiment: Experiment) -> dict[str, Any]:
    searcher = experiment.searcher
    sections = {
        "data": experiment.data.model_dump(),
        "hyperparameters": experiment.hyperparameters.model_dump() | experiment.space,
        "searcher": searcher.model_dump() | {"bracket_rungs": searcher.bracket_sizes() or None},
    }
    settings = {
        f"{section}.{key}": value
        for section, values in sections.items()
        for key, value in values.items()
        if key not in FREE_KEYS
    }
    for key in MODEL_KEYS:  # A default model's name may also be that of a local folder.
        settings[f"hyperparameters.{key}"] = resolve(settings[f"hyperparameters.{key}"], None)
    return settings | {"min_validation_period": experiment.harness.min_validation_period}


def changed_input(stored: dict[str, str], now: dict[str, str]) -> str | None:
    """The name of the first digest that differs, if any does."""
    for name in stored | now:
        if stored.get(name) != now.get(name):
            return name
    return None
