"""Brings what an earlier release stored to today's form. Nothing on the disk is changed."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nlptrials.config.document import Document
from nlptrials.config.experiment import FAMILY_KEYS, Experiment, as_constant
from nlptrials.runs import layout

# A run without a list of its defaulted keys began when these had other defaults.
FORMERLY_DEFAULTED = (
    *("data.folds", "data.validation"),
    *(
        f"hyperparameters.{key}"
        for key in (
            *("model_name_or_path", "pooling", "prefix", "probe", "names_as_rows"),
            *("class_weights", "max_seq_length", "truncation", "global_batch_size"),
            *("learning_rate", "epochs", "calibrate"),
        )
    ),
)
FORMERLY_OFF = ("probe", "names_as_rows", "class_weights", "calibrate")
FORMER_VALIDATION = 0.15


def upgrade(mark: Mapping[str, Any], experiment: Document) -> tuple[list[str], Document]:
    """A run's defaulted keys, and its experiment with the values that it only implied."""
    if "defaulted" in mark:
        return list(mark["defaulted"]), experiment
    return list(FORMERLY_DEFAULTED), upgrade_experiment(experiment)


def upgrade_experiment(experiment: Document) -> Document:
    """An earlier release wrote out every default but those that were off."""
    data, settings = dict(experiment["data"]), dict(experiment["hyperparameters"])
    if data.get("folds") is False:  # No earlier release wrote this.
        return experiment
    data.setdefault("folds", False)
    if "train" in data and not data["folds"]:
        data.setdefault("validation", FORMER_VALIDATION)
    for key in FORMERLY_OFF:
        settings.setdefault(key, False)
    searched = {key for key, value in settings.items() if isinstance(value, Mapping)}
    if searched.isdisjoint({*FAMILY_KEYS, "probe"}):
        settings.setdefault("pooling", "first")
        # An empty prefix would remove the one in an earlier run's tokenizer.
        if settings["pooling"] != "first" and not _is_ours(settings["model_name_or_path"]):
            settings.setdefault("prefix", "")
    return {**experiment, "data": data, "hyperparameters": settings}


def _is_ours(model: str) -> bool:
    return any(Path(model, inner, "nlptrials.json").is_file() for inner in (".", layout.MODEL))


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
