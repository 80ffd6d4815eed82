"""Reads `data.unlabeled`: text for a teacher to label."""

import re

import numpy as np

from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks import BENCHMARKS, load_benchmark
from nlptrials.data.examples import Corpus, Examples
from nlptrials.data.user_files.origins import with_origins
from nlptrials.data.user_files.remembered import open_texts
from nlptrials.data.user_files.rows import read_columns
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache

SENTENCE_BREAK = re.compile(r"<br\s*/?>|\n|(?<=[.!?])\s+(?=[^a-z])")
FEWEST_WORDS = 3


def load_unlabeled(
    data: DataConfig, corpus: Corpus, cache: Cache, origins: bool = False
) -> tuple[Examples, list[str]]:
    """The rows, in a seeded order, and the guesses made. `origins` keeps their other columns."""
    assert data.unlabeled is not None
    schema, notes = corpus.schema, []
    if data.unlabeled in BENCHMARKS:
        other = DataConfig(task=data.unlabeled, root=data.root, download_data=data.download_data)
        rows = Examples(load_benchmark(other, cache).train.texts)
    else:
        keys = data.model_dump(include={"bad_rows"}, exclude_defaults=True)
        try:
            with open_texts(data.unlabeled, schema, cache, keys) as (table, texts):
                rows = read_columns(table, texts, {})[0]
                notes = [*table.notes, *table.warnings()]
                if origins:
                    used = [at for part in texts for at in part]
                    rows = with_origins(rows, table, np.ones(len(rows), np.bool_), used)
        except UserError as error:
            raise UserError(
                f"data.unlabeled: {error} Of the keys, only data.bad_rows applies to this file. "
                "JSON Lines with `text`, and for pairs `pair`, needs none."
            ) from None
    if (len(rows.texts) == 2) != schema.pairs:
        raise UserError(
            f"data.unlabeled: {data.unlabeled} has {len(rows.texts)} texts in a row, and the "
            f"training rows have {1 + bool(schema.pairs)}. Name rows of the same form."
        )
    if data.unlabeled_sentences:
        if schema.pairs:
            raise UserError("data.unlabeled_sentences cannot split pairs. Remove it.")
        rows = _sentences(rows)
    order = np.random.default_rng(data.split_seed).permutation(len(rows))
    rows = rows.take(order[: data.max_unlabeled_rows])
    # The transfer set drops only whole held-out texts, so drop their sentences here.
    for held in (corpus.validation, corpus.test) if data.unlabeled_sentences else ():
        if held is not None:
            seen = np.isin(rows.text_hashes(), _sentences(held).text_hashes())
            rows = rows.take(np.flatnonzero(~seen))
    return rows, notes


def _sentences(rows: Examples) -> Examples:
    parts = (s.strip() for text in rows.texts[0] for s in SENTENCE_BREAK.split(text.as_py()))
    return Examples.of([part for part in parts if len(part.split()) >= FEWEST_WORDS])
