"""What every task provides."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from nlptrials import plugins
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.config.section import suggest
from nlptrials.data.decision import Decision
from nlptrials.data.encoder import TextEncoder
from nlptrials.data.examples import TEXT_NAMES, Examples, Schema
from nlptrials.data.labels import find_label
from nlptrials.data.slices import Slicer
from nlptrials.data.tokens import Batch
from nlptrials.data.user_files.kinds import LabelReader
from nlptrials.errors import UserError
from nlptrials.io.tables.tools.spans import Span
from nlptrials.tasks.head import TaskHead
from nlptrials.tasks.outputs import MANY_OUTPUTS, ragged, rows_at_once
from nlptrials.tasks.outputs import Array as Array
from nlptrials.tasks.ranges import metric_range
from nlptrials.tasks.response import Response

if TYPE_CHECKING:
    from tokenizers import Tokenizer
    from torch import Tensor

Prediction = dict[str, Any]
PlacedLabel = tuple[Any, ...]  # A label, after its place in the text if it has one.
ClassWeights = str | Mapping[str, float]
Scorer = Callable[[Array], float]  # A metric on any choice of rows.

CONFIDENCE_KEYS = ("calibrate", "target_precision")


def joined_metrics(splits: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """All splits' metrics in one map, suffixed with the split's name. The main one's is ""."""
    return {
        f"{name}_{split}" if split else name: value
        for split, metrics in splits.items()
        for name, value in metrics.items()
    }


class Task(plugins.Plugin, abc.ABC):
    """Turns logits into a loss, predictions and metrics. `row_logits` sets the logits' shape."""

    role = "task"
    reads: ClassVar[str]  # The built-in kind whose targets it takes.
    problem_type: ClassVar[str | None] = None  # transformers' name for the task.
    pipeline_tag: ClassVar[str] = "text-classification"  # The hub's.
    encoder: ClassVar[type[TextEncoder]] = TextEncoder
    reader: ClassVar[LabelReader]
    head: ClassVar[TaskHead] = TaskHead()
    response: ClassVar[type[Response]] = Response  # How a server answers.
    answer: ClassVar[str | None] = None  # The field of a prediction that holds its answer.
    normalises_text: ClassVar[bool] = True  # Not if predictions count the text's characters.
    # For an export's README. `run` takes encodings, and gives each of the model's outputs.
    example_code: ClassVar[str] = "print(run(tokenizer.encode_batch(texts)))"
    own_loss: ClassVar[str] = "cross_entropy"  # Against gold labels.
    teacher_losses: ClassVar[tuple[str, ...]] = ("mse", "kl_div", "cross_entropy")

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @property
    def decision(self) -> Decision:
        return self.schema.decision

    def with_decision(self, decision: Decision) -> Self:
        return type(self)(dataclasses.replace(self.schema, decision=decision))

    def replaces(self, name: str) -> bool:
        """Whether it is a plug-in's task, with a method or attribute of its own by that name."""
        built_in = plugins.find("task", self.reads)
        return getattr(type(self), name) is not getattr(built_in, name)

    @property
    def confidence_keys(self) -> tuple[str, ...]:
        """Those of CONFIDENCE_KEYS that it takes."""
        return ()

    @property
    def served_as(self) -> type[Response]:
        """A built-in response reads the built-in fields, which a plug-in's predictions may lack."""
        if self.replaces("predictions") and not self.replaces("response"):
            return Response
        return self.response

    @classmethod
    def schema_of(cls, config: Any) -> Schema | None:
        """What a transformers checkpoint with this head was trained for, if it was this task."""
        unstated = "regression" if config.num_labels == 1 else "single_label_classification"
        if cls.problem_type != (config.problem_type or unstated):
            return None
        labels = [str(config.id2label[index]) for index in range(config.num_labels)]
        return Schema(cls.name, labels, pairs=None)

    def check(self, settings: Hyperparameters) -> None:
        """Refuse the hyperparameters that do not apply to this task."""
        if settings.doc_stride is not None:
            raise UserError(f"hyperparameters.doc_stride has no use in {self.name}. Remove it.")

    @property
    def outputs(self) -> int:
        return len(self.schema.labels)

    @property
    def gives_value(self) -> bool:
        """Whether its one output is the answer itself, in the data's units."""
        return self.outputs == 1 and not self.schema.labels

    @property
    def labels_whole_texts(self) -> bool:
        """Whether a row has one answer, and not spans of its text."""
        return self.head.reads_whole_texts

    @property
    def labels_words(self) -> bool:
        return bool(plugins.find("task", self.reads).reader.labels_words)

    @property
    def takes_several_labels(self) -> bool:
        return bool(plugins.find("task", self.reads).reader.several_labels)

    def batch_targets(self, targets: Array, batch: Batch) -> Array:
        """What `losses` takes for a batch's rows."""
        return targets

    def row_logits(self, outputs: Array, batch: Batch) -> Array:
        """What to keep of a model's outputs: [rows, width], or `ragged` rows of any lengths."""
        return outputs

    def saved_logits(self, saved: Sequence[Prediction]) -> Array:
        """The logits in the lines of predictions.jsonl."""
        rows = [np.array(row["logits"], np.float32) for row in saved]
        return np.stack(rows) if len(set(map(len, rows))) == 1 else ragged(rows)

    @property
    @abc.abstractmethod
    def metric_names(self) -> tuple[str, ...]: ...

    @abc.abstractmethod
    def losses(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """One loss for each row. `weights` has one entry for each label."""

    @abc.abstractmethod
    def metric(self, name: str, logits: Array, targets: Array) -> float:
        """One metric, computed over the whole set at once and not averaged over batches."""

    def scorer(self, name: str, logits: Array, targets: Array) -> Scorer:
        """The metric on any choice of these rows, for a bootstrap to call many times."""
        return lambda rows: self.metric(name, logits[rows], targets[rows])

    def scorers(self, logits: Array, targets: Array) -> dict[str, Scorer]:
        return {name: self.scorer(name, logits, targets) for name in self.metric_names}

    def supports(self, logits: Array, targets: Array) -> dict[str, Array]:
        """For the metrics that rest on only some rows, how much each row counts: [rows].

        A recall rests on the gold entities, for example. It matters where all of those are right,
        or all wrong, as resampling then finds no spread.
        """
        return {}

    def slicer(self, rows: Examples) -> Slicer:
        return Slicer(rows, self.schema, self.gold(rows.gold) if self.labels_whole_texts else None)

    @property
    def slice_metric(self) -> str:
        """Ranks slices of the rows. It has to mean the same on a few rows, or on one class."""
        return self.metric_names[0]

    def row_errors(self, answers: Iterable[Prediction]) -> tuple[Array, Array]:
        """How much of each line of predictions.jsonl is wrong, and of how much. [rows] each."""
        wrong = np.array([not self.is_right(answer) for answer in answers], float)
        return wrong, np.ones(len(wrong))

    def metric_range(self, name: str) -> tuple[float, float]:
        """The least and the most that a metric can be. Its interval stays between them."""
        return metric_range(name)

    def metrics(self, logits: Array, targets: Array) -> dict[str, float]:
        return {name: self.metric(name, logits, targets) for name in self.metric_names}

    @abc.abstractmethod
    def predictions(self, logits: Array, rows: Examples) -> list[Prediction]:
        """One JSON object for each row."""

    def answer_of(self, prediction: Prediction) -> Any:
        """The field that `answer` names. A plug-in's predictions without it give their first."""
        if self.answer is not None and self.answer in prediction:
            return prediction[self.answer]
        own = [field for field in prediction if field not in ("row", *TEXT_NAMES, "gold")]
        return prediction[own[0]]

    def evidence(self, logits: Array, answered: Array) -> Array:
        """For each row of `logits`, its support for the answer that the logits `answered` give."""
        raise NotImplementedError

    @property
    def explains(self) -> bool:
        """A built-in task's `evidence` is for its own answers, which a plug-in may replace."""
        if self.replaces("evidence"):
            return True
        return self.labels_whole_texts and not self.replaces("predictions")

    def written_answer(self, prediction: Prediction) -> Any:
        """The answer for a spreadsheet's cell: a number, a text, or a list of texts."""
        return self.answer_of(prediction)

    def marked_spans(self, saved: Prediction) -> tuple[list[Span], list[Span]] | None:
        """The gold spans and the predicted ones, for a task that labels parts of its text."""
        return None

    def label_sets(self, saved: Prediction) -> tuple[set[PlacedLabel], set[PlacedLabel]]:
        """The gold labels of a line of predictions.jsonl, and its predicted ones."""
        if spans := self.marked_spans(saved):
            return set(spans[0]), set(spans[1])
        both = (saved["gold"], self.answer_of(saved))
        gold, predicted = (each if isinstance(each, list) else [each] for each in both)
        return {(str(label),) for label in gold}, {(str(label),) for label in predicted}

    def is_right(self, saved: Prediction) -> bool:
        """Whether a line of predictions.jsonl has the gold answer."""
        return bool(self.answer_of(saved) == saved["gold"])

    @abc.abstractmethod
    def gold(self, targets: Array) -> list[Any]:
        """Targets as the user would write them."""

    @abc.abstractmethod
    def targets(self, saved: Sequence[Prediction]) -> Array:
        """The inverse of `gold`, from the lines of predictions.jsonl."""

    @abc.abstractmethod
    def constant_logits(self, targets: Array) -> Array:
        """The logits, [outputs], of a baseline that gives every row the same answer."""

    def majority_logits(self, train: Examples, scored: Sequence[Examples]) -> Array:
        """The majority baseline's logits, for the scored sets laid end to end."""
        row = self.constant_logits(train.gold)
        return np.broadcast_to(row, (sum(map(len, scored)), len(row)))

    def linear_logits(self, features: Any, targets: Array, scored: Any) -> Array:
        """Fit a linear model on sparse features, and apply it to `scored`."""
        raise NotImplementedError

    def teacher_loss(
        self, logits: Tensor, teacher: Tensor, name: str, temperature: float
    ) -> Tensor:
        """For each row, how far the logits are from a teacher's."""
        if name == "mse":
            return (logits - teacher).square().mean(1)
        if name == "cross_entropy":
            return self._cross_entropy(logits, teacher)
        student, teacher = logits / temperature, teacher / temperature
        divergence = self._cross_entropy(student, teacher) - self._cross_entropy(teacher, teacher)
        return divergence * temperature**2  # Softening shrinks the gradient by as much.

    def _cross_entropy(self, logits: Tensor, teacher: Tensor) -> Tensor:
        """The cross-entropy against the teacher's probabilities."""
        raise NotImplementedError

    @abc.abstractmethod
    def agreement(self, logits: Array, others: Array) -> float:
        """How alike two models' predictions are, up to 1."""

    def adopted(self, logits: Array, other: Task) -> Array:
        """Shift `other`'s logits, so that our thresholds give the answers that its own gave."""
        return logits

    def facts(self, encoder: TextEncoder) -> dict[str, Any]:
        """An export's labels.json, which `example_code` reads as `task`."""
        schema, thresholds = self.schema, self.decision.thresholds
        return {"kind": schema.kind, "labels": schema.labels, "thresholds": thresholds}

    def readme_code(self) -> str:
        return self.example_code

    def confidence(self, prediction: Prediction) -> float | None:
        return None

    def tuned(self, logits: Array, targets: Array) -> Self:
        """This task, with any thresholds fitted to these rows."""
        return self

    def output_scale(self, targets: Array) -> tuple[float, float]:
        """The factor and shift to apply to the network's outputs, so they reach the targets."""
        return 1.0, 0.0

    def starting_bias(self, targets: Array, weights: ClassWeights | None) -> Array | None:
        """The bias, [outputs], that a new head starts with. None keeps the network's own."""
        return None

    def fitted(self, targets: Array, tokenizer: Tokenizer) -> Self:
        """This task, with the options that depend on how the training rows are tokenized."""
        return self

    def label_weights(self, setting: ClassWeights, targets: Array) -> Array:
        if not self.schema.labels:
            raise UserError(
                f"hyperparameters.class_weights: {self.name} has no classes. Remove it."
            )
        if isinstance(setting, str):
            return self._weights_by_rarity(targets, setting).astype(np.float32)
        weights = np.ones(self.outputs, np.float32)
        for name, weight in setting.items():
            if (index := find_label(self.schema, name)) is None:
                raise UserError(
                    f"hyperparameters.class_weights names {name!r}, which is not a label. "
                    + suggest(name, self.schema.labels)
                )
            weights[index] = weight
        return weights

    def _weights_by_rarity(self, targets: Array, setting: str) -> Array:
        raise NotImplementedError

    def _mean_loss(self, logits: Array, targets: Array) -> float:
        return float(self._row_losses(logits, targets).mean())

    def _row_losses(self, logits: Array, targets: Array) -> Tensor:
        import torch

        size = rows_at_once(self.outputs)
        starts = range(size, len(logits), size) if self.outputs > MANY_OUTPUTS else []
        parts = zip(np.split(logits, starts), np.split(targets, starts), strict=True)
        # In place: small tensors that outlive each part would stop its memory from being reused.
        losses = torch.empty(len(logits), dtype=torch.float64)
        for place, (own, gold) in zip(losses.tensor_split(list(starts)), parts, strict=True):
            place[:] = self.losses(torch.tensor(own).double(), torch.tensor(gold))
        return losses
