"""Finds a table's header and first data row, and drops repeated headers and totals."""

import collections
import dataclasses
import re
import statistics
from collections.abc import Iterable, Iterator

from nlptrials.errors import UserError
from nlptrials.io.tables import limits, names
from nlptrials.io.tables.cells import DATE, NUMBER, as_text, excerpt, fold, fold_name, listing, tidy
from nlptrials.io.tables.table import Remarks, Row, TableRequest

TITLE_ROWS = 30
_NAMING = re.compile("|".join(rf"\b{name}\b" for name in sorted(names.KNOWN)))
SUMS = ("total", "totals", "grand total", "sum", "summe", "gesamt")
MEANS = ("average", "mean")  # These can be whole reviews, so the row needs an empty cell too.


@dataclasses.dataclass(frozen=True)
class Start:
    line: int  # Data starts on or after it.
    header: list[str] | None
    notes: list[str]
    is_confirmed: bool = False  # The columns that were asked for are there, so it is no guess.


def find_start(sample: list[Row], request: TableRequest, unit: str) -> Start:
    """`sample` holds the first rows that are not blank, past any `skip_rows`."""
    layout = request.layout
    limits.check_columns(request.source, max(len(cells) for _, cells in sample))
    lines = [line for line, _ in sample]
    rows = [[as_text(cell)[:300] for cell in cells] for _, cells in sample]
    at, vote = 0, -1.0
    if layout.header is not False:
        at, vote = _likeliest_header(rows, lines, request)
    headed = vote >= 1 if layout.header is None else layout.header
    if vote < 1:
        at = 0 if layout.skip_rows is not None else _titles_above_data(rows, lines)
        vote = _Columns(rows).vote(at, request.wanted)
    if layout.header is None and not headed and vote > -0.5 and len(rows[at]) > 1:
        raise UserError(
            f"{request.source}, {unit} {lines[at]}: {excerpt(', '.join(rows[at]))} could be the "
            "names of the columns, or data. Set data.header to true or false."
        )
    notes = []
    if at:
        title = excerpt(" ".join(filter(None, rows[0])))
        notes.append(f"the table starts on {unit} {lines[at]}, below {title} (data.skip_rows)")
    is_confirmed = (
        headed and bool(request.wanted) and request.wanted <= set(map(fold_name, rows[at]))
    )
    if layout.header is None and not is_confirmed:
        found = listing(filter(None, map(tidy, rows[at])), 6)
        verdict = f"names the columns {found}" if headed else "is data, not a header"
        notes.append(f"{unit} {lines[at]} {verdict} (data.header)")
    header = [as_text(cell) for cell in sample[at][1]] if headed else None
    return Start(lines[at] + headed, header, notes, is_confirmed)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _likeliest_header(
    rows: list[list[str]], lines: list[int], request: TableRequest
) -> tuple[int, float]:
    columns = _Columns(rows)
    usual = statistics.median_low(map(_filled, rows))
    votes: dict[int, float] = {}
    for at, cells in enumerate(rows[: TITLE_ROWS if request.layout.skip_rows is None else 1]):
        folded = {fold_name(cell) for cell in cells}
        known = len(folded & (names.KNOWN | request.wanted))
        sparser = all(_filled(above) < _filled(cells) for above in rows[:at])
        apart = at > 0 and lines[at] - lines[at - 1] > 1 and "\n" not in "".join(rows[at - 1])
        is_a_title = _filled(cells) == 1 < usual and cells[0].strip()
        below_titles = sparser or apart or (known > 1 and max(votes.values(), default=0) < 3)
        if below_titles and not is_a_title and (not at or known or _filled(cells) > 1):
            votes[at] = columns.vote(at, request.wanted)
    return max(votes.items(), key=lambda item: item[1], default=(0, -1.0))


def _titles_above_data(rows: list[list[str]], lines: list[int]) -> int:
    """How many title rows lie above a table with no header. A gap or a marker must show them."""
    lone = next((at for at, cells in enumerate(rows[:TITLE_ROWS]) if _filled(cells) > 1), 0)
    apart = lone and lines[lone] - lines[lone - 1] > 1 and "\n" not in "".join(rows[lone - 1])
    apart = apart or all(cells[0].startswith(("# ", "```", "sep=")) for cells in rows[:lone])
    return lone if apart and all(cells[0].strip() for cells in rows[:lone]) else 0


class _Columns:
    """Scores how much a row looks like a header, by comparing it with the rows below."""

    def __init__(self, rows: list[list[str]]) -> None:
        self.rows = [[fold(cell) for cell in cells[:50]] for cells in rows]

    def vote(self, at: int, wanted: frozenset[str]) -> float:
        """Positive for a header, negative for data."""
        cells = self.rows[at]
        if len(cells) > 1 and [cell for cell in cells if cell] in (
            [str(number) for number in range(len(cells) - skipped)] for skipped in (0, 1)
        ):  # What pandas calls columns that have no names.
            return 1 if len(cells) > 2 or cells[0] else -1
        below = [row for row in self.rows[at + 1 :] if row != cells]
        votes = [
            _vote(cell, [row[index] for row in below if index < len(row) and row[index]], wanted)
            for index, cell in enumerate(cells)
            if cell
        ]
        if sum(vote for vote in votes if vote > 1) >= 3:  # Known names outweigh one like 2024.
            return sum(vote for vote in votes if vote > 0)
        return sum(votes) if len(cells) > 1 or max(votes, default=0) > 1 else -1


def _is_figure(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or DATE.fullmatch(cell))


def _vote(cell: str, below: list[str], wanted: frozenset[str]) -> float:
    counts = collections.Counter(below)
    if fold_name(cell) in names.KNOWN | wanted:
        if counts[cell] * 10 > len(below):  # A class may be called `question`.
            return -0.5
        return 3 if fold_name(cell) in wanted else 1.5
    if cell in counts or _is_figure(cell):
        return -2
    first = below[:50]
    if first and sum(map(_is_figure, first)) > 0.7 * len(first):
        return 1
    if len(below) > 3 and list(counts.values()).count(1) <= 0.25 * len(below):
        return 0.75  # The column repeats a few labels, and this cell is not one of them.
    words = len(cell.split())
    if words > 3 or cell.endswith((".", "!", "。")):
        return -0.5
    is_prose = first and statistics.median(map(len, first)) > 1.5 * len(cell)
    return 0.5 if is_prose and (words == 1 or _NAMING.search(cell)) else 0


def data_rows(rows: Iterable[Row], header: list[str] | None, remarks: Remarks) -> Iterator[Row]:
    """Leave out the header where files were joined, and a row of totals at the end."""
    repeated = [tidy(name) for name in header] if header else []
    last = None
    for row in rows:
        if header and len(header) > 1 and row[1][1] == header[1] and _tidied(row) == repeated:
            remarks.add("repeats the header, and is left out.", row[0])
            remarks.skipped.append(row[0])
            continue
        if last:
            yield last
        last = row
    if last:
        first, *rest = [cell for cell in _tidied(last) if cell] or [""]
        words: tuple[str, ...] = SUMS if rest else ()
        if "" in _tidied(last):
            words = SUMS + MEANS
        if header and first.casefold().rstrip(":") in words and all(map(NUMBER.fullmatch, rest)):
            remarks.add("is a row of totals, and is left out.", last[0])
        else:
            yield last


def _tidied(row: Row) -> list[str]:
    return [tidy(as_text(cell)) for cell in row[1]]
