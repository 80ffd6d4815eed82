"""Reads `data.unlabeled`: text for a teacher to label."""

import re

import numpy as np

from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks import BENCHMARKS, load_benchmark
from nlptrials.data.cache import Cache
from nlptrials.data.examples import Examples, Schema
from nlptrials.data.user_files.remembered import open_texts
from nlptrials.data.user_files.rows import read_columns
from nlptrials.errors import UserError

SENTENCE_BREAK = re.compile(r"<br\s*/?>|\n|(?<=[.!?])\s+(?=[^a-z])")
FEWEST_WORDS = 3


def load_unlabeled(data: DataConfig, schema: Schema, cache: Cache) -> tuple[Examples, list[str]]:
    """The rows, in a seeded order, and the guesses made in reading them."""
    assert data.unlabeled is not None
    notes = []
    if data.unlabeled in BENCHMARKS:
        other = DataConfig(task=data.unlabeled, root=data.root, download_data=data.download_data)
        rows = Examples(load_benchmark(other, cache).train.texts)
    else:
        with open_texts(data.unlabeled, schema, cache, {}) as (table, texts):
            rows = read_columns(table, texts, {})[0]
            notes = [*table.notes, *table.warnings()]
    if (len(rows.texts) == 2) != schema.pairs:
        raise UserError(
            f"data.unlabeled: {data.unlabeled} has {len(rows.texts)} texts in a row, and the "
            f"training rows have {1 + bool(schema.pairs)}. Name rows of the same form."
        )
    if data.unlabeled_sentences:
        if schema.pairs:
            raise UserError("data.unlabeled_sentences cannot split pairs. Remove it.")
        parts = (s.strip() for text in rows.texts[0] for s in SENTENCE_BREAK.split(text.as_py()))
        rows = Examples.of([part for part in parts if len(part.split()) >= FEWEST_WORDS])
    order = np.random.default_rng(data.split_seed).permutation(len(rows))
    return rows.take(order[: data.max_unlabeled_rows]), notes
