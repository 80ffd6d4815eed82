"""Splits lines into records. After a broken quote, it starts again on the next line."""

import collections
import csv
import dataclasses
import re
from collections.abc import Iterable, Iterator

from nlptrials.config.data import Quote
from nlptrials.io.tables import limits

ONE_COLUMN = "\uffff"  # A separator that no text holds.

# The line on which it starts, its cells (None if its quotes are broken), and its lines.
Record = tuple[int, list[str] | None, list[str]]

_ESCAPE = re.compile(r'\\(["\\])')
_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')


@dataclasses.dataclass(frozen=True)
class Dialect:
    separator: str = ","
    quote: Quote = "double"
    padded: bool = False  # A space follows each separator.
    encoding: str = "utf-8-sig"  # Excel needs a byte order mark to open UTF-8.
    line_end: str = "\r\n"
    quote_all: bool = False

    def records(self, lines: Iterable[str]) -> Iterator[Record]:
        if self.quote == "none":
            return ((number, self.split(line), [line]) for number, line in enumerate(lines, 1))
        return self._quoted_records(iter(lines))

    def split(self, line: str, most: int = -1) -> list[str]:
        """The cells of one line, with quotes as ordinary characters."""
        first, *rest = line.rstrip("\r\n").split(self.separator, most)
        return [first, *(cell.removeprefix(" ") if self.padded else cell for cell in rest)]

    def _quoted_records(self, lines: Iterator[str]) -> Iterator[Record]:
        held: list[str] = []
        again: collections.deque[str] = collections.deque()

        def feed() -> Iterator[str]:
            size = 0
            while line := (again.popleft() if again else next(lines, "")):
                size = size + len(line) if held else len(line)
                held.append(line)
                if size > limits.ROW_CHARACTERS:
                    return
                yield _doubled(line) if self.quote == "backslash" else line

        csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_CHARACTERS))
        number = 1
        while True:
            try:
                for cells in csv.reader(
                    feed(),
                    delimiter=self.separator,
                    quotechar="'" if self.quote == "single" else '"',
                    skipinitialspace=self.padded,
                    strict=True,
                ):
                    yield number, cells, held
                    number += len(held)
                    held = []
                return
            except csv.Error:
                yield number, None, held[:1]
                again.extendleft(reversed(held[1:]))
                number, held = number + 1, []


def is_quoted(cell: str) -> bool:
    return _QUOTED.fullmatch(cell.strip()) is not None


def unquoted(cell: str) -> str:
    return cell.strip()[1:-1].replace('""', '"') if is_quoted(cell) else cell


def _doubled(line: str) -> str:
    return _ESCAPE.sub(lambda match: '""' if match[1] == '"' else "\\", line)
