"""Matches a model's labels with a data set's, by name and never by position."""

import dataclasses
import re
from collections.abc import Iterable

import numpy as np

from nlptrials.config.data import read_as
from nlptrials.data.examples import Examples, Schema
from nlptrials.errors import UserError
from nlptrials.io.tables.cells import listing


def _plain(name: str) -> str:
    """`NOT ENTAILMENT` is `not_entailment`, `LABEL_0` is `0`, and `__label__good` is `good`."""
    words = re.sub(r"(?<=\w)[\s-]+(?=\w)", "_", name.strip().casefold())
    return re.sub(r"^label_(?=\d+$)|^__label__", "", words)


def find_label(schema: Schema, name: str) -> int | None:
    if name in schema.labels:
        return list(schema.labels).index(name)
    for names in (schema.labels, schema.codes):
        found = [index for index, known in enumerate(names) if _plain(known) == _plain(name)]
        if len(found) == 1:
            return found[0]
    return None


def lacked_labels(schema: Schema, names: Iterable[str]) -> list[str]:
    return [name for name in names if find_label(schema, name) is None]


def match_labels(model: Schema, data: Schema) -> list[int]:
    """For each of the data's labels, the model's output that has its name."""
    if read_as(model.kind) != read_as(data.kind):
        raise UserError(
            f"The model was trained for {model.kind}, and the data is for {data.kind}. "
            "Use a model and data of one kind."
        )
    # Two benchmarks may both write 0 and 1, and mean different things by them.
    spellings = [data.labels] if model.codes or not data.codes else [data.labels, data.codes]
    for names in spellings:
        found = [index for name in names if (index := find_label(model, name)) is not None]
        if len(set(found)) == len(names):
            return found
    unknown = lacked_labels(model, data.labels)
    lacks = f": it lacks {listing(unknown)}" if unknown else ""
    raise UserError(
        f"The model's labels ({listing(model.labels)}) do not match the data's "
        f"({listing(data.labels)}){lacks}. Rename the labels in the data, or in the model's config."
    )


def relabel(examples: Examples, data: Schema, model: Schema) -> Examples:
    """The same rows, with targets in the order of the model's outputs."""
    order, targets = match_labels(model, data), examples.gold
    none_applies = targets.shape[1:] == (0,)  # Several labels a row, and no row has any.
    if not (order or none_applies) or targets.dtype == object:  # Objects hold their labels' names.
        return examples
    if targets.ndim == 1:
        return dataclasses.replace(examples, targets=np.array(order)[targets])
    wide = np.zeros((len(targets), len(model.labels)), targets.dtype)
    wide[:, order] = targets
    return dataclasses.replace(examples, targets=wide)
