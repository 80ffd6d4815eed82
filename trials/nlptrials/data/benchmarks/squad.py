"""SQuAD, in its own JSON or as the hub's Parquet."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nlptrials.config.data import Reading
from nlptrials.data.cache import Cache
from nlptrials.data.examples import Examples
from nlptrials.data.tables.opening import open_table
from nlptrials.data.user_files import questions
from nlptrials.data.user_files.labelled_file import read_labelled


def read_squad(path: Path, cache: Cache) -> Examples:
    keys = Reading(kind=questions.KIND)
    with open_table(str(path), keys, cache) as table:
        return read_labelled(table, keys, {}).examples


def held_contexts(rows: Examples, count: int, seed: int) -> NDArray[np.int64]:
    """About `count` rows, which are all the questions of some contexts."""
    contexts = rows.texts[1].dictionary_encode().indices.to_numpy()
    places = np.random.default_rng(seed).permutation(contexts.max() + 1)[contexts]
    return np.flatnonzero(places < max(np.sort(places)[count], 1))
