"""WNUT-17, in the shared task's own CoNLL files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from nlptrials.config.data import Reading
from nlptrials.data.benchmarks.edition import Copy, Edition, Warn
from nlptrials.data.examples import Examples, Ints
from nlptrials.data.user_files.labelled_file import read_labelled
from nlptrials.io.tables.opening import open_table

FILES = {
    "train": "wnut17train.conll",
    "dev": "emerging.dev.conll",
    "test": "emerging.test.annotated",
}


class Wnut(Edition):
    def layout(self, splits: Sequence[str]) -> str:
        return " and ".join(FILES[split] for split in splits)

    def copies(self, splits: Sequence[str], folder: Path) -> Iterator[Copy]:
        yield {split: (folder / FILES[split],) for split in splits}

    def read(self, split: str, files: tuple[Path, ...], warn: Warn) -> Examples:
        schema = self.benchmark.schema
        keys = Reading(format="conll", kind=schema.kind, labels=list(schema.labels))
        with open_table(str(files[0]), keys, self.cache) as table:
            file = read_labelled(table, keys, {})
        for warning in file.warnings:
            warn(warning)
        return file.examples

    def held_out(self, rows: Examples, count: int, seed: int) -> Ints:
        return np.random.default_rng(seed).permutation(len(rows))[:count]
