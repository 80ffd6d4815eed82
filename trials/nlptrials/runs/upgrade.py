"""Brings what an earlier release stored to today's form. Nothing on the disk is changed."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nlptrials.config.document import Document
from nlptrials.config.experiment import Experiment, as_constant
from nlptrials.files import read_record
from nlptrials.runs import layout
from nlptrials.runs.identity import DEFAULTED_DATA_KEYS
from nlptrials.runs.layout import is_ours

# An earlier run began when these had other defaults.
FORMERLY_DEFAULTED = (
    *(f"data.{key}" for key in DEFAULTED_DATA_KEYS),
    *(
        f"hyperparameters.{key}"
        for key in (
            *("model_name_or_path", "pooling", "prefix", "probe", "names_as_rows"),
            *("class_weights", "max_seq_length", "truncation", "global_batch_size"),
            *("learning_rate", "epochs", "calibrate", "pairs", "validation_interval"),
            "probe_scale",
        )
    ),
)
FORMERLY_IMPLIED: Document = {
    **dict.fromkeys(("probe", "names_as_rows", "class_weights", "calibrate"), False),
    "pairs": "together",
    "probe_scale": 1.0,
    "validation_interval": "epoch",
}
FORMER_VALIDATION = 0.15
# Shifted spans and the like are not read as they were, so such a run cannot go on.
MISREAD = (
    "If you have changed nothing, the earlier release that began this run misread its file, and "
    "it has to train afresh."
)


def _is_earlier(mark: Mapping[str, Any]) -> bool:
    """Whether a run's mark is from before runs listed the keys that they left to the recipe."""
    return "defaulted" not in mark


def holds_earlier_run(folder: Path) -> bool:
    mark = folder / layout.MARK
    return os.path.isfile(mark) and _is_earlier(read_record(mark))


def upgrade(
    mark: Mapping[str, Any], experiment: Document, schema: Mapping[str, Any] | None
) -> tuple[list[str], Document]:
    """A run's defaulted keys, and its experiment with the values that it only implied."""
    if _is_earlier(mark):
        return list(FORMERLY_DEFAULTED), upgrade_experiment(experiment, schema)
    return list(mark["defaulted"]), experiment


def upgrade_experiment(experiment: Document, schema: Mapping[str, Any] | None = None) -> Document:
    """An earlier release wrote out every default but those that were off.

    It guessed some files otherwise, and `schema`, from the run's result, says how.
    """
    data = {"folds": False, "include_seen": True} | _without_nulls(experiment.get("data"))
    if "train" in data:
        data = {"verbatim": True, "unmarked_rows": "keep"} | _guesses_in(schema or {}) | data
    if "train" in data and not data["folds"]:
        data.setdefault("validation", FORMER_VALIDATION)
    settings = upgrade_settings(_without_nulls(experiment.get("hyperparameters")))
    return {**experiment, "data": data, "hyperparameters": settings}


def _guesses_in(schema: Mapping[str, Any]) -> Document:
    columns = schema.get("columns", {})
    guesses = {"kind": schema.get("kind"), "labels": schema.get("labels") or None}
    return _without_nulls(guesses | {"text": columns.get("text"), "label": columns.get("label")})


def upgrade_settings(stored: Mapping[str, Any]) -> Document:
    settings = FORMERLY_IMPLIED | dict(stored)
    model = settings.get("model_name_or_path")
    if isinstance(model, Mapping):  # It is searched, and each trial has a record of its own.
        return settings
    if not (model and is_ours(model)):  # An empty prefix would remove an earlier run's.
        settings.setdefault("prefix", "")
    if "model_type" in settings and isinstance(settings["probe"], bool):
        settings.setdefault("pooling", "mean" if settings["probe"] else "first")
    return settings


def former_defaults(other_trial: Mapping[str, Any], trial: Experiment) -> Document:
    """The defaults that an earlier release gave every trial of a search, as one of them shows."""
    keys = {key.removeprefix("hyperparameters.") for key in FORMERLY_DEFAULTED}
    keys.remove("model_name_or_path")
    if "model_type" in trial.searched:  # A family has its own.
        keys -= {"learning_rate", "epochs"}
    return {key: value for key, value in upgrade_settings(other_trial).items() if key in keys}


def _without_nulls(section: Any) -> Document:
    return {key: value for key, value in dict(section or {}).items() if value is not None}


def upgrade_digests(stored: Mapping[str, str], now: Mapping[str, str]) -> dict[str, str]:
    """An input that an earlier release did not hash counts as unchanged."""
    upgraded = dict(stored)
    for name in ("starting model", "tokenizer", "objects"):
        if name in now:
            upgraded.setdefault(name, now[name])
    if "objects" not in stored and now.get("objects", "") != "":
        # Objects were hashed together with the plug-in files, and by their bytecode.
        upgraded.pop("plugins", None)
        if "plugins" in now:
            upgraded["plugins"] = now["plugins"]
    return upgraded


def former_suffixes(experiment: Experiment) -> Iterator[str]:
    """Those that an earlier release may have put on this experiment's folder under runs/.

    It hashed the config with every constant default, after settling each `auto`.
    """
    settings = experiment.hyperparameters
    if experiment.document["hyperparameters"].get("probe") == "auto":
        settings = settings.model_copy(update={"probe": True})
    left_out = {"cuda_graphs"} - settings.model_fields_set
    values = settings.model_dump(exclude_none=True, exclude=left_out)
    document = experiment.to_document()
    ranges = {name: document["hyperparameters"][name] for name in experiment.space}
    document["hyperparameters"] = {k: as_constant(v) for k, v in values.items()} | ranges
    for folds in (5, 3, None) if experiment.data.folds == "auto" else (experiment.data.folds,):
        data = experiment.data.model_copy(update={"folds": folds})
        document["data"] = data.model_dump(mode="json", exclude_none=True)
        yield hashlib.sha256(repr(document).encode()).hexdigest()[:6]
