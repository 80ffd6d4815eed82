"""Reads CSV, TSV and other delimited text, and plain lines."""

import collections
import dataclasses
import itertools
import statistics
from collections.abc import Iterator

from nlptrials.errors import UserError
from nlptrials.io.tables import marked_lines
from nlptrials.io.tables.cells import excerpt, is_blank
from nlptrials.io.tables.dialect import ONE_COLUMN, Dialect, is_quoted, unquoted
from nlptrials.io.tables.header import Start, data_rows, find_start
from nlptrials.io.tables.own_sheets import without_guards
from nlptrials.io.tables.sniffing import Lines, best_fit, settle_quote
from nlptrials.io.tables.table import Remarks, Row, Table, TableRequest, head

_QUOTING = {
    "double": 'a cell in " quotes is read without them',
    "single": "texts are quoted with '",
    "backslash": "a backslash marks a quote inside a text",
    "none": "quotes are part of the texts",
}


def read_lines(lines: Lines, request: TableRequest) -> Table:
    """One text a line. Blank lines between them count, so that results line up with the file."""

    def read(_: Remarks) -> Iterator[Row]:
        layout = request.layout
        done = (layout.skip_rows or 0) + bool(layout.header)
        for number, line in itertools.islice(enumerate(lines(), 1), done, None):
            if line.strip():
                yield from ((blank, [""]) for blank in range(done + 1, number))
                yield number, [line.rstrip("\r\n")]
                done = number

    notes = [] if request.layout.format else ["each line is one text (data.format)"]
    return Table(request.source, ["text"], read, notes=notes)


def read_delimited(
    lines: Lines, request: TableRequest, encoding: str, named_a_table: bool
) -> Table:
    layout = request.layout

    def past_titles() -> Iterator[str]:
        skipped = layout.skip_rows or 0
        return ("\n" if number < skipped else line for number, line in enumerate(lines()))

    leading = itertools.dropwhile(str.isspace, past_titles())
    sample = [cells[0] for _, cells in head((0, [line]) for line in leading)]
    if not sample:
        raise UserError(
            f"{request.source} has no rows below line {layout.skip_rows}. Lower data.skip_rows."
        )
    fit = best_fit(sample, request)
    is_a_table = named_a_table or fit.named or layout.format or layout.separator
    even = fit.share == 1 and not fit.in_prose and fit.dialect.separator != ONE_COLUMN
    even = even and (len(sample) > 4 or fit.dialect.separator == "\t")
    if request.texts_alone and not (is_a_table or even):
        return read_lines(lines, request)
    advice = "" if fit.named or layout.separator else marked_lines.advice(sample)
    if advice and fit.dialect.separator == ONE_COLUMN and not request.texts_alone:
        raise UserError(
            f"{request.source} has one column, and needs a text and a label on each line. {advice}"
        )

    dialect, notes = fit.dialect, []
    rows = _first_rows(past_titles, dialect, request.source)
    if layout.quote is None:
        width = _usual_width(rows)
        first = next(line for line, cells in rows if len(cells) == width)
        quote = settle_quote(past_titles, dialect, width, first, request.source)
        dialect = dataclasses.replace(dialect, quote=quote)
        rows = _first_rows(past_titles, dialect, request.source)
        # Unlike CSV, TSV is often written with no quoting at all.
        in_doubt = dialect.separator == "\t" and any('\t"' in f"\t{line}" for line in lines())
        if quote != "double" or in_doubt:
            notes.append(f"{_QUOTING[quote]} (data.quote)")
    start = find_start(rows, request, "line")
    if layout.separator is None and not start.is_confirmed:
        found = f"the separator is {dialect.separator!r}"
        alone = dialect.separator == ONE_COLUMN
        notes.insert(0, f"{'there is one column' if alone else found} (data.separator)")
    below = [row for row in rows if row[0] >= start.line]
    body = _Body(past_titles, dialect, start, below, request, advice)
    dialect = dataclasses.replace(
        dialect,
        encoding=encoding,
        line_end=sample[0][len(sample[0].rstrip("\r\n")) :] or "\n",
        quote_all=all(map(is_quoted, dialect.split(sample[0]))),
    )
    names = start.header or [""] * body.width
    table = Table(request.source, names, body.rows, dialect=dialect, notes=notes + start.notes)
    return without_guards(table, request.layout)


def _first_rows(lines: Lines, dialect: Dialect, source: str) -> list[Row]:
    records = dialect.records(lines())
    split = ((n, dialect.split(held[0]) if cells is None else cells) for n, cells, held in records)
    if rows := head(row for row in split if not is_blank(row[1])):
        return rows
    raise UserError(f"{source} has only empty cells. Export it again.")


def _usual_width(rows: list[Row]) -> int:
    widths = collections.Counter(len(cells) for _, cells in rows)
    return max(widths, key=lambda width: (width > 1, widths[width]))


class _Body:
    """The rows below the header, each checked against the table's width."""

    def __init__(
        self,
        lines: Lines,
        dialect: Dialect,
        start: Start,
        sample: list[Row],
        request: TableRequest,
        advice: str,
    ) -> None:
        self.advice = advice  # For a file that may be no table at all.
        self.lines, self.dialect, self.start, self.request = lines, dialect, start, request
        self.usual = _usual_width(sample) if sample else 0
        self.width = len(start.header) if start.header else self.usual
        regular = [start.header or [], *(cells for _, cells in sample if len(cells) == self.width)]
        self.used = max(
            (at + 1 for cells in regular for at, cell in enumerate(cells) if cell.strip()),
            default=0,
        )
        self.edges = {cells[at] for cells in regular[1:] for at in (0, -1)} - {""}
        whole = [cells for cells in regular[1:] if cells[-1].strip()]
        # In `label;text`, a further separator can only be part of the text.
        self.ends_in_text = (
            len(whole) * 5 > len(sample)
            and statistics.median(len(cells[-1].split()) for cells in whole) > 2
            and not any(len(cell.split()) > 2 for cells in whole for cell in cells[:-1])
        )

    def rows(self, remarks: Remarks) -> Iterator[Row]:
        return data_rows(self._checked(remarks), self.start.header, remarks)

    def _checked(self, remarks: Remarks) -> Iterator[Row]:
        for number, cells, held in self.dialect.records(self.lines()):
            if number < self.start.line:
                continue
            if cells is not None and not (cells and cells[0].isalnum()) and is_blank(cells):
                continue
            if len(held) > 1 and self._swallows_rows(held):
                remarks.add(
                    "a quoted text runs over lines that each look like a row. If they are rows, "
                    "remove the quote or set data.quote to none.",
                    number,
                )
            if cells is None or len(cells) != self.width:
                cells = self._mended(number, cells, held, remarks)
            if cells is not None:
                yield number, cells

    def _swallows_rows(self, held: list[str]) -> bool:
        separator = self.dialect.separator
        # A real text often has two lines with a comma each. So two lines count as rows only if
        # the cells at the break are also seen in the table's first or last column.
        edges = {self.dialect.split(held[0])[-1], self.dialect.split(held[1])[0]}
        likely = separator == "\t" or len(held) * (self.width - 1) > 2 or bool(edges & self.edges)
        even = all(line.count(separator) == self.width - 1 for line in held)
        return likely and even and not self.request.layout.quote

    def _mended(
        self, number: int, cells: list[str] | None, held: list[str], remarks: Remarks
    ) -> list[str] | None:
        if held[0].strip() == "```":  # The end of a table that was copied from Markdown.
            return None
        if cells is None:
            bare = self.dialect.split(held[0])
            if len(bare) == self.width and self.dialect.quote == "double":
                remarks.add("a quote that does not enclose its cell is kept as text.", number)
                return list(map(unquoted, bare))
            fault = "a quote is not closed, or is not doubled inside a quoted text"
        elif self.used <= len(cells) < self.width:
            return cells + [""] * (self.width - len(cells))
        elif len(cells) > self.width and is_blank(cells[self.width :]):
            if len(cells) != self.usual:
                remarks.add("has extra, empty cells at its end, which are ignored.", number)
            return cells[: self.width]
        elif len(cells) > self.width and self.request.layout.bad_rows == "trim":
            remarks.add("has extra cells at its end, which are ignored (data.bad_rows).", number)
            return cells[: self.width]
        elif len(cells) > self.width and self.ends_in_text and self._is_bare(cells, held):
            remarks.add("has a separator in its last column, which is kept as text.", number)
            return self.dialect.split(held[0], self.width - 1)
        else:
            fault = f"the row has {len(cells)} of the table's {self.width} cells"
            if len(cells) > self.width:
                fault = f"the row has {len(cells)} cells, and the table {self.width} columns"
        if self.request.layout.bad_rows == "skip":
            remarks.add("does not fit the table, and is left out (data.bad_rows).", number)
            remarks.skipped.append(number)
            return None
        too_long = cells is not None and len(cells) > self.width
        trim = ", or to trim to keep the row without its last cells" if too_long else ""
        raise UserError(
            f"{self.request.source}, line {number}: {fault}: {excerpt(held[0].strip())}. Correct "
            f"the row (quote a text that holds the separator), or set data.bad_rows to skip{trim}. "
            "If the table is misread, set data.separator, data.quote or data.skip_rows."
            + (f" {self.advice}" if self.advice else "")
        )

    def _is_bare(self, cells: list[str], held: list[str]) -> bool:
        return len(held) == 1 and cells == self.dialect.split(held[0])
