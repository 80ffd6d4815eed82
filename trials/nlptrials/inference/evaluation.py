"""Scores a model on a benchmark's dev set or on the user's labelled file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks import load_dev
from nlptrials.data.cache import Cache
from nlptrials.data.user_files import load_scored
from nlptrials.inference.predictor import load


def evaluate(
    model: str,
    task: str | None,
    file: str | None,
    settings: Mapping[str, Any],
    limit: int | None,
    device: str,
) -> dict[str, Any]:
    """`settings` are `data` keys."""
    cache = Cache.open("shared")
    if file is None:
        schema, splits = load_dev(DataConfig.parse("data", {**settings, "task": task}), cache)
        predictor = load(model, device)
    else:
        predictor = load(model, device)
        schema, examples = load_scored(file, predictor.schema, cache, settings)
        splits = {"": examples}
    if limit:
        splits = {
            name: rows.take(np.arange(min(limit, len(rows)))) for name, rows in splits.items()
        }
    metrics = {
        f"{name}_{split}" if split else name: value
        for split, rows in splits.items()
        for name, value in predictor.score(rows, schema).items()
    }
    return {"rows": len(splits[""]), "metrics": metrics}
