"""SQuAD, in its own JSON or as the hub's Parquet."""

from pathlib import Path

import numpy as np

from nlptrials.config.data import Reading
from nlptrials.data.benchmarks.edition import Edition, Warn
from nlptrials.data.examples import Examples, Ints
from nlptrials.data.user_files.labelled_file import read_labelled
from nlptrials.io.tables.opening import open_table


class Squad(Edition):
    def hub_name(self, split: str) -> str:
        """The two versions share a folder, and the hub gives their files the same names."""
        return ("v2-" if self.benchmark.name == "squad_v2" else "") + super().hub_name(split)

    def read(self, split: str, files: tuple[Path, ...], warn: Warn) -> Examples:
        keys = Reading(kind=self.benchmark.schema.kind)
        with open_table(str(files[0]), keys, self.cache) as table:
            return read_labelled(table, keys, {}).examples

    def together(self, rows: Examples) -> Examples:
        return Examples(rows.texts[1:])

    def held_out(self, rows: Examples, count: int, seed: int) -> Ints:
        """About `count` rows. The questions about one paragraph stay on one side."""
        contexts = rows.texts[1].dictionary_encode().indices.to_numpy()
        places = np.random.default_rng(seed).permutation(contexts.max() + 1)[contexts]
        return np.flatnonzero(places < max(np.sort(places)[count], 1))
