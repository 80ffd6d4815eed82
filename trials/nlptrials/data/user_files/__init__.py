"""The user's own files, read into a corpus."""

import csv
from collections.abc import Mapping
from typing import Any

import numpy as np

from nlptrials.config.data import DataConfig
from nlptrials.data.examples import Corpus, Examples, Schema


def _read(path: str, keys: Mapping[str, Any], labels: Any = None) -> tuple[Schema, Examples]:
    with open(path, newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    text, label = keys.get("text") or "text", keys.get("label") or "label"
    names = [text] if isinstance(text, str) else text
    cells = [row[label] for row in rows]
    kind = keys.get("kind") or "classification"
    if kind == "regression":
        labels, targets = [], np.array(cells, np.float32)
    else:
        labels = labels or sorted(set(cells))
        targets = np.array([labels.index(cell) for cell in cells], np.int64)
    positive = keys.get("positive_label") or labels[1] if len(labels) == 2 else None
    columns = {"text": text, "label": label}
    schema = Schema(kind, tuple(labels), (), positive, (), len(names) == 2, columns)
    return schema, Examples.of(*([row[name] for row in rows] for name in names), targets=targets)


def load_files(data: DataConfig, cache: Any) -> Corpus:
    assert data.train is not None
    keys = data.model_dump()
    schema, rows = _read(data.train, keys)
    order = np.random.default_rng(data.split_seed).permutation(len(rows))
    held = {}
    for name, source in (("validation", data.validation or 0.15), ("test", data.test)):
        if isinstance(source, str):
            held[name] = _read(source, keys, schema.labels)[1]
        elif source:
            count = round(source * len(rows))
            held[name], order = rows.take(np.sort(order[:count])), order[count:]
    metric = "pearson" if schema.kind == "regression" else "accuracy"
    return Corpus(schema, metric, rows.take(np.sort(order)), held["validation"], held.get("test"))


def load_scored(
    path: str, schema: Schema, cache: Any, overrides: Mapping[str, Any]
) -> tuple[Schema, Examples]:
    return _read(path, {**schema.columns, "kind": schema.kind, **overrides})


def store_frames(data: Mapping[str, Any]) -> dict[str, Any]:
    return dict(data)
