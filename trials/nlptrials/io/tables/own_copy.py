"""A copy of the user's table, ids and all, to which `label` and `audit` add rows and columns."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from nlptrials.io.tables.cells import unused_names


@dataclasses.dataclass
class TableCopy:
    names: list[str]
    rows: list[list[Any]]
    empty: str | None  # What an added cell holds.

    def add_columns(self, names: Iterable[str]) -> list[int]:
        """Returns their places. A name that the table has already gets a number."""
        first = len(self.names)
        self.names += list(unused_names(names, self.names))
        for row in self.rows:
            row += [self.empty] * (len(self.names) - first)
        return list(range(first, len(self.names)))

    def add_row(self, cells: Mapping[int, Any]) -> list[Any]:
        """`cells` are by column."""
        self.rows.append([cells.get(at, self.empty) for at in range(len(self.names))])
        return self.rows[-1]

    def drop_columns(self, places: Collection[int]) -> None:
        for row in (self.names, *self.rows):
            row[:] = [cell for at, cell in enumerate(row) if at not in places]
