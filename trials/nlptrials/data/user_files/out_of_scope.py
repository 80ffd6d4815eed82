"""Rows that no label of the model fits, as `data.out_of_scope` names them."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from nlptrials.config.data import read_as
from nlptrials.data.examples import Examples, Schema
from nlptrials.data.labels import find_label
from nlptrials.errors import UserError
from nlptrials.io.tables.cells import excerpt, listing


def check_out_of_scope(names: Sequence[str], model: Schema) -> None:
    if read_as(model.kind) != "classification":
        raise UserError(f"data.out_of_scope has no use in {model.kind}. Remove it.")
    for name in names:
        if find_label(model, name) is not None:
            raise UserError(
                f"data.out_of_scope names {excerpt(name)}, which is a training label. Remove it "
                "from the key, or its rows from data.train."
            )


def split_out_of_scope(
    source: str, schema: Schema, rows: Examples, names: Sequence[str]
) -> tuple[Schema, Examples, Examples]:
    """A file's schema without those labels, its other rows, and the rows that have them."""
    named = {find_label(schema, name) for name in names}
    outside = np.array([index in named for index in range(len(schema.labels))])
    is_outside = outside[rows.gold]
    if is_outside.all() or not is_outside.any():
        raise UserError(
            f"{source}: {'every' if is_outside.all() else 'no'} row has a label of "
            f"data.out_of_scope ({listing(names)}). The file needs rows of both sorts."
        )
    labels = [label for label, out in zip(schema.labels, outside, strict=True) if not out]
    positive = schema.positive_label if schema.positive_label in labels else None
    inside = rows.take(np.flatnonzero(~is_outside))
    return (
        dataclasses.replace(schema, labels=labels, positive_label=positive),
        dataclasses.replace(inside, targets=np.cumsum(~outside)[inside.gold] - 1),
        Examples(rows.take(np.flatnonzero(is_outside)).texts),
    )
