"""A file of any format, as named columns and a stream of rows."""

import bisect
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

from nlptrials.config.data import Layout
from nlptrials.io.tables.cells import as_text, fold_name
from nlptrials.io.tables.dialect import Dialect

Row = tuple[int, list[Any]]  # Where it starts in the file, from 1, and a cell for each column.

SAMPLE_ROWS = 1000
SAMPLE_CHARACTERS = 4_000_000


@dataclasses.dataclass(frozen=True)
class TableRequest:
    """What a reader is asked for."""

    source: str  # The file, as messages name it.
    layout: Layout
    wanted: frozenset[str] = frozenset()  # Folded names of the columns that will be used.
    texts_alone: bool = False  # No labels are needed, so each line may be one text.
    several_labels: bool | None = None  # Whether a row may have several. None if not yet known.
    split: str | None = None  # The key that names the source: train, validation or test.
    trained_encoding: str | None = None  # `data.encoding` in the training of the model at hand.


class Remarks:
    """Counts the rows that were left out or mended, and keeps the first place of each cause."""

    def __init__(self) -> None:
        self.causes: dict[str, tuple[int, int]] = {}
        self.skipped: list[int] = []  # The lines of the rows that were left out.

    def add(self, cause: str, line: int, rows: int = 1) -> None:
        count, first = self.causes.get(cause, (0, line))
        self.causes[cause] = (count + rows, min(first, line))


@dataclasses.dataclass
class Table:
    source: str
    names: list[str]  # Empty text for a column that has no name.
    read: Callable[[Remarks], Iterator[Row]]
    unit: str = "line"
    dialect: Dialect | None = None
    notes: list[str] = dataclasses.field(default_factory=list)  # Guesses, and keys to override.
    remarks: Remarks = dataclasses.field(default_factory=Remarks)
    label_columns: list[int] = dataclasses.field(default_factory=list)  # If the format tells.

    def rows(self) -> Iterator[Row]:
        self.remarks = Remarks()
        return self.read(self.remarks)

    def number_of(self, index: int, line: int) -> int:
        """The number in the file, from 0, of the row that `rows` gave at that index and line.

        A skipped row takes a number.
        """
        return index + bisect.bisect(self.remarks.skipped, line)

    def numbered_rows(self) -> Iterator[tuple[int, list[Any]]]:
        for index, (line, cells) in enumerate(self.rows()):
            yield self.number_of(index, line), cells

    @cached_property
    def sample(self) -> list[list[str]]:
        """The first rows, as text."""
        return [[as_text(cell) for cell in cells] for _, cells in head(self.read(Remarks()))]

    def column(self, folded_name: str) -> int | None:
        return next((at for at, n in enumerate(self.names) if fold_name(n) == folded_name), None)

    def mapped(
        self,
        change: Callable[[list[Any]], list[Any]],
        label_columns: list[int] | None = None,
        note: str | None = None,
    ) -> "Table":
        """The same rows, with the cells of each passed through `change`."""
        return dataclasses.replace(
            self,
            read=lambda remarks: ((line, change(cells)) for line, cells in self.read(remarks)),
            label_columns=label_columns or self.label_columns,
            notes=[*self.notes, note] if note else self.notes,
        )

    def place(self, line: int) -> str:
        return f"{self.source}, {self.unit} {line}"

    def warnings(self) -> list[str]:
        return [
            f"{self.place(first)}{f' and {count - 1:,} more' if count > 1 else ''}: {cause}"
            for cause, (count, first) in self.remarks.causes.items()
        ]


def head(rows: Iterable[Row]) -> list[Row]:
    """The first rows, as a sample for guessing a table's layout."""
    taken, size = [], 0
    for row in rows:
        taken.append(row)
        size += sum(len(as_text(cell)) + 1 for cell in row[1])
        if len(taken) == SAMPLE_ROWS or size > SAMPLE_CHARACTERS:
            break
    return taken
