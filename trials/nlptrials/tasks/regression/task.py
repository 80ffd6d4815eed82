"""One number for each text or pair."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from nlptrials.data.examples import Examples, Schema
from nlptrials.tasks.base import Array, Prediction, Task
from nlptrials.tasks.regression.labels import READER
from nlptrials.tasks.regression.response import Value
from nlptrials.tasks.response import Response

if TYPE_CHECKING:
    from torch import Tensor


SIGMOID = "sigmoid"  # The schema's option for a model whose value is the sigmoid of its output.
SIGMOID_CODE = """\
(logits,) = run(tokenizer.encode_batch(texts))
for (logit,) in logits:
    print(1 / (1 + math.exp(-logit)))"""


class SigmoidValue(Value):
    own_function = "sigmoid"


class Regression(Task):
    name = reads = problem_type = "regression"
    reader, answer = READER, "value"
    response = Value
    description = "one number for each text or pair"
    example_code = """\
(values,) = run(tokenizer.encode_batch(texts))
for (value,) in values:
    print(value)"""
    own_loss = "mse"
    teacher_losses = ("mse",)

    @classmethod
    def schema_of(cls, config: Any) -> Schema | None:
        found = super().schema_of(config)
        if not found or config.num_labels != 1:
            return found
        # A cross-encoder states no problem_type. `pipeline` and text-embeddings-inference then
        # give the sigmoid.
        options = {} if config.problem_type else {SIGMOID: True}
        return Schema(cls.name, pairs=None, options=options)

    @property
    def gives_sigmoid(self) -> bool:
        return bool(self.schema.options.get(SIGMOID))

    @property
    def served_as(self) -> type[Response]:
        return SigmoidValue if self.gives_sigmoid else super().served_as

    def readme_code(self) -> str:
        return SIGMOID_CODE if self.gives_sigmoid else self.example_code

    def _values(self, logits: Array) -> Array:
        values: Array = logits[:, 0]
        if self.gives_sigmoid:
            values = scipy.special.expit(values.astype(float))
        return values

    @property
    def outputs(self) -> int:
        return 1

    @property
    def metric_names(self) -> tuple[str, ...]:
        return ("pearson", "spearman", "loss")

    def losses(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        values = logits[:, 0].sigmoid() if self.gives_sigmoid else logits[:, 0]
        return (values - targets.to(logits.dtype)).square()

    def metric(self, name: str, logits: Array, targets: Array) -> float:
        if name == "loss":
            return self._mean_loss(logits, targets)
        columns = np.stack([self._values(logits), targets]).astype(float)
        if not np.ptp(columns, axis=1).all():  # A constant correlates with nothing.
            return 0.0
        if name == "spearman":
            from scipy.stats import rankdata

            columns = rankdata(columns, axis=1)
        return float(np.corrcoef(columns)[0, 1])

    def agreement(self, logits: Array, others: Array) -> float:
        return self.metric("pearson", logits, self._values(others))

    def predictions(self, logits: Array, rows: Examples) -> list[Prediction]:
        return [{"value": value} for value in self._values(logits).tolist()]

    @property
    def slice_metric(self) -> str:
        """A correlation within a slice would not show that all of it is too high."""
        return "loss" if "loss" in self.metric_names else super().slice_metric

    def row_errors(self, answers: Iterable[Prediction]) -> tuple[Array, Array]:
        """The rank of each row's error, so that one wild label does not make a slice."""
        from scipy.stats import rankdata

        if self.replaces("predictions"):
            return super().row_errors(answers)
        errors = [abs(answer["value"] - answer["gold"]) for answer in answers]
        return rankdata(errors) / len(errors), np.ones(len(errors))

    def evidence(self, logits: Array, answered: Array) -> Array:
        return self._values(logits)

    def gold(self, targets: Array) -> list[Any]:
        return [float(str(target)) for target in targets]  # 3.8, not 3.799999952316284

    def targets(self, saved: Sequence[Prediction]) -> Array:
        return np.array([row["gold"] for row in saved], np.float32)

    def constant_logits(self, targets: Array) -> Array:
        return np.array([targets.mean(dtype=float)])

    def linear_logits(self, features: Any, targets: Array, scored: Any) -> Array:
        from sklearn.linear_model import Ridge

        values: Array = Ridge().fit(features, targets).predict(scored)
        return values[:, None]

    def output_scale(self, targets: Array) -> tuple[float, float]:
        # Fine-tuning moves an output by a few units: enough for ratings, but not for prices.
        mean, spread = float(targets.mean(dtype=float)), float(targets.std(dtype=float))
        within_reach = abs(mean) <= 5 and 0.2 <= spread <= 3
        return (1.0, 0.0) if within_reach else (spread or 1.0, mean)


PLUGINS = [Regression]
