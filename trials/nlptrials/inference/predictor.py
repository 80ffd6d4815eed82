"""A trained model, ready to predict and to be scored."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any

import torch
from tokenizers import Tokenizer

from nlptrials import console
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.batching import scoring_batches
from nlptrials.data.examples import Examples, Ints, Schema
from nlptrials.data.labels import match_labels, relabel
from nlptrials.data.tokens import Tokens
from nlptrials.errors import UserError
from nlptrials.inference.inputs import examples_of
from nlptrials.io.cache import Cache
from nlptrials.models import memory
from nlptrials.models.base import TextModel
from nlptrials.models.devices import choose_device, reusing_memory, scoring_budget
from nlptrials.models.folder import open_source
from nlptrials.models.kernels import fastest_kernel
from nlptrials.plugins import find as find_plugin
from nlptrials.plugins import load as load_plugins
from nlptrials.plugins import modules_of as plugins_of
from nlptrials.tasks import task_for
from nlptrials.tasks.base import Array, Prediction
from nlptrials.tasks.outputs import in_row_order

USUAL_MAX_LENGTH = 512  # For a model that has no limit and was not trained here.


class Predictor:
    """A trained model. It batches rows by length, and returns results in the rows' order."""

    def __init__(
        self, model: TextModel, tokenizer: Tokenizer, schema: Schema, settings: Hyperparameters
    ) -> None:
        self.model, self.schema, self.task = model.eval(), schema, task_for(schema)
        self.encoder = self.task.encoder.of(tokenizer, settings)
        self.reading = settings.model_dump(exclude_unset=True)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process has to load the plug-ins before it can unpickle their classes."""
        parts = (self.task, getattr(self.model, "features", None))
        return _with_plugins, (type(self), plugins_of(parts)), vars(self)

    def predict(
        self, texts: Any, pairs: Iterable[str] | None = None, logits: bool = False
    ) -> list[Prediction]:
        """One result for each text. Give pairs as (text, pair) tuples, or as a second list.

        A DataFrame, a data set or a dict of columns gives one for each row.
        """
        return self.predictions(examples_of(texts, pairs, self.task), logits)

    def predictions(self, examples: Examples, logits: bool = False) -> list[Prediction]:
        if not len(examples):
            return []
        scores = self.logits(examples)
        predictions = self.task.predictions(scores, examples)
        if logits:
            for prediction, row in zip(predictions, scores, strict=True):
                prediction["logits"] = row.tolist()
        return predictions

    @torch.inference_mode()
    def logits(self, examples: Examples) -> Array:
        pairs = len(examples.texts) == 2
        if self.schema.pairs not in (None, pairs):
            forms = ("single texts", "pairs of texts")
            raise UserError(
                f"The model was trained on {forms[not pairs]}, and was given {forms[pairs]}. "
                f"Give it {forms[not pairs]}."
            )
        tokens = Tokens(self.encoder.encode(examples))
        batches, found = [], []

        def score(rows: Ints) -> None:
            batch = tokens.batch(rows)
            found.append(self.task.row_logits(self.model(batch).cpu().numpy(), batch))
            batches.append(rows)

        with (
            reusing_memory(),
            memory.explaining_memory("predicting", memory.TO_PREDICT),
            console.progress("Predicting", len(tokens), "rows") as progress,
        ):
            for rows in scoring_batches(tokens.sizes, scoring_budget(self.model.device)):
                memory.in_halves(score, rows)
                progress.update(len(rows))
        return in_row_order(batches, found)

    def score(self, examples: Examples, schema: Schema) -> dict[str, float]:
        """Metrics on rows whose targets follow `schema`. Labels are matched by name."""
        order, positive = match_labels(self.schema, schema), self.schema.positive_label
        if schema.positive_label:
            positive = self.schema.labels[order[list(schema.labels).index(schema.positive_label)]]
        options = {**schema.options, **self.schema.options}
        task = task_for(dataclasses.replace(self.schema, positive_label=positive, options=options))
        return task.metrics(self.logits(examples), relabel(examples, schema, self.schema).gold)


def _with_plugins(kind: type[Predictor], plugins: list[str]) -> Predictor:
    load_plugins(plugins)
    return object.__new__(kind)


def load(
    model: str | os.PathLike[str],
    device: str = "auto",
    *,
    trust: bool = False,
    plugins: Iterable[str | os.PathLike[str]] = (),
) -> Predictor:
    """Open a run folder, a model folder, a Determined checkpoint, an export or a hub model.

    A TorchScript or pt2 export is a program, and needs `trust`. `plugins` are files or modules.
    """
    load_plugins(plugins)
    return open_predictor(os.fspath(model), device, Cache.open(), trust)


def open_predictor(
    name: str, device: str, cache: Cache, trust: bool = False, **settings_changed: Any
) -> Predictor:
    chosen = choose_device(device)
    source = open_source(name, cache, trust=trust)
    if source.device:
        if device != "auto" and chosen.type != source.device:
            raise UserError(
                f"{name} was exported for the {source.device}. Leave out --device, or export a "
                f"torch format with --device {chosen.type}."
            )
        chosen = choose_device(source.device)
    if source.schema is None:
        raise UserError(
            f"{name} has no trained head, so it would answer at random. "
            "Fine-tune it first, with `nlptrials run`."
        )
    task, longest = task_for(source.schema), source.max_length or USUAL_MAX_LENGTH
    length = min(task.defaults.get("max_seq_length", longest), longest)
    reading = source.reading or {**task.defaults, "max_seq_length": length}
    if "head" in reading:
        find_plugin("head", reading["head"])
    settings = Hyperparameters.parse(f"{name}: reading", {**reading, **settings_changed})
    with memory.explaining_memory(f"loading {name}", memory.TO_LOAD):
        network = source.build(task, settings).to(chosen)
    if chosen.type == "cpu" and network.has_kernel_choice:
        network.kernel = fastest_kernel(cache)
    return Predictor(network, source.tokenizer, source.schema, settings)
