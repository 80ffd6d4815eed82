"""Scores any models on one file, whatever labels each of them has."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nlptrials import console
from nlptrials.analysis.compare.scored import Comparison, Run
from nlptrials.config.data import Reading, read_as
from nlptrials.data.examples import Examples, Schema
from nlptrials.data.labels import find_label, lacked_labels, match_labels, relabel
from nlptrials.data.seen import Seen
from nlptrials.data.user_files import load_scored
from nlptrials.data.user_files.kinds import reader_of
from nlptrials.data.user_files.out_of_scope import check_out_of_scope, split_out_of_scope
from nlptrials.errors import UserError
from nlptrials.files import expanded
from nlptrials.inference.evaluation import SeenRows
from nlptrials.inference.predictor import Predictor
from nlptrials.io.cache import Cache
from nlptrials.io.tables.cells import listing
from nlptrials.runs.folder import RunFolder
from nlptrials.tasks import task_for
from nlptrials.tasks.held_out import Scored

LACKED = -1e9  # The logit of a label that a model lacks.
OF_PROBABILITIES = ("loss", "perplexity")


def score_models(
    models: Sequence[tuple[str, Predictor]],
    file: str,
    keys: Mapping[str, Any],
    metric: str | None,
    seen_by: Mapping[str, Seen],
) -> Comparison:
    """`keys` are `data` keys. The labels are read as the last model's training file was.

    A row that any model of `seen_by` has seen is left out for all.
    """
    _check_one_kind(models)
    first, last, cache = models[0][1].schema, models[-1][1].schema, Cache.open()
    # Rows of spans name their own labels, so a model needs no output for one that it lacks.
    schemas = [model.schema for _, model in models if model.task.labels_whole_texts]
    if schemas:
        _check_spellings(models)
    data, rows = _read(file, last, keys, cache, schemas)
    wanted = [data, *schemas] if schemas else []
    positive = data.positive_label if "positive_label" in keys else first.positive_label
    own_rows, is_seen = {}, np.zeros(len(rows), np.bool_)
    for name, model in models:
        own_rows[name] = rows
        if "text" not in keys and model.schema.columns.get("text") != last.columns.get("text"):
            own_rows[name] = _with_own_texts(file, model.schema, last, keys, cache, schemas)
        is_seen |= seen_by.get(name, Seen()).among(own_rows[name])
    seen = SeenRows.of(is_seen, seen_by)
    scored, caveats = [], []
    for name, model in models:
        schema = _widened(name, model, data, wanted)
        if wanted and (lacks := lacked_labels(model.schema, data.labels)):
            caveats.append(f"{name} lacks {listing(lacks)}, and so misses every row of them.")
        own = own_rows[name].where(~is_seen)
        scored.append(_score(name, model, schema, relabel(own, data, schema), positive))
    metric = metric or _default_metric(models[0][0], scored, rows)
    if metric in OF_PROBABILITIES and caveats:
        raise UserError(f"{caveats[0]} Its {metric} is infinite. Pass another --metric.")
    runs = [Run(name, metric, [each]) for (name, _), each in zip(models, scored, strict=True)]
    return Comparison(runs, "data", caveats=caveats + seen.warnings(), seen=seen)


def _read(
    file: str, model: Schema, keys: Mapping[str, Any], cache: Cache, others: Sequence[Schema]
) -> tuple[Schema, Examples]:
    """The file's labels and rows, without those of `data.out_of_scope`."""
    schema, rows = load_scored(file, model, cache, keys, others)
    if names := Reading.parse("data", {"out_of_scope": keys.get("out_of_scope")}).out_of_scope:
        check_out_of_scope(names, model)
        schema, rows, _ = split_out_of_scope(file, schema, rows, names)
    return schema, rows


def _check_one_kind(models: Sequence[tuple[str, Predictor]]) -> None:
    (first_name, first), *others = models
    for name, model in others:
        if read_as(model.schema.kind) != read_as(first.schema.kind):
            raise UserError(
                f"{first_name} was trained for {first.schema.kind}, and {name} for "
                f"{model.schema.kind}. Compare models of one kind."
            )


def _check_spellings(models: Sequence[tuple[str, Predictor]]) -> None:
    for (name, model), (other_name, other) in itertools.permutations(models, 2):
        first_at: dict[int, str] = {}
        for label in model.schema.labels:
            at = find_label(other.schema, label)
            if at is not None and first_at.setdefault(at, label) != label:
                raise UserError(
                    f"{name} has the labels {listing([first_at[at], label])}, which are one label "
                    f"to {other_name}. Train both with the same data.labels, or evaluate each."
                )


def _widened(name: str, model: Predictor, data: Schema, wanted: Sequence[Schema]) -> Schema:
    """The model's schema, with the labels that only the file or another model has at its end."""
    schema = dataclasses.replace(model.schema, options={**data.options, **model.schema.options})
    if not wanted or not schema.labels:
        return schema
    if all(find_label(schema, label) is None for label in data.labels):
        try:
            match_labels(schema, data)
        except UserError as error:
            raise UserError(f"{name}: {error}") from None
    # One label a row: a label that the file lacks counts only where a model predicts it.
    for other in wanted if reader_of(schema.kind).several_labels else wanted[:1]:
        added = lacked_labels(schema, other.labels)
        decision = schema.decision
        if decision.thresholds:
            thresholds = [*decision.thresholds, *[0.5] * len(added)]
            decision = dataclasses.replace(decision, thresholds=thresholds)
        schema = dataclasses.replace(schema, labels=[*schema.labels, *added], decision=decision)
    return schema


def _with_own_texts(
    file: str,
    schema: Schema,
    last: Schema,
    keys: Mapping[str, Any],
    cache: Cache,
    others: Sequence[Schema],
) -> Examples:
    """The same rows, for a model that was trained on other columns of text."""
    columns = {**last.columns, "text": schema.columns.get("text", last.columns.get("text"))}
    pairs = last.pairs if schema.pairs is None else schema.pairs
    with console.muted():
        reading = dataclasses.replace(last, columns=columns, pairs=pairs)
        return _read(file, reading, keys, cache, others)[1]


def _score(
    name: str, model: Predictor, schema: Schema, rows: Examples, positive: str | None
) -> Scored:
    tokens = model.tokens(rows)
    for warning in model.encoder.truncation_warnings(int(tokens.truncated.sum()), len(rows)):
        console.warn(f"{name}: {warning}")
    logits = model.logits_of(tokens)
    if added := len(schema.labels) - len(model.schema.labels):
        logits = np.pad(logits, ((0, 0), (0, added)), constant_values=LACKED)
    if positive and (index := find_label(schema, positive)) is not None:
        schema = dataclasses.replace(schema, positive_label=schema.labels[index])
    return Scored(task_for(schema), logits, rows)


def _default_metric(first: str, scored: Sequence[Scored], rows: Examples) -> str:
    """The one that picked the first model, if that is a run's, or else the usual one."""
    result, task = RunFolder(expanded(first)).result(), scored[0].task
    own = [result.metric] if result else []
    names = [*own, reader_of(task.schema.kind).metric(rows.gold), *task.metric_names]
    shared = (name for name in names if all(name in each.task.metric_names for each in scored))
    return str(next(shared, names[-1]))
