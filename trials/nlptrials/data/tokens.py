"""Tokenised rows as flat Arrow columns, and the batches that are cut from them."""

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nlptrials import console
from nlptrials.data.encoder import TextEncoder
from nlptrials.data.examples import Examples, Ints
from nlptrials.io.cache import Cache


@dataclasses.dataclass(frozen=True)
class Batch:
    """Sequences laid end to end, on the CPU, so that reading a shape never waits for a GPU."""

    ids: Ints  # [tokens]
    segments: Ints  # [tokens]
    lengths: Ints  # [sequences]
    windows: Ints  # [rows] How many sequences each row has.
    rows: Ints  # [rows] Their numbers in the data set.
    characters: Ints | None = None  # [tokens, 2] For questions: each token's place in the context.

    @property
    def offsets(self) -> Ints:  # [sequences + 1]
        return offsets_of(self.lengths)

    @property
    def real(self) -> NDArray[np.bool_]:  # [sequences, longest] False where padding would be.
        return np.arange(self.lengths.max()) < self.lengths[:, None]

    def padded(self, values: Ints, padding: int = 0) -> Ints:
        """A value for each token, as [sequences, longest]."""
        real = self.real
        table = np.full(real.shape, padding)
        table[real] = values
        return table

    def parts(self, budget: int) -> Iterator["Batch"]:
        """About `budget` tokens at a time, with each window as a row of its own."""
        offsets, rows = self.offsets, np.repeat(self.rows, self.windows)
        count = max(budget // int(self.lengths.max()), 1)
        for first in range(0, len(self.lengths), count):
            lengths = self.lengths[first : first + count]
            tokens = slice(offsets[first], offsets[first + len(lengths)])
            yield Batch(
                ids=self.ids[tokens],
                segments=self.segments[tokens],
                lengths=lengths,
                windows=np.ones_like(lengths),
                rows=rows[first : first + count],
            )


def offsets_of(lengths: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(lengths)])


def spans(starts: Ints, lengths: Ints) -> Ints:
    """range(start, start + length) for each pair, joined."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


class Tokens:
    """Holds Arrow's buffers as they are, so a memory-mapped file is never copied."""

    def __init__(self, chunks: Iterable[pa.RecordBatch]) -> None:
        self._columns, self._starts = [], []  # Of each chunk.
        lengths, windows = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        truncated = [np.zeros(0, np.bool_)]
        for chunk in chunks:
            ids, columns = chunk["ids"], chunk.drop_columns("truncated").columns
            truncated.append(chunk["truncated"].to_numpy(zero_copy_only=False))
            self._columns.append([column.values.values.to_numpy() for column in columns])
            self._starts.append(ids.values.offsets.to_numpy()[ids.offsets.to_numpy()])
            lengths.append(np.diff(ids.values.offsets.to_numpy()))
            windows.append(np.diff(ids.offsets.to_numpy()))
        self._first_rows = np.cumsum([len(chunk) for chunk in windows])
        self._lengths, self._windows = np.concatenate(lengths), np.concatenate(windows)
        self._first_sequences = offsets_of(self._windows)
        self.sizes: Ints = np.diff(offsets_of(self._lengths)[self._first_sequences])  # [rows]
        self.truncated = np.concatenate(truncated)  # [rows] Whether part of the text is left out.

    def __len__(self) -> int:
        return len(self.sizes)

    def used_ids(self) -> Ints:
        """Each id that occurs, in ascending order."""
        return np.unique(np.concatenate([np.unique(ids) for ids, *_ in self._columns])).astype(
            np.int64
        )

    def batch(self, rows: Ints) -> Batch:
        parts = []
        chunks = np.searchsorted(self._first_rows, rows, side="right") - 1
        for chunk, row in zip(chunks, rows - self._first_rows[chunks], strict=True):
            start, end = self._starts[chunk][row : row + 2]
            parts.append([column[start:end] for column in self._columns[chunk]])
        ids, segments, *ends = (np.concatenate(p, dtype=np.int64) for p in zip(*parts, strict=True))
        windows = self._windows[rows]
        return Batch(
            ids=ids,
            segments=segments,
            lengths=self._lengths[spans(self._first_sequences[rows], windows)],
            windows=windows,
            rows=rows,
            characters=np.stack(ends, 1) if ends else None,
        )


def cached_tokens(examples: Examples, encoder: TextEncoder, cache: Cache) -> Tokens:
    """Tokenise once for each content, tokenizer and setting."""

    def build(folder: Path) -> None:
        with (
            pa.ipc.new_file(str(folder / "tokens.arrow"), encoder.columns) as writer,
            console.progress("Tokenising", len(examples), "rows") as progress,
        ):
            for chunk in encoder.encode(examples):
                writer.write(chunk)
                progress.update(len(chunk))

    key = f"{encoder.columns} {encoder.digest} {examples.text_digest}"
    file = pa.ipc.open_file(pa.memory_map(str(cache.entry("tokens", key, build) / "tokens.arrow")))
    return Tokens(file.get_batch(index) for index in range(file.num_record_batches))
