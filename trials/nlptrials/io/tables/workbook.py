"""Reads one sheet of an xlsx workbook. Formulas give their saved results, and nothing runs."""

import contextlib
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nlptrials.errors import UserError
from nlptrials.io.tables import limits, names
from nlptrials.io.tables.cells import fold, fold_name, is_blank, listing
from nlptrials.io.tables.header import TITLE_ROWS, data_rows, find_start
from nlptrials.io.tables.own_sheets import without_guards
from nlptrials.io.tables.table import Remarks, Row, Table, TableRequest, head

SHEET_ROWS = 1_048_576


def read_workbook(path: Path, request: TableRequest, stack: contextlib.ExitStack) -> Table:
    import openpyxl

    with _explained(request.source):
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        limits.check_expansion(request.source, path.stat().st_size, unpacked)
        file = stack.enter_context(path.open("rb"))
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        stack.callback(book.close)
    sheet, notes = _choose_sheet(book.worksheets, request)
    source = f"{request.source}, sheet {listing([sheet.title])}"
    sample = head(_rows(sheet, request))
    if not sample:
        raise UserError(f"{source} has no rows. Set data.sheet, or lower data.skip_rows.")
    start = find_start(sample, request, "row")
    width = max([len(start.header or []), *(len(c) for line, c in sample if line >= start.line)])
    header = start.header and start.header + [""] * (width - len(start.header))

    def padded(remarks: Remarks) -> Iterator[Row]:
        size = 0
        for line, cells in _rows(sheet, request):
            # Cells share their texts, so the rows can be far larger than the unpacked file.
            size += sum(len(cell) for cell in cells if isinstance(cell, str))
            limits.check_expansion(source, unpacked, size)
            if line >= start.line:
                if len(cells) > width:
                    remarks.add("has cells to the right of the table, which are ignored.", line)
                yield line, (cells + [None] * width)[:width]

    def read(remarks: Remarks) -> Iterator[Row]:
        return data_rows(padded(remarks), header, remarks)

    table = Table(source, header or [""] * width, read, "row", notes=notes + start.notes)
    # A spreadsheet keeps them when it saves a CSV as a workbook.
    return without_guards(table, request.layout)


def _choose_sheet(sheets: list[Any], request: TableRequest) -> tuple[Any, list[str]]:
    given = request.layout.sheet
    found = [sheet for sheet in sheets if given is None or fold(sheet.title) == fold(given)]
    if given is None and len(found) > 1:
        ranks = [_likelihood(sheet, request) for sheet in sheets]
        found = [sheet for sheet, rank in zip(sheets, ranks, strict=True) if rank == max(ranks)]
    if len(found) != 1:
        cause = f"has no sheet {given!r}" if given else "has several sheets that could be the data"
        titles = listing(sheet.title for sheet in found or sheets)
        raise UserError(f"{request.source} {cause}. Set data.sheet to one of: {titles}.")
    guessed = given is None and len(sheets) > 1
    return found[0], [f"the data is on this one of {len(sheets)} sheets (data.sheet)"] * guessed


def _likelihood(sheet: Any, request: TableRequest) -> tuple[bool, ...]:
    """Signs that a sheet holds the data, the strongest first."""
    rows = [cells for _, cells in itertools.islice(_rows(sheet, request), TITLE_ROWS)]
    folded = [{fold_name(cell[:100]) for cell in row if isinstance(cell, str)} for row in rows]
    wanted = any(request.wanted and request.wanted <= row for row in folded)
    known = any(row & names.OF_TEXT and len(row & names.KNOWN) > 1 for row in folded)
    is_a_table = sum(len(cells) > 1 for cells in rows) > 1
    return bool(rows), sheet.sheet_state == "visible", wanted, wanted or known, is_a_table


def _rows(sheet: Any, request: TableRequest) -> Iterator[Row]:
    """The rows that are not blank, without their empty last cells."""
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # Some programs record a size that leaves rows out.
    rows = enumerate(sheet.iter_rows(values_only=True), 1)
    while True:
        with _explained(request.source):
            chunk = list(itertools.islice(rows, 256))
        if not chunk:
            return
        if chunk[-1][0] > SHEET_ROWS:
            raise UserError(f"{request.source} has more rows than a sheet can. Save it as CSV.")
        for line, values in chunk:
            cells = [unescape(cell) if isinstance(cell, str) else cell for cell in values]
            while cells and cells[-1] in (None, ""):
                cells.pop()
            if line > (request.layout.skip_rows or 0) and not is_blank(cells):
                if sum(len(c) for c in cells if isinstance(c, str)) > limits.ROW_CHARACTERS:
                    raise limits.row_too_long(f"{request.source}, row {line}")
                yield line, cells


@contextlib.contextmanager
def _explained(source: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # About styles, which we do not read.
            yield
    except UserError:
        raise
    except Exception as error:  # openpyxl passes on whatever zipfile or its XML parser raises.
        raise UserError(
            f"{source} is a damaged workbook or zip archive ({type(error).__name__}). Save it "
            "again, or as CSV."
        ) from error
