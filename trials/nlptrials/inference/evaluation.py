"""Scores a model on a benchmark's dev set or on the user's labelled file."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nlptrials.config.data import DataConfig, Reading, read_as
from nlptrials.data.benchmarks import load_dev
from nlptrials.data.corpus import load_corpus
from nlptrials.data.examples import Examples, Schema
from nlptrials.data.labels import match_labels
from nlptrials.data.plugged import is_plugged
from nlptrials.data.seen import Seen, unknown_line
from nlptrials.data.user_files import load_scored
from nlptrials.data.user_files.out_of_scope import check_out_of_scope, split_out_of_scope
from nlptrials.errors import UserError
from nlptrials.inference.predictor import Predictor
from nlptrials.io.cache import Cache
from nlptrials.tasks.base import joined_metrics


@dataclasses.dataclass(frozen=True)
class SeenRows:
    """The rows that were left out of a score, as a model has seen them."""

    count: int = 0
    unknown: Sequence[str] = ()  # The models that may have seen others.

    @classmethod
    def of(cls, is_seen: NDArray[np.bool_], models: Mapping[str, Seen]) -> Self:
        """`is_seen` has an entry for each row. It is an error if none is left."""
        if is_seen.all():
            raise UserError(
                f"{' or '.join(models)} has trained on every one of these rows, or was tuned on "
                "it, so a score would flatter it. Name a file of other rows. To score them on "
                "purpose, add --include-seen."
            )
        return cls(int(is_seen.sum()), [name for name in models if not models[name].complete])

    def to_json(self) -> dict[str, Any]:
        return {"seen_rows": self.count, **({"seen_unknown": True} if self.unknown else {})}

    def warnings(self) -> list[str]:
        lines = [unknown_line(model) for model in self.unknown]
        if self.count:
            lines.append(
                f"{self.count:,} row(s) are left out, as they were trained or tuned on. To score "
                "them on purpose, add --include-seen."
            )
        return lines


@dataclasses.dataclass(frozen=True)
class EvaluationSet:
    """Labelled rows. The main split has the key ""."""

    schema: Schema
    splits: Mapping[str, Examples]
    out_of_scope: Examples | None = None
    seen: SeenRows = dataclasses.field(default_factory=SeenRows)

    def metrics(self, predictor: Predictor) -> dict[str, float]:
        scored = {name: predictor.score(rows, self.schema) for name, rows in self.splits.items()}
        return joined_metrics(scored)


def read_evaluation_set(
    task: str | None,
    file: str | None,
    settings: Mapping[str, Any],
    limit: int | None,
    model: Callable[[], Predictor],
    seen_by: Mapping[str, Seen],
) -> EvaluationSet:
    """`settings` are `data` keys. Only a file needs the model, which remembers its columns.

    `seen_by` gives, by the model's name, the texts to leave out.
    """
    cache, outside = Cache.open(), None
    if file is not None:
        schema, examples = load_scored(file, model().schema, cache, settings)
        keys = Reading.parse("data", {"out_of_scope": settings.get("out_of_scope")})
        if keys.out_of_scope:
            check_out_of_scope(keys.out_of_scope, model().schema)
            schema, examples, outside = split_out_of_scope(
                file, schema, examples, keys.out_of_scope
            )
        _check_labels(model().schema, schema)
        splits = {"": examples}
    elif is_plugged(task):
        corpus = load_corpus(DataConfig.parse("data", {**settings, "task": task}), cache)
        schema, splits = corpus.schema, {"": corpus.validation}
    else:
        schema, splits = load_dev(DataConfig.parse("data", {**settings, "task": task}), cache)
    seen = functools.reduce(operator.or_, seen_by.values(), Seen())
    is_seen = {name: seen.among(rows) for name, rows in splits.items()}
    left_out = SeenRows.of(is_seen[""], seen_by)
    splits = {name: rows.where(~is_seen[name]).head(limit) for name, rows in splits.items()}
    splits = {name: rows for name, rows in splits.items() if len(rows)}
    if outside is not None:
        outside = outside.where(~seen.among(outside)).head(limit) or None
    return EvaluationSet(schema, splits, outside, left_out)


def _check_labels(model: Schema, file: Schema) -> None:
    if read_as(model.kind) == read_as(file.kind) == "classification":
        try:
            match_labels(model, file)
        except UserError as error:
            hint = "For rows that no label fits, add data.out_of_scope=LABEL."
            raise UserError(f"{error} {hint}") from None
