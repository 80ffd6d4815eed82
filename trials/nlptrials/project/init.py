"""Writes a short, commented experiment that fits a benchmark or the user's file."""

import dataclasses
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from nlptrials import console, plugins
from nlptrials.config.cluster import LOG_POLICY
from nlptrials.config.data import AUTO_FOLDS, PATH_KEYS, DataConfig
from nlptrials.config.document import Document, override
from nlptrials.config.encoders import FEW_ROWS_BATCH
from nlptrials.config.experiment import ENTRYPOINT, IMAGE, parse_experiment
from nlptrials.config.hyperparameters import DEFAULT_EPOCHS, Hyperparameters
from nlptrials.config.searcher import smaller_is_better
from nlptrials.data.benchmarks import BENCHMARKS, find_benchmark
from nlptrials.data.corpus import load_corpus
from nlptrials.data.examples import Corpus
from nlptrials.data.user_files.beside import keys_beside
from nlptrials.data.user_files.labelled_file import LabelledFile
from nlptrials.data.user_files.loading import DEFAULT_VALIDATION, read_train, split_corpus
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache
from nlptrials.io.hub import model_folder
from nlptrials.io.tables.sources import STDIN, display_name
from nlptrials.models.spec import default_family, family_of
from nlptrials.models.words import read_tokenizer
from nlptrials.project.commented import commented
from nlptrials.project.language import MULTILINGUAL_MODEL, is_english
from nlptrials.project.lengths import measure, sample_texts
from nlptrials.project.recipe import Recipe, few_label_recipe
from nlptrials.tasks import task_class
from nlptrials.training.schedule import enough_epochs

DEFAULT_MODEL = str(default_family().default_model)
DEFAULTS = Hyperparameters()
LENGTHS = (64, 128, 256, 512)
ENOUGH_HELD_OUT_ROWS = 5000

COMMENTS = {
    "data.text": "A column; [a, b] for pairs; [[a, b]] joins two.",
    "data.validation": "Picks the best model. A share, or a file.",
    "data.test": "Scored once, at the end. A share, or a file.",
    "data.positive_label": "The label whose f1 is reported.",
    "entrypoint": "This and what follows matter only on a cluster.",
}


@dataclasses.dataclass
class Draft:
    """An experiment being written: its settings, and a comment on some of them."""

    settings: dict[str, Any] = dataclasses.field(default_factory=dict)  # By dotted key.
    comments: dict[str, str] = dataclasses.field(default_factory=lambda: dict(COMMENTS))

    def set(self, key: str, value: Any, comment: str | None = None) -> None:
        self.settings[key] = value
        if comment:
            self.comments[key] = comment


def init(source: str, overrides: Document, out: Path | None) -> tuple[Document, str]:
    """The experiment, and its YAML. What `overrides` sets is kept as it is."""
    draft = Draft()
    given = dict(_leaves(overrides))
    if given.get("hyperparameters.probe") == "auto":  # That is what `init` does anyway.
        del given["hyperparameters.probe"]
        overrides = override(overrides, {"hyperparameters.probe": None})
    if given.get("hyperparameters.epochs") == 0:  # That leaves only a probe to fit.
        given.setdefault("hyperparameters.probe", True)
        overrides = override(overrides, given)
    settings = {"hyperparameters": overrides.get("hyperparameters")}
    # This imports any plug-ins.
    asked = parse_experiment({"data": {"task": source}, **settings}, one_trial=True).hyperparameters
    if source in plugins.of_role("benchmark"):
        draft.set("name", source)
        draft.set("data.task", source)
        corpus = load_corpus(DataConfig(task=source), Cache.open())
        _fit_training(draft, len(corpus.train), corpus.metric)
        _calibrate(draft, corpus.schema.kind)
    elif os.path.exists(source) or re.search(r"[./\\]", source) or source == STDIN:
        stem = re.sub(r"(\.\w{1,7})?(\.gz)?$", "", Path(display_name(source)).name, count=1)
        draft.set("name", re.sub(r"[^\w.-]+", "-", stem).strip("-.") or "experiment")
        _fit_file(draft, source, overrides)
    else:
        _fit_benchmark(draft, source)
    if asked.model_type and family_of(asked.model_type) != default_family():
        for key in ("model_name_or_path", "learning_rate"):  # The family has defaults of its own.
            draft.settings.pop(f"hyperparameters.{key}", None)
    draft.set("entrypoint", ENTRYPOINT)
    draft.set("environment.image", IMAGE)
    draft.set("checkpoint_storage.save_trial_best", 1)
    draft.set("log_policies", [dict(LOG_POLICY)])
    document = override({}, draft.settings | given)
    if "searcher.smaller_is_better" not in given and "searcher.metric" in given:
        smaller = smaller_is_better(str(given["searcher.metric"]))
        document["searcher"]["smaller_is_better"] = smaller
    parse_experiment(document)
    for key in PATH_KEYS:  # A YAML's paths start at its own folder.
        path = document["data"].get(key)
        if out and isinstance(path, str) and os.path.exists(path) and not os.path.isabs(path):
            document["data"][key] = os.path.relpath(os.path.realpath(path), out.resolve().parent)
    comments = {k: text for k, text in draft.comments.items() if k not in given or k in COMMENTS}
    return document, commented(document, comments, str(out or f"{document['name']}.yaml"))


def _leaves(document: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        if isinstance(value, Mapping):
            yield from ((f"{key}.{inner}", setting) for inner, setting in value.items())
        else:
            yield key, value


def _fit_benchmark(draft: Draft, name: str) -> None:
    try:
        benchmark = find_benchmark(name)
    except UserError:
        raise UserError(
            f"{name} is neither a file nor a benchmark. Name a file, or one of: "
            f"{', '.join(BENCHMARKS)}."
        ) from None
    draft.set("name", benchmark.name)
    draft.set("data.task", benchmark.name, benchmark.description)
    draft.set("hyperparameters.model_name_or_path", DEFAULT_MODEL)
    cut = "Longer texts are cut; `check` says how many."
    draft.set("hyperparameters.max_seq_length", DEFAULTS.max_seq_length, cut)
    _prefer_task_length(draft, benchmark.schema.kind)
    _fit_training(draft, benchmark.rows["train"], benchmark.metric)
    _calibrate(draft, benchmark.schema.kind)


def _calibrate(draft: Draft, kind: str) -> None:
    if "calibrate" in task_class(kind).confidence_keys:
        comment = "Fits the probabilities to held-out rows. Add target_precision to abstain."
        draft.set("hyperparameters.calibrate", True, comment)


def _prefer_task_length(draft: Draft, kind: str) -> None:
    """A task that sets its own max_seq_length also decides what happens to longer texts."""
    if length := task_class(kind).defaults.get("max_seq_length"):
        draft.settings.pop("hyperparameters.truncation", None)
        draft.set("hyperparameters.max_seq_length", length, "A longer text is read in windows.")


def _fit_file(draft: Draft, source: str, overrides: Document) -> None:
    if source == STDIN:
        raise UserError(
            "An experiment reads its data again for each run. Save it, and name the file."
        )
    given = parse_experiment(override(overrides, {"data.train": source}), one_trial=True)
    cache = Cache.open(given.data.cache)
    train = read_train(given.data, cache)
    if train.doubt:
        raise UserError(train.doubt)
    beside = {f"data.{k}": v for k, v in keys_beside(source, train, given.data, cache).items()}
    given = parse_experiment(override(given.document, beside), one_trial=True)
    train = read_train(given.data, cache) if "data.label_names" in beside else train
    schema, rows = train.schema, len(train.examples)
    draft.set("data.train", source)
    for key, value in schema.columns.items():
        draft.set(f"data.{key}", value)
    labels = f", with {len(schema.labels):,} labels" if schema.labels else ""
    draft.set("data.kind", schema.kind, f"{rows:,} rows{labels}.")
    if schema.positive_label:
        draft.set("data.positive_label", schema.positive_label)
    share = min(DEFAULT_VALIDATION, float(f"{ENOUGH_HELD_OUT_ROWS / rows:.1g}"))
    shares = {"validation": share, "test": share}
    draft.settings |= {f"data.{key}": value for key, value in shares.items()} | beside
    keys = shares | given.document["data"] | {"folds": None}
    corpus = split_corpus(train, DataConfig.parse("data", keys), cache)
    recipe = _fit_recipe(draft, corpus, given.hyperparameters, cache)
    _calibrate(draft, schema.kind)
    if recipe and recipe.folds and "validation" not in given.document["data"]:
        corpus = _use_folds(draft, train, keys, cache) or corpus
    corpus.say_remarks()
    if corpus.metric == "f1_macro":
        draft.comments["searcher.metric"] = "The classes are imbalanced, so accuracy would flatter."


def _fit_recipe(
    draft: Draft, corpus: Corpus, asked: Hyperparameters, cache: Cache
) -> Recipe | None:
    """A sentence encoder and a probe for few labels, and otherwise a plain fine-tuning."""
    sample = sample_texts([corpus.train])
    english = is_english([" ".join(row) for row in sample])
    recipe = few_label_recipe(corpus, english, asked)
    if recipe is None:
        model = asked.model_name_or_path or (DEFAULT_MODEL if english else MULTILINGUAL_MODEL)
        language = "The text is English." if english else "The text is not all English."
        draft.set("hyperparameters.model_name_or_path", model, language)
        _fit_length(draft, sample, model, cache)
        _prefer_task_length(draft, corpus.schema.kind)
        _fit_training(draft, len(corpus.train), corpus.metric)
        return None
    draft.set("hyperparameters.model_name_or_path", recipe.model, recipe.reason)
    _fit_length(draft, sample, recipe.model, cache)
    for key, value, comment in recipe.settings:
        draft.set(f"hyperparameters.{key}", value, comment)
    _fit_searcher(draft, corpus.metric)
    return recipe


def _use_folds(draft: Draft, train: LabelledFile, keys: Document, cache: Cache) -> Corpus | None:
    try:
        corpus = split_corpus(train, DataConfig.parse("data", keys | {"folds": AUTO_FOLDS}), cache)
    except UserError:  # Too few rows, groups or times. The validation share stays.
        return None
    del draft.settings["data.validation"]
    draft.set("data.folds", "auto", "Each row is scored out of fold, and then trained on.")
    draft.comments["data.test"] = "Scored once, at the end. A share, a file, or null for none."
    return corpus


def _fit_length(draft: Draft, sample: list[tuple[str, ...]], model: str, cache: Cache) -> None:
    if tokenizer := _tokenizer(model, cache):
        tokens, about = measure(sample, tokenizer).tokens, ""
    else:
        tokens = np.array([len(" ".join(row).encode()) // 3 + 3 for row in sample])
        about = "By estimate, "
    length = next((n for n in LENGTHS if (tokens <= n).mean() >= 0.99), LENGTHS[-1])
    fits = float((tokens <= length).mean())
    comment = f"{about}{math.floor(fits * 100)}% of the texts fit."
    draft.set("hyperparameters.max_seq_length", length, comment)
    if fits < 0.95:
        comment = "Keeps both ends of a long text. `windows` reads it all, more slowly."
        draft.set("hyperparameters.truncation", "head_tail", comment)


def _tokenizer(model: str, cache: Cache) -> Tokenizer | None:
    """Read directly, as transformers takes seconds to import."""
    try:
        folder = model_folder(model, cache, weights=False)
        holder = next(f for f in (folder, folder / "model") if (f / "tokenizer.json").is_file())
        return read_tokenizer(holder)
    except (UserError, OSError, StopIteration) as error:
        console.say("Lengths are estimated from characters. `nlptrials check` measures them.")
        if isinstance(error, UserError):  # Having no tokenizer.json is worth no warning.
            console.warn(str(error))
        return None


def _fit_training(draft: Draft, rows: int, metric: str) -> None:
    batch = FEW_ROWS_BATCH if rows < 2000 else 32
    epochs = max(enough_epochs(rows, batch), DEFAULT_EPOCHS)
    draft.set("hyperparameters.global_batch_size", batch)
    draft.set("hyperparameters.learning_rate", DEFAULTS.learning_rate)
    draft.set("hyperparameters.epochs", epochs, "The best of them is kept.")
    _fit_searcher(draft, metric)


def _fit_searcher(draft: Draft, metric: str) -> None:
    draft.set("searcher.name", "single")
    draft.set("searcher.metric", metric, "Picks the best model.")
    draft.set("searcher.smaller_is_better", False)
