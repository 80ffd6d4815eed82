"""Scores a model on a benchmark's dev set or on the user's labelled file."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from nlptrials.config.data import DataConfig, Reading, read_as
from nlptrials.data.benchmarks import load_dev
from nlptrials.data.corpus import load_corpus
from nlptrials.data.examples import Examples, Schema
from nlptrials.data.labels import match_labels
from nlptrials.data.plugged import is_plugged
from nlptrials.data.user_files import load_scored
from nlptrials.data.user_files.out_of_scope import check_out_of_scope, split_out_of_scope
from nlptrials.errors import UserError
from nlptrials.inference.predictor import Predictor
from nlptrials.io.cache import Cache
from nlptrials.tasks.base import joined_metrics


@dataclasses.dataclass(frozen=True)
class EvaluationSet:
    """Labelled rows. The main split has the key ""."""

    schema: Schema
    splits: Mapping[str, Examples]
    out_of_scope: Examples | None = None

    def metrics(self, predictor: Predictor) -> dict[str, float]:
        scored = {name: predictor.score(rows, self.schema) for name, rows in self.splits.items()}
        return joined_metrics(scored)


def read_evaluation_set(
    task: str | None,
    file: str | None,
    settings: Mapping[str, Any],
    limit: int | None,
    model: Callable[[], Predictor],
) -> EvaluationSet:
    """`settings` are `data` keys. Only a file needs the model, which remembers its columns."""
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
    splits = {name: rows.head(limit) for name, rows in splits.items()}
    return EvaluationSet(schema, splits, outside and outside.head(limit))


def _check_labels(model: Schema, file: Schema) -> None:
    if read_as(model.kind) == read_as(file.kind) == "classification":
        try:
            match_labels(model, file)
        except UserError as error:
            hint = "For rows that no label fits, add data.out_of_scope=LABEL."
            raise UserError(f"{error} {hint}") from None
