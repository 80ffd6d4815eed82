"""Reads the chosen columns of a table into memory, a chunk at a time."""

import array
import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nlptrials.data.examples import Examples
from nlptrials.data.user_files.columns import Texts
from nlptrials.data.user_files.labelling import LabelCells
from nlptrials.errors import UserError
from nlptrials.io.normal_forms import normalized
from nlptrials.io.tables.cells import as_text, tidy
from nlptrials.io.tables.table import Row, Table

CHUNK_ROWS = 2048
CHUNK_CHARACTERS = 2_000_000


@dataclasses.dataclass(frozen=True)
class Chunk:
    rows: list[Row]
    texts: list[list[str]]  # One column, or two for pairs, exactly as in the file.


def canonical(text: str) -> str:
    """With line ends and accents normalised, so that tokens do not depend on the system."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return normalized("NFC", text)


def chunks(table: Table, texts: Texts) -> Iterator[Chunk]:
    chunk, size = Chunk([], [[] for _ in texts]), 0
    for row in table.rows():
        cells = row[1]
        chunk.rows.append(row)
        for column, parts in zip(chunk.texts, texts, strict=True):
            if len(parts) == 1:
                column.append(as_text(cells[parts[0]]))
            else:
                column.append(" ".join(filter(str.strip, (as_text(cells[at]) for at in parts))))
        size += sum([len(cell) for cell in cells if isinstance(cell, str)])
        if len(chunk.rows) == CHUNK_ROWS or size > CHUNK_CHARACTERS:
            yield chunk
            chunk, size = Chunk([], [[] for _ in texts]), 0
    if chunk.rows:
        yield chunk


class _TextColumn:
    """Grows in place: joining chunks at the end would hold every text twice."""

    def __init__(self) -> None:
        self.content, self.offsets = bytearray(), array.array("q", [0])

    def add(self, texts: list[str]) -> None:
        for text in texts:
            self.content += canonical(text).encode()
            self.offsets.append(len(self.content))

    def finish(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.content)]
        return pa.Array.from_buffers(pa.large_string(), len(self.offsets) - 1, buffers)


class _Coder:
    """Gives each distinct value of some columns a number, and keeps each row's number."""

    def __init__(self, columns: list[int]) -> None:
        self.columns = columns
        self.numbers: dict[tuple[str, ...], int] = {}
        self.codes = array.array("q")

    def add(self, rows: list[Row]) -> None:
        numbers = self.numbers
        cells = ([as_text(row[1][at]) for row in rows] for at in self.columns)
        self.codes.extend([numbers.setdefault(v, len(numbers)) for v in zip(*cells, strict=True)])

    def finish(self, table: Table, lines: Sequence[int]) -> LabelCells:
        codes = np.array(self.codes, np.int64)
        names = [tidy(table.names[at]) or f"column_{at}" for at in self.columns]

        def place(value: int) -> str:
            return table.place(lines[int(np.argmax(codes == value))])

        return LabelCells(table.source, names, list(self.numbers), codes, place)


def read_columns(
    table: Table, texts: Texts, others: dict[str, list[int]]
) -> tuple[Examples, NDArray[np.int64], dict[str, LabelCells]]:
    """The texts, the line of each row, and the cells of each further set of columns."""
    coders = {key: _Coder(columns) for key, columns in others.items()}
    columns, lines = [_TextColumn() for _ in texts], array.array("q")
    for chunk in chunks(table, texts):
        for column, own in zip(columns, chunk.texts, strict=True):
            column.add(own)
        lines.extend([line for line, _ in chunk.rows])
        for coder in coders.values():
            coder.add(chunk.rows)
    if not lines:
        raise no_rows(table)
    examples = Examples(tuple(column.finish() for column in columns))
    cells = {key: coder.finish(table, lines) for key, coder in coders.items()}
    return examples, np.array(lines, np.int64), cells


def no_rows(table: Table) -> UserError:
    return UserError(f"{table.source} has no rows of data. Export it again, with its rows.")
