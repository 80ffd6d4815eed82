"""Reads a later file the way that a model's training file was read."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nlptrials import console
from nlptrials.config.data import Reading
from nlptrials.data.examples import Examples, Schema
from nlptrials.data.labels import lacked_labels
from nlptrials.data.user_files import columns
from nlptrials.data.user_files.fair_sample import sample_warnings
from nlptrials.data.user_files.kinds import allows_several, reader_of
from nlptrials.data.user_files.labelled_file import read_labelled
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache
from nlptrials.io.tables import names
from nlptrials.io.tables.cells import fold, fold_name
from nlptrials.io.tables.opening import open_table
from nlptrials.io.tables.own_sheets import labeller_columns
from nlptrials.io.tables.table import Table


def load_scored(
    path: str,
    schema: Schema,
    cache: Cache,
    overrides: Mapping[str, Any],
    others: Sequence[Schema] = (),
) -> tuple[Schema, Examples]:
    """A file to score a model on, with the file's own label names.

    `others` are the other models that are scored on it.
    """
    given = {"kind": schema.kind, "positive_label": None, **overrides}
    asked = {"group": given.pop("group")} if "group" in given else {}
    with open_like(path, schema, cache, given) as (table, keys):
        if "labels" not in overrides:
            keys = _with_labels(keys, table, schema, others)
        group = asked or group_in(table, schema.columns.get("group"))
        file = read_labelled(table, keys, {} if None in group.values() else group, schema.pairs)
        console.warn(*sample_warnings(table))
    # The model's own positive label wins over one guessed from this file.
    own = bool(schema.positive_label) and "positive_label" not in overrides
    guessed = len(schema.labels) == 2 and not own
    console.say(*(note for note in file.notes if "data.positive_label" not in note or guessed))
    console.warn(*file.warnings)
    found = dataclasses.replace(file.schema, positive_label=None) if own else file.schema
    return found, file.grouped()


def _with_labels(keys: Reading, table: Table, model: Schema, others: Sequence[Schema]) -> Reading:
    """Lists every label, where `keys` would refuse one that is expected, or merge `US` and `us`."""
    every = model
    for labels in (*(other.labels for other in others), dict.fromkeys(keys.out_of_scope or ())):
        lacked = lacked_labels(every, labels)
        every = dataclasses.replace(every, labels=[*every.labels, *lacked])
    are_limited = keys.labels or (keys.label_names and not labeller_columns(table))
    differ_in_case = len(set(map(fold, every.labels))) < len(every.labels)
    if differ_in_case or (are_limited and len(every.labels) > len(model.labels)):
        return keys.model_copy(update={"labels": every.labels})
    return keys


def group_in(table: Table, column: Any) -> dict[str, str]:
    """Training's `data.group`, if a later file has a column of that name."""
    there = isinstance(column, str) and fold_name(column) in map(fold_name, table.names)
    return {"group": column} if there else {}


@contextlib.contextmanager
def open_texts(
    path: str, schema: Schema, cache: Cache, overrides: Mapping[str, Any]
) -> Iterator[tuple[Table, columns.Texts]]:
    """A file to predict on, and its text columns."""
    given = {"kind": schema.kind, **overrides}
    with open_like(path, schema, cache, given, texts_alone=True) as (table, keys):
        if own := reader_of(schema.kind).with_texts(table, keys.text):
            table, texts = own
        elif keys.text is not None:
            texts = columns.find_texts(table, keys.text)
        else:
            texts = columns.guess_texts(table, [], schema.pairs)
            if len(table.names) > 1:
                column = columns.key_of(table, texts)
                table.notes.append(f"{table.source}: the text is column {column!r} (data.text)")
        yield table, texts


@contextlib.contextmanager
def open_like(
    path: str,
    schema: Schema,
    cache: Cache,
    overrides: Mapping[str, Any],
    texts_alone: bool = False,
    split: str | None = None,
) -> Iterator[tuple[Table, Reading]]:
    """The table, and the training file's `data` keys. Columns that it lacks are left unset."""
    remembered = {key: value for key, value in schema.columns.items() if key != "group"}
    encoding = remembered.pop("encoding", None)
    keys = Reading.parse("data", {**remembered, **overrides})
    wanted = columns.wanted_names(keys.text, keys.label)
    several = None if texts_alone else allows_several(keys)
    with open_table(path, keys, cache, wanted, texts_alone, several, split, encoding) as table:
        stale: dict[str, None] = {}
        if "text" not in overrides and (
            not _keeps_text(table, keys.text) or _has_other_form(table, schema, keys.text)
        ):
            stale["text"] = None
        if "label" not in overrides and not _keeps_label(table, keys.label, bool(stale)):
            stale["label"] = None
        # A matching name is safe. A position may be wrong here, so tell the user.
        for key in ["text"] if texts_alone else ["text", "label"]:
            value = schema.columns.get(key)
            if _positions(value) and key not in {*overrides, *stale}:
                table.notes.append(f"{table.source}: data.{key} is {value!r}, as in training")
        yield table, keys.model_copy(update=stale)


def texts_in(table: Table, schema: Schema) -> tuple[Table, columns.Texts]:
    """A table in memory, and its text columns: training's, or else the likeliest."""
    key = schema.columns.get("text")
    if own := reader_of(schema.kind).with_texts(table, key):
        return own
    if _keeps_text(table, key):
        return table, columns.find_texts(table, key)
    return table, columns.guess_texts(table, [], schema.pairs)


def _has_other_form(table: Table, schema: Schema, key: Any) -> bool:
    """Whether the task finds its texts in another column, as in a file of words."""
    own = reader_of(schema.kind).with_texts(table, key)
    return own is not None and key is not None and columns.key_of(table, own[1]) != key


def _positions(key: Any) -> list[int]:
    return [column for column in columns.flattened(key) if isinstance(column, int)]


def _has_named(table: Table, positions: list[int]) -> bool:
    """Whether these columns have names. They had none in training, so the layout then differs."""
    there = (at for at in positions if at < len(table.names))
    return any(isinstance(columns.key_of(table, [at]), str) for at in there)


def _keeps_text(table: Table, key: Any) -> bool:
    """Whether to keep training's text columns. False if they do not fit and guessing is safe."""
    named = list(columns.flattened(key))
    if not named or _has_named(table, _positions(key)):
        return False
    try:
        found = [at for part in columns.find_texts(table, key) for at in part]
    except UserError:
        usual = {1: {"text"}, 2: {"question", "context"}}.get(len(named))
        plainly_named = usual is not None and usual <= set(map(fold_name, table.names))
        by_position = all(isinstance(column, int) for column in named)
        return any(table.names) and not (len(table.names) == 1 or plainly_named or by_position)
    if all(isinstance(column, str) for column in named):
        return True
    # A position means the same only in a file of the same shape, which this one may not be.
    lengths = [profile.length for profile in columns.profiles(table, [])]
    return max(lengths[at] for at in found) * 2 >= max(lengths)


def _keeps_label(table: Table, key: Any, reshaped: bool) -> bool:
    named = list(columns.flattened(key))
    if _positions(key):
        return not (reshaped or _has_named(table, _positions(key)))
    usual = {"label", *names.ANSWER}
    plainly_named = len(named) == 1 and not usual.isdisjoint(map(fold_name, table.names))
    plainly_named = plainly_named or (len(named) == 1 and len(table.label_columns) == 1)
    there = columns.wanted_names(key) <= set(map(fold_name, table.names))
    return there or (any(table.names) and not plainly_named)
