"""Writes rows for a spreadsheet, such that no cell can run as a formula."""

import contextlib
import csv
import datetime
import decimal
import io
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from nlptrials import console
from nlptrials.errors import UserError
from nlptrials.io.tables.cells import as_text
from nlptrials.io.tables.dialect import Dialect
from nlptrials.io.tables.guards import guarded
from nlptrials.io.tables.workbook import SHEET_ROWS

Write = Callable[[list[Any]], None]

CELL_CHARACTERS = 32_767
_NOT_XML = re.compile(r"[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def line_format(dialect: Dialect) -> Callable[[list[str]], str]:
    """Always uses double quotes. A spreadsheet knows no others, and could run part of a cell."""
    # csv keeps its default line end, CR LF, so that it quotes a cell that holds either character.
    formatter = csv.writer(
        SimpleNamespace(write=str),  # So that writerow returns the line.
        delimiter=dialect.separator,
        quoting=csv.QUOTE_ALL if dialect.quote_all else csv.QUOTE_MINIMAL,
    )
    return lambda cells: formatter.writerow(cells).removesuffix("\r\n") + dialect.line_end


@contextlib.contextmanager
def delimited_writer(path: Path, dialect: Dialect) -> Iterator[Write]:
    guards, line_of = 0, line_format(dialect)

    def inert(text: str) -> str:
        nonlocal guards
        safe = guarded(text)
        guards += safe != text
        return safe

    def write(cells: list[Any]) -> None:
        file.write(line_of([inert(as_text(cell)) for cell in cells]))

    with path.open("w", encoding=dialect.encoding, newline="") as file:
        yield write
    if guards:
        console.say(
            f"Put ' before {guards:,} cell(s) that a spreadsheet could run as a formula. nlptrials "
            "knows this file by its added columns, and reads those cells without it."
        )


@contextlib.contextmanager
def workbook_writer(path: Path) -> Iterator[Write]:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("predictions")
    rows = 0

    def cell(value: Any) -> Any:
        if _fits_a_cell(value):
            return value
        text = _NOT_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", as_text(value))
        if len(text) > CELL_CHARACTERS:
            raise UserError(
                f"Row {rows:,} has a text longer than the {CELL_CHARACTERS:,} characters that an "
                "xlsx cell holds. Write to .csv or .jsonl."
            )
        typed = WriteOnlyCell(sheet, text)
        typed.data_type = "s"  # Otherwise a text that starts with = is saved as a formula.
        return typed if text else None

    def write(cells: list[Any]) -> None:
        nonlocal rows
        rows += 1
        if rows > SHEET_ROWS:
            raise UserError(f"A sheet holds {SHEET_ROWS:,} rows. Write to .csv or .jsonl.")
        sheet.append([cell(value) for value in cells])

    try:
        yield write
    finally:
        # Only saving removes the sheet's temporary file. On a full disk, openpyxl would leave its
        # zip open, to fail again with a traceback when it is collected.
        book.save(zipped := io.BytesIO())
    path.write_bytes(zipped.getbuffer())


def _fits_a_cell(value: Any) -> bool:
    if isinstance(value, datetime.datetime | datetime.time):
        return value.tzinfo is None
    if isinstance(value, int):
        return abs(value) < 10**15  # A sheet keeps 15 digits.
    if isinstance(value, float | decimal.Decimal):
        return math.isfinite(value)
    return isinstance(value, datetime.date)
