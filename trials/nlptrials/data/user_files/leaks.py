"""Finds what can make a score misleading: duplicates, conflicts, leaks and missing classes."""

import dataclasses
import itertools
from collections.abc import Mapping

import numpy as np

from nlptrials.data.examples import Examples, Hashes, Schema
from nlptrials.data.user_files.kinds import reader_of
from nlptrials.io.tables.cells import excerpt, listing


@dataclasses.dataclass(frozen=True)
class Audit:
    labels: dict[str, dict[str, int]]  # For each split, the rows of each label.
    duplicates: int  # Rows whose text an earlier row has.
    conflicts: int  # Texts that have more than one label.
    overlap: int  # Validation and test rows whose text is in an earlier split.
    warnings: list[str]


def audit(
    schema: Schema,
    splits: Mapping[str, Examples],
    hashes: Mapping[str, Hashes] | None = None,
    needs_every_class: bool = True,
) -> Audit:
    """A model that learns from the labels' names does not need rows of every class."""
    hashes = hashes or {name: rows.text_hashes() for name, rows in splits.items()}
    warnings = []

    def text_of(text_hash: np.uint64) -> str:
        name = next(name for name in splits if text_hash in hashes[name])
        return excerpt(splits[name].texts[0][int(np.argmax(hashes[name] == text_hash))].as_py())

    every = np.concatenate([hashes[name] for name in splits])
    _, first, text = np.unique(every, return_index=True, return_inverse=True)
    targets = np.concatenate([rows.gold for rows in splits.values()])
    targets = targets.reshape(len(every), -1 if len(every) else 1)
    again = np.flatnonzero(first[text] != np.arange(len(every)))
    disputed = np.unique(every[again[(targets[again] != targets[first[text[again]]]).any(axis=1)]])
    if len(disputed):
        warnings.append(
            f"{len(disputed):,} text(s) have conflicting labels, such as {text_of(disputed[0])}."
        )
    leaked = {name: np.zeros(len(rows), np.bool_) for name, rows in splits.items()}
    for earlier, later in itertools.combinations(splits, 2):
        shared = np.isin(hashes[later], hashes[earlier])
        leaked[later] |= shared
        if shared.any():
            warnings.append(
                f"{shared.sum():,} {later} row(s) are also in {earlier}, such as "
                f"{text_of(hashes[later][shared][0])}. They flatter the {later} score."
            )
    labels = {name: _label_counts(schema, rows) for name, rows in splits.items()}
    overlap = sum(int(rows.sum()) for rows in leaked.values())
    if needs_every_class:
        warnings += _thin_classes(labels)
    return Audit(labels, len(again), len(disputed), overlap, warnings)


def _label_counts(schema: Schema, rows: Examples) -> dict[str, int]:
    if not schema.labels:
        return {}
    if own := reader_of(schema.kind).counts:
        return own(schema, rows.gold)
    counts = np.bincount(reader_of(schema.kind).classes(rows.gold)[1], minlength=len(schema.labels))
    return dict(zip(schema.labels, counts.tolist(), strict=True))


def _thin_classes(labels: dict[str, dict[str, int]]) -> list[str]:
    train = labels["train"]
    single = [name for name in train if train[name] == 1 == sum(c[name] for c in labels.values())]
    if "validation" not in labels:  # Folds hold every row out, and have a warning of their own.
        single = []
    warnings = []
    if single:
        warnings.append(f"Classes with one row, which stays in train: {listing(single)}.")
    alone = set(single)
    for split, counts in labels.items():
        if missing := [name for name, count in counts.items() if not count and name not in alone]:
            warnings.append(f"Classes with no {split} rows: {listing(missing)}.")
    return warnings
