"""What every task provides."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nlptrials.config.section import suggest
from nlptrials.data.encoder import TextEncoder
from nlptrials.data.examples import Examples, Schema
from nlptrials.data.labels import find_label
from nlptrials.data.tokens import Batch
from nlptrials.errors import UserError
from nlptrials.plugins import Plugin

Array = NDArray[Any]
Prediction = dict[str, Any]
ClassWeights = str | Mapping[str, float]


def answer_of(prediction: Prediction) -> Any:
    return next(iter(prediction.values()))


def joined_metrics(splits: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """The main split has the key "". The others' metrics carry their names."""
    return {
        f"{name}_{split}" if split else name: value
        for split, metrics in splits.items()
        for name, value in metrics.items()
    }


class Task(Plugin, abc.ABC):
    """Logits are [rows, outputs]. Targets are as in `Examples`."""

    role = "task"
    reads: ClassVar[str]  # The built-in kind whose targets it takes.
    problem_type: ClassVar[str | None] = None  # transformers' name for the task.
    pipeline_tag: ClassVar[str] = "text-classification"  # The hub's.
    encoder: ClassVar[type[TextEncoder]] = TextEncoder
    per_token: ClassVar[bool] = False  # If so, a model gives [sequences, longest, outputs].
    # For an export's README. `run` takes encodings, and gives each of the model's outputs.
    example_code: ClassVar[str] = "print(run(tokenizer.encode_batch(texts)))"
    own_loss: ClassVar[str] = "cross_entropy"  # Against gold labels.
    teacher_losses: ClassVar[tuple[str, ...]] = ("mse", "kl_div", "cross_entropy")

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @property
    def outputs(self) -> int:
        return len(self.schema.labels)

    @property
    def gives_value(self) -> bool:
        """Whether its one output is the answer itself, in the data's units."""
        return self.outputs == 1 and not self.schema.labels

    def batch_targets(self, targets: Array, batch: Batch) -> Array:
        """What `losses` takes for a batch's rows."""
        return targets

    def row_logits(self, outputs: Array, batch: Batch) -> Array:
        """What is kept of a model's outputs to score and predict from: as much for each row."""
        return outputs

    @property
    @abc.abstractmethod
    def metric_names(self) -> tuple[str, ...]: ...

    @abc.abstractmethod
    def losses(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """One loss for each row. `weights` has one entry for each label."""

    @abc.abstractmethod
    def metric(self, name: str, logits: Array, targets: Array) -> float:
        """Over the whole set at once, never averaged over batches."""

    def scorer(self, name: str, logits: Array, targets: Array) -> Callable[[Array], float]:
        """The metric on any choice of these rows, for a bootstrap to call many times."""
        return lambda rows: self.metric(name, logits[rows], targets[rows])

    def metrics(self, logits: Array, targets: Array) -> dict[str, float]:
        return {name: self.metric(name, logits, targets) for name in self.metric_names}

    @abc.abstractmethod
    def predictions(self, logits: Array, rows: Examples) -> list[Prediction]:
        """The first field of each is the answer itself."""

    @abc.abstractmethod
    def gold(self, targets: Array) -> list[Any]:
        """Targets as the user would write them."""

    @abc.abstractmethod
    def targets(self, saved: Sequence[Prediction]) -> Array:
        """The inverse of `gold`, from the lines of predictions.jsonl."""

    @abc.abstractmethod
    def constant_logits(self, targets: Array) -> Array:
        """The best answer, [outputs], that does not read the text."""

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
        """Against the probabilities that the teacher's logits stand for."""
        raise NotImplementedError

    @abc.abstractmethod
    def agreement(self, logits: Array, others: Array) -> float:
        """How alike two models' predictions are, up to 1."""

    def adopted(self, logits: Array, other: "Task") -> Array:
        """Logits that give, by our decision rule, the answers that these give by `other`'s."""
        return logits

    def facts(self, encoder: TextEncoder) -> dict[str, Any]:
        """What `example_code` finds in `task`."""
        schema = self.schema
        return {"kind": schema.kind, "labels": schema.labels, "thresholds": schema.thresholds}

    def confidence(self, prediction: Prediction) -> float | None:
        return None

    def tuned(self, logits: Array, targets: Array) -> Self:
        """This task, with its decision rule fitted to validation rows."""
        return self

    def output_scale(self, targets: Array) -> tuple[float, float]:
        """The factor and shift that take a network's outputs, which are near 1, to the targets."""
        return 1.0, 0.0

    def label_weights(self, setting: ClassWeights, targets: Array) -> Array:
        if not self.schema.labels:
            raise UserError(
                f"hyperparameters.class_weights: {self.name} has no classes. Remove it."
            )
        if isinstance(setting, str):
            return self._balanced_weights(targets).astype(np.float32)
        weights = np.ones(self.outputs, np.float32)
        for name, weight in setting.items():
            if (index := find_label(self.schema, name)) is None:
                raise UserError(
                    f"hyperparameters.class_weights names {name!r}, which is not a label. "
                    + suggest(name, self.schema.labels)
                )
            weights[index] = weight
        return weights

    def _balanced_weights(self, targets: Array) -> Array:
        raise NotImplementedError

    def _mean_loss(self, logits: Array, targets: Array) -> float:
        return float(self.losses(torch.tensor(logits).double(), torch.tensor(targets)).mean())
