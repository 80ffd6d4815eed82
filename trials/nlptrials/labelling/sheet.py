"""The output of `label`: the user's own table, with its labels.

It is the only record. Each change writes the whole file anew and puts it in place, so whatever
stops the process, the file is whole and has every label that was confirmed.
"""

import codecs
import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nlptrials import console
from nlptrials.config.data import DataConfig, Layout
from nlptrials.data.examples import Schema
from nlptrials.data.user_files.columns import find, find_texts, flattened
from nlptrials.data.user_files.loading import open_train
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache
from nlptrials.io.outputs import Kept, Output
from nlptrials.io.tables.cells import as_text, fold, is_blank, listing
from nlptrials.io.tables.dialect import Dialect
from nlptrials.io.tables.guards import guarded
from nlptrials.io.tables.opening import open_table
from nlptrials.io.tables.own_copy import TableCopy
from nlptrials.io.tables.own_sheets import LABEL_COLUMNS, MODEL, PERSON, labeller_columns
from nlptrials.io.tables.table import Table
from nlptrials.io.tables.writers import line_format
from nlptrials.labelling.matching import same_rows

SUFFIXES = (".csv", ".tsv")
MOST_ROWS = 200_000


@dataclasses.dataclass(frozen=True)
class Mark:
    """A row's cells that labelling writes. A labeller with no label means that it was skipped."""

    label: str
    by: str
    drawn: str

    @property
    def by_person(self) -> bool:
        return fold(self.by) == PERSON

    @property
    def by_model(self) -> bool:
        return fold(self.by).startswith(MODEL.strip())


@dataclasses.dataclass
class Cells(TableCopy):
    """It knows what its columns are."""

    separator: str
    texts: list[int]
    marks: tuple[int, int, int]  # The columns of a Mark.


class Sheet:
    def __init__(self, output: Output, cells: Cells) -> None:
        self.path, self.cells, self._output = output.path, cells, output
        self._line_of = line_format(Dialect(cells.separator))
        self._lines = [self._encoded(row) for row in (cells.names, *cells.rows)]
        self._saved = self._version()

    def mark(self, row: int) -> Mark:
        return Mark(*(self.cells.rows[row][at] for at in self.cells.marks))

    def other_cells(self, row: int) -> list[tuple[str, str]]:
        """The names and cells of the columns that are neither text nor labelling's own."""
        used = {*self.cells.texts, *self.cells.marks}
        named = enumerate(zip(self.cells.names, self.cells.rows[row], strict=True))
        return [(name, cell) for at, (name, cell) in named if at not in used and cell]

    def content(self) -> bytes:
        return _joined(self._lines)

    def save(self, marks: Mapping[int, Mark]) -> None:
        """If this raises, neither the file nor the sheet has changed."""
        rows, lines = {}, self._lines.copy()
        for row, mark in marks.items():
            rows[row] = self.cells.rows[row].copy()
            for at, cell in zip(self.cells.marks, dataclasses.astuple(mark), strict=True):
                rows[row][at] = cell
            lines[1 + row] = self._encoded(rows[row])
        with self._output.writing() as draft:
            draft.write_bytes(_joined(lines))
            if self._version() not in (self._saved, None):
                raise UserError(
                    f"Another program has changed {self.path}, so nothing more is written to it. "
                    "Stop `nlptrials label`, and repeat the command to go on from that file."
                )
        self._output, self._saved, self._lines = Output(self.path), self._version(), lines
        for row, cells in rows.items():
            self.cells.rows[row] = cells
        folder = os.open(self._output.target.parent, os.O_RDONLY)
        with contextlib.suppress(OSError):  # Some network file systems cannot.
            os.fsync(folder)  # So that a power cut does not undo the renaming.
        os.close(folder)

    def _encoded(self, cells: list[str]) -> bytes:
        return self._line_of(list(map(guarded, cells))).encode()

    def _version(self) -> tuple[int, int] | None:
        if not self.path.exists():
            return None
        status = self.path.stat()
        return status.st_mtime_ns, status.st_size


def _joined(lines: list[bytes]) -> bytes:
    return b"".join([codecs.BOM_UTF8, *lines])


def sheet_output(out: Path, data: DataConfig) -> Output:
    if out.suffix.lower() not in SUFFIXES:
        raise UserError(
            f"--out is {out}. Name a .csv or .tsv file, which can be saved at each key."
        )
    inputs = {key: getattr(data, key) for key in ("train", "validation", "test", "unlabeled")}
    kept = [
        Kept(Path(path), f"which is data.{key}, and an input is never changed")
        for key, path in inputs.items()
        if isinstance(path, str)
    ]
    return Output.file(out, kept)


@contextlib.contextmanager
def open_sheet(output: Output, data: DataConfig, schema: Schema, cache: Cache) -> Iterator[Sheet]:
    """Makes it from the train file, or goes on with it. `schema` is the train file's."""
    if len(list(flattened(schema.columns.get("label")))) > 1:
        raise UserError(
            "`label` writes one column of labels, and data.label names several. Join them into "
            "one, with | between a row's labels."
        )
    with open_train(data, cache) as table:
        cells = _of_train(table, schema, output.path)
    output.target.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(output.target.with_name(f".{output.target.name}.lock")).acquire(timeout=0)
    except Timeout:
        raise UserError(
            f"Another `nlptrials label` is writing {output.path}. Use its page, or stop it."
        ) from None
    with lock:
        if output.path.exists():
            with open_table(str(output.path), Layout(header=True), cache) as table:
                cells = _continued(table, cells, str(data.train))
        sheet = Sheet(output, cells)
        sheet.save({})
        yield sheet


def keys_for(sheet: Sheet, data: DataConfig, schema: Schema) -> dict[str, Any]:
    """The `data` keys that have to change for the experiment to train on the sheet."""
    keys: dict[str, Any] = {"train": str(sheet.path)}
    keys |= dict.fromkeys(data.model_dump(include=set(Layout.model_fields), exclude_none=True))
    if data.text is None:
        keys["text"] = schema.columns["text"]
    if data.kind is None:
        keys["kind"] = schema.kind
    return keys


def _of_train(table: Table, schema: Schema, out: Path) -> Cells:
    texts = [at for part in find_texts(table, schema.columns["text"]) for at in part]
    names, rows = list(table.names), _rows(table)
    label = find(table, schema.columns["label"], "label") if "label" in schema.columns else None
    if not any(names):  # The added columns are known by their names, so all need one.
        usual = {texts[0]: "text", label: "label"}
        names = [usual.get(at, f"column_{at}") for at in range(len(names))]
    copy = TableCopy(names, rows, "")
    if label is None:
        [label] = copy.add_columns(["label"])
    by, drawn = labeller_columns(table) or copy.add_columns(LABEL_COLUMNS)
    separator = ";" if table.dialect and table.dialect.separator == ";" else ","
    separator = "\t" if out.suffix.lower() == ".tsv" else separator
    return Cells(copy.names, copy.rows, copy.empty, separator, texts, (label, by, drawn))


def _rows(table: Table) -> list[list[str]]:
    rows = []
    for _, cells in table.rows():
        if not is_blank(cells):  # It would be no row when the sheet is read.
            rows.append(list(map(as_text, cells)))
        if len(rows) > MOST_ROWS:
            raise UserError(
                f"{table.source} has over {MOST_ROWS:,} rows, which is the limit for `label`. "
                "Label a random sample of it."
            )
    return rows


def _continued(table: Table, fresh: Cells, train: str) -> Cells:
    """The sheet as it is, with any rows and labels that the train file has gained since."""
    refusal = f"--out is {table.source}, which exists, and is not a labelling of {train}"
    if table.names[: len(fresh.names)] != fresh.names:
        raise UserError(
            f"{refusal}: its columns do not start with {listing(fresh.names)}. Name another path, "
            "or put its columns back."
        )
    cells = dataclasses.replace(fresh, names=list(table.names), rows=_rows(table))
    others = [at for at in range(len(fresh.names)) if at not in (*fresh.texts, *fresh.marks)]
    found = same_rows(fresh.rows, cells.rows, fresh.texts, others)
    if not any(found):
        raise UserError(f"{refusal}: they have no text in common. Name another path.")
    (label, by, _), filled = cells.marks, 0
    for row, own in zip(fresh.rows, found, strict=True):
        if own is None:
            cells.add_row(dict(enumerate(row)))
        elif row[label].strip() and not (own[label].strip() or own[by].strip()):
            for at in cells.marks:
                own[at] = row[at]
            filled += 1
    if added := found.count(None):
        console.say(f"Added {added:,} row(s) of {train} that {table.source} lacked.")
    if filled:
        console.say(f"Added {filled:,} label(s) of {train} to rows that had none.")
    return cells
