"""Works out a delimited file's separator and quote character."""

import collections
import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator

from nlptrials.config.data import Quote
from nlptrials.errors import UserError
from nlptrials.io.tables import names
from nlptrials.io.tables.cells import fold_name, is_blank
from nlptrials.io.tables.dialect import ONE_COLUMN, Dialect, is_quoted
from nlptrials.io.tables.header import TITLE_ROWS
from nlptrials.io.tables.table import TableRequest

SEPARATORS = ("\t", ";", "|", ",")
QUOTES: tuple[Quote, ...] = ("double", "backslash", "single", "none")
_MARKS: dict[Quote, str] = {"backslash": '\\"', "single": "'"}

Lines = Callable[[], Iterator[str]]


@dataclasses.dataclass(frozen=True)
class Fit:
    """How well a dialect splits the first lines."""

    dialect: Dialect
    named: bool  # It finds a row of column names.
    share: float  # Of the rows, those that have the usual number of cells.
    in_prose: bool  # The separator looks like punctuation or a decimal mark.

    def rank(self) -> tuple[bool, float, bool, bool]:
        return self.named, self.share, self.dialect.separator == "\t", not self.in_prose


def best_fit(sample: list[str], request: TableRequest) -> Fit:
    """The separator that makes a table of the sample, or else one column."""
    given = request.layout.separator
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\s]*', sample[0], re.IGNORECASE):
        given = given or declared[1]
    if given:
        return _fit(sample, given, request)
    fits = [_fit(sample, s, request) for s in SEPARATORS if any(s in line for line in sample)]
    if all("\t" in line for line in sample if line.strip()):  # Texts hold commas, but no tabs.
        fits = [fit for fit in fits if fit.named or not fit.in_prose or fit is fits[0]]
    fits.sort(key=Fit.rank, reverse=True)
    if fits and fits[0].named:
        return fits[0]
    if fits and all(is_blank(line.split(fits[0].dialect.separator)) for line in sample):
        return fits[0]
    first = fold_name(sample[0]).strip('"')
    named = first in names.OF_TEXT | request.wanted and not is_blank(sample[1:2] or ["-"])
    sure = bool(fits) and fits[0].share == 1 and len(sample) > 4
    prose = bool(fits) and fits[0].in_prose and request.texts_alone and not sure
    if named or prose or not fits or fits[0].share < 0.5:
        return Fit(Dialect(ONE_COLUMN, request.layout.quote or "double"), named, 1.0, False)
    if len(fits) > 1 and fits[0].rank() == fits[1].rank():
        one, other = (fit.dialect.separator for fit in fits[:2])
        raise UserError(
            f"{request.source}, line 1: both {one!r} and {other!r} split the rows evenly. "
            "Set data.separator to the one between the columns."
        )
    return fits[0]


def _fit(sample: list[str], separator: str, request: TableRequest) -> Fit:
    split = [line for line in sample if separator in line]
    # An empty cell, or one with a quoted separator, need not have the space.
    spaced = sum(line.partition(separator)[2].startswith((" ", '"')) for line in split)
    quotes = [request.layout.quote] if request.layout.quote else QUOTES
    fits = []
    for quote in quotes:
        dialect = Dialect(separator, quote)
        padded = separator != " " and spaced > 0.7 * len(split) and _is_padded(sample, dialect)
        dialect = dataclasses.replace(dialect, padded=padded)
        records = [cells for _, cells, _ in dialect.records(sample)]
        rows = [cells for cells in records if cells and not is_blank(cells)]
        widths = collections.Counter(len(cells) for cells in rows if len(cells) > 1)
        share = max(widths.values(), default=0) / max(len(rows) + records.count(None), 1)
        decimal = separator == "," and all(re.search(r"\d,\d", line) for line in split)
        named = any(
            _names_columns(cells, request) and (at == 0 or _is_split(rows[at + 1 :]))
            for at, cells in enumerate(rows[:TITLE_ROWS])
        )
        fits.append(Fit(dialect, named, share, padded or decimal))
        if quote == "double" and not widths and None not in records:
            break  # The separator is only ever inside quotes.
    return max(fits, key=lambda fit: fit.share)


def _is_split(rows: list[list[str]]) -> bool:
    return sum(len(cells) > 1 for cells in rows) * 2 > len(rows)


def _is_padded(sample: list[str], dialect: Dialect) -> bool:
    rows = [cells for _, cells, _ in dialect.records(sample) if cells and len(cells) > 1]
    bare = [[cell for cell in cells[1:] if dialect.separator not in cell] for cells in rows]
    spaced = sum(bool(cells) and all(cell[:1] in ("", " ") for cell in cells) for cells in bare)
    after_quote = any(f'"{dialect.separator} ' in line for line in sample)
    return spaced > 0.7 * len(rows) or (not rows and after_quote)


def _names_columns(cells: list[str], request: TableRequest) -> bool:
    folded = [fold_name(cell[:100]).strip("\"'") for cell in cells]
    hits = sum(name in names.KNOWN or name in request.wanted for name in folded)
    return hits > 1 or (hits == 1 and len(cells) > 1 and not request.wanted.isdisjoint(folded))


def settle_quote(lines: Lines, dialect: Dialect, width: int, start: int, source: str) -> Quote:
    """Choose the quoting under which the file, from line `start` on, is most regular."""

    def misfits(quote: Quote, most: float) -> tuple[int, int | None]:
        return _misfits(lines(), dataclasses.replace(dialect, quote=quote), width, start, most)

    if width == 1:
        return "double"
    faults, spans = misfits("double", float("inf"))
    quote: Quote = "double"
    for other, mark in _MARKS.items():
        if faults and any(mark in line for line in lines()):
            fewer = misfits(other, faults)[0]
            if fewer < faults:
                faults, quote = fewer, other
    if quote == "double" and _single_quoted(lines(), dialect) and misfits("single", 0)[0] <= faults:
        return "single"
    bare = misfits("none", faults)[0]
    if quote != "double" and bare >= faults:
        return quote
    if bare > faults or not _quotes_are_text(lines(), dialect):
        return "double"
    if spans and bare == faults:
        raise UserError(
            f"{source}, line {spans}: a quote opens here and closes on a later line, yet each line "
            "is a whole row. Set data.quote to none if the quotes are part of the texts, or to "
            "double if this is one text."
        )
    return "none"


def _misfits(
    lines: Iterable[str], dialect: Dialect, width: int, start: int, most: float
) -> tuple[int, int | None]:
    """Count irregular rows, up to just past `most`. Also the first row of several lines."""
    count, spans = 0, None
    for number, cells, held in dialect.records(lines):
        if cells is not None and len(cells) == width:
            spans = spans or (number if len(held) > 1 else None)
        elif number + len(held) > start and (cells is None or not is_blank(cells)):
            count += 1
            if count > most:
                break
    return count, spans


def _single_quoted(lines: Iterator[str], dialect: Dialect) -> bool:
    """Whether the first rows were written with ' as the quote character."""
    rows = [dialect.split(line) for line, _ in zip(lines, range(200), strict=False) if line.strip()]
    quoted = [[cell for cell in cells if re.fullmatch(r"'.*'", cell)] for cells in rows]
    doubled = any("''" in cell[1:-1] for cells in quoted for cell in cells)
    return doubled or sum(map(bool, quoted)) * 2 > len(rows)


def _quotes_are_text(lines: Iterable[str], dialect: Dialect) -> bool:
    """Whether the file's quotes are mostly of a kind that no CSV writer would leave."""
    stray = proper = 0
    opens = by_a_program = False
    for number, line in enumerate(lines):
        for cell in dialect.split(line) if '"' in line else ():
            opens = opens or cell.startswith('"')
            if is_quoted(cell):
                proper += 1
                by_a_program = by_a_program or number == 0 or '""' in cell.strip()[1:-1]
            elif '"' in cell:
                stray += 1
    return opens and stray > 0 and not (by_a_program and proper >= stray)
