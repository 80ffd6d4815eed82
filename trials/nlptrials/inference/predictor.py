"""A trained model, ready to predict and to be scored."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from tokenizers import Tokenizer

from nlptrials import console
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.config.section import suggest
from nlptrials.data.examples import Examples, Schema
from nlptrials.data.labels import match_labels, relabel
from nlptrials.data.tokens import Batch, Tokens
from nlptrials.data.user_files.rows import canonical
from nlptrials.errors import UserError
from nlptrials.inference.explain import check_explains, explain
from nlptrials.inference.frames import as_frame
from nlptrials.inference.inputs import rows_of
from nlptrials.inference.onnx_runner import OnnxRunner
from nlptrials.io.cache import Cache
from nlptrials.models import memory
from nlptrials.models.exported import ExportSource, OnnxGraph
from nlptrials.models.folder import open_source
from nlptrials.plugins import find as find_plugin
from nlptrials.plugins import load as load_plugins
from nlptrials.plugins import modules_of as plugins_of
from nlptrials.tasks import task_for
from nlptrials.tasks.base import Array, Prediction, Task
from nlptrials.tasks.outputs import in_row_order

if TYPE_CHECKING:
    from nlptrials.models.base import TextModel

PRECISIONS = ("fp32", "bf16", "fp16", "auto")
USUAL_MAX_LENGTH = 512  # For a model that has no limit and was not trained here.


class Runner(Protocol):
    """Turns tokens into a model's outputs, in batches of its own choice."""

    @property
    def model(self) -> "TextModel": ...

    @property
    def parts(self) -> tuple[object, ...]:
        """Those of the model that may be plug-ins."""

    def run(
        self, tokens: Tokens, keep: Callable[[Array, Batch], None], progress: console.Progress
    ) -> None: ...


Rows = Sequence[Sequence[str]]  # Each is a text or a pair, as the user gave it.
Nearest = Callable[["Predictor", Examples], list[Prediction]]  # The fields to add to each row.


class Predictor:
    """A trained model. It batches rows by length, and returns results in the rows' order."""

    nearest: Nearest | None = None  # Finds training rows, for a model that is in its run folder.

    def __init__(
        self, runner: Runner, tokenizer: Tokenizer, schema: Schema, settings: Hyperparameters
    ) -> None:
        self.runner, self.schema, self.task = runner, schema, task_for(schema)
        self.encoder = self.task.encoder.of(tokenizer, settings)
        self.reading = settings.model_dump(exclude_unset=True)

    @property
    def model(self) -> "TextModel":
        return self.runner.model

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process has to load the plug-ins before it can unpickle their classes."""
        parts = (self.task, *self.runner.parts)
        state = vars(self) | {"nearest": None}  # It may hold training texts.
        return _with_plugins, (type(self), plugins_of(parts)), state

    def predict(
        self,
        texts: Any,
        pairs: Iterable[str] | None = None,
        logits: bool = False,
        explain: bool = False,
    ) -> list[Prediction]:
        """Predict each text, or each pair.

        Args:
            texts: One text, a list of texts, or a list of (text, pair) tuples. From a DataFrame,
                a data set or a dict of columns, it reads the columns that the model trained on.
            pairs: The second text of each pair, if `texts` holds only the first.
            logits: Whether to add each row's `logits`.
            explain: Whether to add `words`: the `start`, `end` and `weight` of each word of the
                text, and for a pair `pair_words` too. A positive weight speaks for the answer.
                A model that was loaded from a run folder also adds its `nearest` training rows.

        Returns:
            A map for each row, in their order. Its fields are the task's: a classifier's are
            `label` and `probabilities`, with `accepted` if it was given a `target_precision`.
            A row has `truncated: True` if part of its text was not read, and else no such key.

        Example:
            >>> model.predict(["I was charged twice."])[0]["label"]
            'billing'
        """
        return self.answers(rows_of(texts, pairs, self.task), logits, explain)

    def predict_frame(
        self,
        texts: Any,
        pairs: Iterable[str] | None = None,
        logits: bool = False,
        explain: bool = False,
    ) -> Any:
        """`predict`, as a pandas DataFrame. It takes the same arguments.

        The result has the index of a Series or a DataFrame, and a column for each field, such as
        `label` and `probabilities.billing`. `truncated` is always among them.
        """
        return as_frame(self.predict(texts, pairs, logits, explain), texts)

    def answers(self, rows: Rows, logits: bool, explained: bool) -> list[Prediction]:
        if explained:
            check_explains(self.task)
        if not rows:
            return []
        examples = self.prepared(rows)
        predictions = self.predictions(examples, logits or explained)
        if not explained:
            return predictions
        for row, prediction in zip(rows, predictions, strict=True):
            own = prediction["logits"] if logits else prediction.pop("logits")
            with console.without_progress():
                prediction |= explain(self, row, np.array(own))
        if self.nearest:
            for prediction, found in zip(predictions, self.nearest(self, examples), strict=True):
                prediction |= found
        return predictions

    def prepared(self, rows: Rows) -> Examples:
        """With line ends and accents as a training file's were read."""
        columns = list(zip(*rows, strict=True))
        if self.task.normalises_text:
            columns = [tuple(map(canonical, column)) for column in columns]
        try:
            return Examples.of(*columns)
        except UnicodeError as error:
            raise UserError(f"A text is not valid Unicode ({error}). Decode it as UTF-8.") from None

    def predictions(self, examples: Examples, logits: bool = False) -> list[Prediction]:
        if not len(examples):
            return []
        tokens = self.tokens(examples)
        scores = self.logits_of(tokens)
        predictions = self.task.predictions(scores, examples)
        for row in np.flatnonzero(tokens.truncated):
            predictions[row]["truncated"] = True
        if logits:
            for prediction, row in zip(predictions, scores, strict=True):
                prediction["logits"] = row.tolist()
        return predictions

    def logits(self, examples: Examples) -> Array:
        return self.logits_of(self.tokens(examples))

    def tokens(self, examples: Examples) -> Tokens:
        pairs = len(examples.texts) == 2
        if self.schema.pairs not in (None, pairs):
            forms = {False: "single texts", True: "pairs of texts"}
            own, given = forms[bool(self.schema.pairs)], forms[pairs]
            raise UserError(
                f"The model was trained on {own}, and was given {given}. Give it {own}."
            )
        return Tokens(self.encoder.encode(examples))

    def logits_of(self, tokens: Tokens) -> Array:
        batches, found = [], []

        def keep(outputs: Array, batch: Batch) -> None:
            found.append(self.task.row_logits(outputs, batch))
            batches.append(batch.rows)

        with (
            memory.explaining_memory("predicting", memory.TO_PREDICT),
            console.progress("Predicting", len(tokens), "rows") as progress,
        ):
            self.runner.run(tokens, keep, progress)
        return in_row_order(batches, found)

    def score(self, examples: Examples, schema: Schema) -> dict[str, float]:
        """Metrics on rows whose targets follow `schema`. Labels are matched by name."""
        task, rows = self.matched(examples, schema)
        return task.metrics(self.logits(rows), rows.gold)

    def matched(self, examples: Examples, schema: Schema) -> tuple[Task, Examples]:
        """The task that scores such rows, and the rows with the model's numbers as targets."""
        order, positive = match_labels(self.schema, schema), self.schema.positive_label
        if schema.positive_label:
            positive = self.schema.labels[order[list(schema.labels).index(schema.positive_label)]]
        options = {**schema.options, **self.schema.options}
        task = task_for(dataclasses.replace(self.schema, positive_label=positive, options=options))
        return task, relabel(examples, schema, self.schema)


def _with_plugins(kind: type[Predictor], plugins: list[str | type]) -> Predictor:
    load_plugins(plugins)
    return object.__new__(kind)


def open_predictor(
    name: str,
    device: str,
    cache: Cache,
    trust: bool = False,
    *,
    precision: str | None = None,
    **settings_changed: Any,
) -> Predictor:
    if precision not in (None, *PRECISIONS):
        raise UserError(
            f"--precision {precision} is not supported. {suggest(str(precision), PRECISIONS)}"
        )
    if device not in ("auto", "cpu"):
        from nlptrials.models.devices import choose_device

        choose_device(device)  # Refused before a download.
    source = open_source(name, cache, trust=trust)
    if isinstance(source, ExportSource):
        _check_export(source, device, precision)
        device, precision = source.manifest.device, None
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
        runner: Runner
        if isinstance(source, ExportSource) and source.manifest.form == "onnx":
            runner = OnnxRunner(OnnxGraph(source.manifest, source.file))
        else:
            from nlptrials.inference.torch_runner import open_runner

            runner = open_runner(source, task, settings, device, precision or "fp32", cache)
    return Predictor(runner, source.tokenizer, source.schema, settings)


def _check_export(source: ExportSource, device: str, precision: str | None) -> None:
    """Its device and its precision were fixed when it was made."""
    manifest, kind = source.manifest, device.partition(":")[0]
    if kind not in ("auto", manifest.device):
        raise UserError(
            f"{source.name} was exported for the {manifest.device}. Leave out --device, or export "
            f"a torch format with --device {kind}."
        )
    if precision not in (None, "auto", manifest.precision):
        raise UserError(
            f"{source.name} was exported in {manifest.precision}, and runs only in that. Leave out "
            "--precision, or name the run that it was made from."
        )
