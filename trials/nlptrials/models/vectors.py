"""Word vectors to start a BiLSTM from: a teacher's, or a GloVe or fastText text file."""

import dataclasses
from collections.abc import Container, Mapping
from pathlib import Path

import numpy as np

from nlptrials.errors import UserError
from nlptrials.tasks.base import Array


@dataclasses.dataclass(frozen=True)
class Vectors:
    rows: Mapping[str, int]  # Each word's row in the table.
    table: Array  # [words, width]


def narrowed(table: Array, width: int) -> Array:
    """The table's first principal components."""
    if table.shape[1] <= width:
        return table
    centred = table - table.mean(0)
    _, axes = np.linalg.eigh(centred.T @ centred)
    reduced: Array = centred @ axes[:, ::-1][:, :width]
    return reduced


def read_vectors(path: Path, wanted: Container[str], width: int | None) -> Vectors:
    """Keeps the wanted words only, as a whole file can hold gigabytes."""
    found: dict[str, Array] = {}
    columns = 0
    with path.open(encoding="utf-8-sig", errors="replace", newline="\n") as file:
        for number, line in enumerate(file, 1):
            # Some words hold other kinds of space, so only the plain one separates.
            fields = line.rstrip("\r\n ").split(" ")
            is_header = number == 1 and len(fields) == 2 and all(map(str.isdecimal, fields))
            if is_header or fields == [""]:
                continue
            columns = columns or len(fields) - 1
            if not 0 < columns < len(fields):
                raise _not_vectors(path, number)
            word = " ".join(fields[:-columns])
            if word in wanted and word not in found:
                try:
                    found[word] = np.array(fields[-columns:], np.float32)
                except ValueError:
                    raise _not_vectors(path, number) from None
                if not np.isfinite(found[word]).all():
                    raise _not_vectors(path, number)
    if not found:
        raise UserError(f"{path} has no vector for any word of the data. Name another file.")
    table = narrowed(np.stack(list(found.values())), width or columns)
    return Vectors({word: row for row, word in enumerate(found)}, table)


def _not_vectors(path: Path, line: int) -> UserError:
    return UserError(
        f"{path}, line {line}: expected a word and its numbers, separated by spaces. "
        "Name an unpacked GloVe .txt or fastText .vec file."
    )
