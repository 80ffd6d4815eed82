"""Writes predictions: as JSON, or beside the user's own columns for a spreadsheet."""

import contextlib
import dataclasses
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self, TextIO

from nlptrials import console
from nlptrials.data.examples import named, texts_of
from nlptrials.data.user_files.columns import Texts
from nlptrials.data.user_files.origins import other_columns
from nlptrials.data.user_files.rows import Chunk
from nlptrials.errors import UserError
from nlptrials.files import expanded
from nlptrials.inference.explain import heaviest_words
from nlptrials.inference.predictor import Predictor
from nlptrials.io.outputs import Kept, Output
from nlptrials.io.tables.cells import json_line, unused_names
from nlptrials.io.tables.dialect import ONE_COLUMN, Dialect
from nlptrials.io.tables.opening import suffix_of
from nlptrials.io.tables.table import Table
from nlptrials.io.tables.writers import delimited_writer, workbook_writer
from nlptrials.tasks.base import Prediction, Task

Write = Callable[[Chunk, list[Prediction]], None]

SPREADSHEETS = (".csv", ".tsv", ".xlsx")
SUFFIXES = (*SPREADSHEETS, ".jsonl", ".ndjson", ".json", ".txt", "")
TEXT_IN_A_CELL = 100  # Characters of each of the nearest rows.


@dataclasses.dataclass(frozen=True)
class Destination:
    output: Output | None  # None for standard output.
    one_document: bool = False
    logits: bool = False
    explain: bool = False

    @classmethod
    def of(
        cls, out: Path | None, keep: Iterable[Kept], one_document: bool, logits: bool, explain: bool
    ) -> Self:
        """Refuses an unknown format, and a path at which something would be lost."""
        if out and (out.suffix.lower() not in SUFFIXES or expanded(out).is_dir()):
            raise UserError(f"--out is {out}. Name a .csv, .tsv, .xlsx, .jsonl or .json file.")
        return cls(Output.file(out, keep) if out else None, one_document, logits, explain)

    @property
    def suffix(self) -> str:
        return self.output.path.suffix.lower() if self.output else ""


@contextlib.contextmanager
def text_output(output: Output | None) -> Iterator[TextIO]:
    if output is None:
        yield sys.stdout
    else:
        with output.writing() as draft, draft.open("w", encoding="utf-8", newline="") as file:
            yield file


def result_writer(
    destination: Destination, table: Table, texts: Texts, predictor: Predictor
) -> contextlib.AbstractContextManager[Write]:
    if destination.output and destination.suffix in SPREADSHEETS:
        return _spreadsheet(destination, table, predictor)
    return _json(destination, table, texts)


@contextlib.contextmanager
def _json(destination: Destination, table: Table, texts: Texts) -> Iterator[Write]:
    whole = {parts[0] for parts in texts if len(parts) == 1}
    others = other_columns(table, whole)
    is_array = destination.suffix == ".json" if destination.output else destination.one_document
    numbers = itertools.count()

    def write(chunk: Chunk, predictions: list[Prediction]) -> None:
        rows = zip(chunk.rows, predictions, *chunk.texts, strict=True)
        for (place, cells), prediction, *own in rows:
            number = next(numbers)
            record = {"row": table.number_of(number, place), **named(own), **prediction}
            if others:
                record["columns"] = {name: cells[at] for name, at in others.items()}
            line = json_line(record, (file.encoding or "utf-8").lower() not in ("utf-8", "utf8"))
            if is_array:
                file.write(f",\n{line}" if number else f"\n{line}")
            else:
                file.write(f"{line}\n")
        file.flush()

    with text_output(destination.output) as file:
        if is_array:
            file.write("[")
        yield write
        if is_array:
            file.write("\n]\n")


@contextlib.contextmanager
def _spreadsheet(destination: Destination, table: Table, predictor: Predictor) -> Iterator[Write]:
    output, task = destination.output, predictor.task
    assert output
    shown = cell_format(output, table, task)
    wanted = {
        "prediction": True,
        "confidence": not task.gives_value,
        "accepted": task.decision.abstains,
        "logits": destination.logits,
        "truncated": task.encoder.may_truncate,  # The header is written before any is known.
        "words": destination.explain,
        "nearest": destination.explain and predictor.nearest is not None,
    }
    added = [name for name in wanted if wanted[name]]

    def described(row: Prediction) -> str:
        texts = " / ".join(text[:TEXT_IN_A_CELL] for text in texts_of(row))
        return f"row {row['row']} ({shown(row['gold'])}): {texts}"

    def write(chunk: Chunk, predictions: list[Prediction]) -> None:
        for (_, cells), prediction, *own in zip(chunk.rows, predictions, *chunk.texts, strict=True):
            results = {
                "prediction": shown(task.written_answer(prediction)),
                "confidence": shown(task.confidence(prediction)),
                "accepted": prediction.get("accepted"),
                "logits": prediction.get("logits"),
                "truncated": "truncated" in prediction,
            }
            if destination.explain:
                results["words"] = heaviest_words(own, prediction)
                results["nearest"] = "; ".join(map(described, prediction.get("nearest", ())))
            write_row([*cells, *(results[name] for name in added)])

    with sheet_writer(output, table, task) as write_row:
        if any(table.names):
            write_row([*table.names, *unused_names(added, table.names)])
        yield write


def cell_format(output: Output, table: Table, task: Task) -> Callable[[Any], Any]:
    """Writes an answer or a score as the table writes its own lists and numbers."""
    is_workbook = output.path.suffix.lower() == ".xlsx"
    separator = task.schema.columns.get("label_separator", "|")
    fraction = re.compile(r"-?\d+,\d{1,2}")
    commas = not is_workbook and any(map(fraction.fullmatch, itertools.chain(*table.sample)))

    def shown(value: Any) -> Any:
        if isinstance(value, list):
            return separator.join(value)
        if not isinstance(value, float):
            return value
        rounded = float(f"{value:.6g}")
        return str(rounded).replace(".", ",") if commas else rounded

    return shown


@contextlib.contextmanager
def sheet_writer(output: Output, table: Table, task: Task) -> Iterator[Callable[[list[Any]], None]]:
    """Writes rows of cells, in the table's own dialect where the format has one."""
    is_workbook = output.path.suffix.lower() == ".xlsx"
    with output.writing() as draft:
        dialect = None if is_workbook else _dialect(table, output.path, task)
        with delimited_writer(draft, dialect) if dialect else workbook_writer(draft) as write_row:
            yield write_row


def _dialect(table: Table, path: Path, task: Task) -> Dialect:
    dialect = table.dialect or Dialect()
    if path.suffix.lower() == ".tsv":
        dialect = dataclasses.replace(dialect, separator="\t")
    elif dialect.separator == ONE_COLUMN or suffix_of(table.source) in (".tsv", ".tab"):
        dialect = dataclasses.replace(dialect, separator=",")
    try:
        "".join(task.schema.labels).encode(dialect.encoding)
    except UnicodeError:
        console.say(f"{path} is in UTF-8, as {dialect.encoding} cannot spell the labels.")
        dialect = dataclasses.replace(dialect, encoding=Dialect.encoding)
    return dialect
