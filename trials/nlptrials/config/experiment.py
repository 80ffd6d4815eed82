"""A whole experiment: Determined's config, with our settings typed and checked."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from nlptrials import console, plugins
from nlptrials.config.data import PATH_KEYS, TABLE_SUFFIXES, DataConfig
from nlptrials.config.document import Document, Overrides, override, read_document
from nlptrials.config.hyperparameters import EMBEDDING_WORDS, Hyperparameters
from nlptrials.config.objects import in_use, take_objects
from nlptrials.config.paths import plugin_files, resolve
from nlptrials.config.ranges import Range
from nlptrials.config.searcher import Length, Searcher
from nlptrials.config.section import Section, suggest
from nlptrials.errors import UserError
from nlptrials.files import expanded

ENTRYPOINT = "python3 -m determined.launch.torch_distributed python3 -m nlptrials"
IMAGE = "pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime"
MODEL_KEYS = ("model_name_or_path", "tokenizer_name", "teacher")
FAMILY_KEYS = {*MODEL_KEYS, "model_type", "head", "loss", "trial"}  # The defaults depend on them.
TOP_LEVEL_KEYS = (
    *("bind_mounts", "checkpoint_policy", "checkpoint_storage", "data", "data_layer", "debug"),
    *("description", "entrypoint", "environment", "hyperparameters", "integrations", "internal"),
    *("labels", "log_policies", "max_restarts", "min_checkpoint_period", "min_validation_period"),
    *("name", "optimizations", "pbs", "perform_initial_validation", "preemption_timeout"),
    *("profiling", "project", "records_per_epoch", "reproducibility", "resources"),
    *("retention_policy", "scheduling_unit", "searcher", "security", "slurm"),
    *("tensorboard_storage", "workspace"),
)


class Harness(Section):
    """The keys of Determined's own that it leaves to a script entrypoint to apply."""

    slots_per_trial: int = 1
    min_validation_period: Length | None = None
    min_checkpoint_period: Length | None = None
    perform_initial_validation: bool = False
    experiment_seed: int = 0


@dataclasses.dataclass(frozen=True)
class Experiment:
    data: DataConfig
    hyperparameters: Hyperparameters  # In a search, each range is set to one of its values.
    space: dict[str, Range]
    searcher: Searcher
    harness: Harness
    document: Document  # As written, with overrides applied and paths resolved.
    objects: tuple[Any, ...] = ()  # The classes and functions that it held in place of names.
    searched: frozenset[str] = frozenset()  # The names of the ranges. A trial keeps them.
    # The choices of those that name models. A trial keeps these too.
    searched_models: Mapping[str, list[Any]] = dataclasses.field(default_factory=dict)

    def trial(self, values: Mapping[str, Any]) -> "Experiment":
        """One trial of a search. It keeps the searcher, whose length and rungs still apply."""
        plugins.load(self.hyperparameters.plugins or ())  # A worker has not loaded them yet.
        return dataclasses.replace(self.with_settings({**values, "first_trial": None}), space={})

    @property
    def starts_with_recipe(self) -> bool:
        return bool(self.space) and self.hyperparameters.first_trial == "recipe"

    def with_settings(self, values: Mapping[str, Any]) -> "Experiment":
        """With these hyperparameters changed. None unsets one."""
        merged = self.hyperparameters.given() | dict(values)
        given = {name: value for name, value in merged.items() if value is not None}
        settings = Hyperparameters.parse("hyperparameters", given)
        return dataclasses.replace(self, hyperparameters=settings)

    def with_data(self, values: Mapping[str, Any]) -> "Experiment":
        given = self.data.model_dump(exclude_unset=True) | dict(values)
        return dataclasses.replace(self, data=DataConfig.parse("data", given))

    def to_document(self) -> Document:
        """A document that gives this experiment again. A plan's has every default written out."""
        fixed = self.hyperparameters.given()
        ranges = {name: self.document["hyperparameters"][name] for name in self.space}
        return {
            **self.document,
            "entrypoint": self.document.get("entrypoint", ENTRYPOINT),
            "data": self.data.model_dump(mode="json", exclude_none=True),
            "hyperparameters": {k: as_constant(v) for k, v in fixed.items()} | ranges,
            "searcher": {"name": self.searcher.name}
            | self.searcher.model_dump(exclude_unset=True, exclude_none=True),
        }


def load_experiment(
    config: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Overrides | None = None,
    prepare_data: Callable[[Document], Document] = dict,
    complete: Callable[[Document], Document] = dict,
) -> Experiment:
    """Read an experiment from a YAML file or a map.

    Before it is checked, `prepare_data` may change its `data`, and `complete` may add keys.
    """
    document, beside = config, None
    if not isinstance(document, Mapping):
        path = expanded(document)
        if path.suffix.lower() in TABLE_SUFFIXES:
            raise UserError(f"{path} is data. `nlptrials init` writes an experiment for it.")
        document, beside = {"name": path.stem, **read_document(path)}, path.parent
    document, objects = take_objects(override(document, overrides or ()))
    document["data"] = prepare_data(_section(document, "data"))
    with in_use(objects):
        experiment = parse_experiment(complete(document), beside)
    return dataclasses.replace(experiment, objects=tuple(objects))


def parse_experiment(
    document: Mapping[str, Any], beside: Path | None = None, one_trial: bool = False
) -> Experiment:
    """Check a document. Relative paths are looked for in `beside`, then the working directory."""
    for key in document:
        if key not in TOP_LEVEL_KEYS and not one_trial:  # A fork's master may add keys.
            raise UserError(f"{key} is not a top-level key. {_where_it_belongs(key)}")
    data, settings = _section(document, "data"), _section(document, "hyperparameters")
    _translate_retired_keys(data, settings)
    paths = [key for key in PATH_KEYS if not isinstance(data.get(key), list)]  # Names are no paths.
    for section, keys in ((data, paths), (settings, MODEL_KEYS)):
        section.update({key: resolve(section[key], beside) for key in keys if key in section})
    if settings.get("embeddings", "random") not in EMBEDDING_WORDS:
        settings["embeddings"] = resolve(settings["embeddings"], beside)

    if "plugins" in settings:
        settings["plugins"] = plugin_files(settings["plugins"], beside)
        plugins.load(settings["plugins"])

    values, space = _split_ranges(settings)
    first = values | {name: searched.examples()[0] for name, searched in space.items()}
    hyperparameters = Hyperparameters.parse("hyperparameters", first)
    for name, searched in space.items():
        for value in searched.examples():
            Hyperparameters.parse("hyperparameters", first | {name: value})
    searcher = Searcher.parse("searcher", _section(document, "searcher"))
    searcher.check_trial(hyperparameters.patience is not None or "patience" in space)
    if not one_trial:
        searcher.check(space)
    if hyperparameters.first_trial and searcher.name == "grid":
        raise UserError(
            "A grid search visits only its own points. Remove hyperparameters.first_trial, and "
            "put the recipe's values in the grid, or set searcher.name to random."
        )
    data_config = DataConfig.parse("data", data)
    if data_config.fold_count and searcher.name == "adaptive_asha":
        raise UserError(
            "data.folds cannot be used with adaptive_asha, which stops a trial by its score so "
            "far: there is no out-of-fold score until all its folds have trained. Set "
            "searcher.name to random or grid, or remove data.folds."
        )
    return Experiment(
        data=data_config,
        hyperparameters=hyperparameters,
        space=space,
        searcher=searcher,
        harness=_harness(document),
        document={**document, "data": data, "hyperparameters": settings},
        searched=frozenset(space),
        searched_models=_models_in(settings),
    )


def parse_trial(config: Mapping[str, Any], values: Mapping[str, Any]) -> Experiment:
    """One trial of a config that Determined holds, with the values that were drawn for it."""
    written = _section(config, "hyperparameters")
    ranges = {name for name, setting in written.items() if _is_range(setting)}
    experiment = parse_experiment({**config, "hyperparameters": values}, one_trial=True)
    return dataclasses.replace(
        experiment, searched=frozenset(ranges), searched_models=_models_in(written)
    )


def _models_in(settings: Document) -> dict[str, list[Any]]:
    ranges = {key: settings[key] for key in MODEL_KEYS if _is_range(settings.get(key))}
    return {key: list(setting.get("vals") or ()) for key, setting in ranges.items()}


def _is_range(setting: Any) -> bool:
    return isinstance(setting, Mapping) and setting.get("type", "const") != "const"


def _section(document: Mapping[str, Any], name: str) -> Document:
    section = document.get(name) or {}
    if not isinstance(section, Mapping):
        raise UserError(f"{name} must be a map of settings, not {section!r}.")
    return {key: value for key, value in section.items() if value is not None}


def _where_it_belongs(key: str) -> str:
    for name, section in (("hyperparameters", Hyperparameters), ("data", DataConfig)):
        if key in section.model_fields:
            return f"Did you mean {name}.{key}?"
    return suggest(key, TOP_LEVEL_KEYS)


def _translate_retired_keys(data: Document, settings: Document) -> None:
    """Accept the keys of Determined's bert_glue_pytorch example."""
    settings.pop("lr_scheduler_epoch_freq", None)
    for old, section, new in (
        ("model_name_or_path", settings, "hyperparameters.model_name_or_path"),
        ("output_mode", data, "data.kind"),
    ):
        if (value := data.pop(old, None)) and section.setdefault(new.split(".")[1], value) != value:
            console.warn(f"data.{old} is ignored, as {new} is set. Remove one of the two.")
    if data.get("path_to_mrpc") == "":
        del data["path_to_mrpc"]


def _split_ranges(settings: Document) -> tuple[Document, dict[str, Range]]:
    values, space = {}, {}
    for name, value in settings.items():
        if not isinstance(value, Mapping):
            values[name] = value
        elif value.get("type") == "const" and "val" in value:
            values[name] = value["val"]
        elif "type" in value:
            space[name] = Range.parse(f"hyperparameters.{name}", value)
        else:
            values[name] = dict(value)
    return values, space


def as_constant(value: Any) -> Any:
    # Determined reads a bare map as nested hyperparameters.
    return {"type": "const", "val": value} if isinstance(value, Mapping) else value


def from_constant(value: Any) -> Any:
    return value["val"] if isinstance(value, Mapping) and value.get("type") == "const" else value


def _harness(document: Mapping[str, Any]) -> Harness:
    if _section(document, "optimizations").get("aggregation_frequency", 1) != 1:
        raise UserError(
            "optimizations.aggregation_frequency loses gradients when a trial is paused. Multiply "
            "global_batch_size by it, and set hyperparameters.gradient_accumulation_steps to it."
        )
    found = {**_section(document, "resources"), **_section(document, "reproducibility"), **document}
    keys = [key for key in Harness.model_fields if found.get(key) is not None]
    return Harness.parse("experiment", {key: found[key] for key in keys})
