"""Writes predictions: as JSON, or beside the user's own columns for a spreadsheet."""

import contextlib
import dataclasses
import itertools
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from nlptrials import console
from nlptrials.data.examples import named
from nlptrials.data.user_files.columns import Texts
from nlptrials.data.user_files.rows import Chunk
from nlptrials.errors import UserError
from nlptrials.files import replacing
from nlptrials.io.tables.cells import as_text, fold
from nlptrials.io.tables.dialect import ONE_COLUMN, Dialect
from nlptrials.io.tables.opening import suffix_of
from nlptrials.io.tables.table import Table
from nlptrials.io.tables.writers import delimited_writer, workbook_writer
from nlptrials.tasks.base import Prediction, Task

Write = Callable[[Chunk, list[Prediction]], None]

SPREADSHEETS = (".csv", ".tsv", ".xlsx")
SUFFIXES = (*SPREADSHEETS, ".jsonl", ".ndjson", ".json", ".txt", "")
# JSON allows these line breaks inside a string, but many readers of lines do not.
_BREAKS = {ord(c): f"\\u{ord(c):04x}" for c in "\x85\u2028\u2029"}


@dataclasses.dataclass(frozen=True)
class Destination:
    path: Path | None  # None for standard output.
    one_document: bool = False
    logits: bool = False

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower() if self.path else ""

    def check(self, file: str | None) -> None:
        """Refuse an unknown format, or a path that is the input `file` itself."""
        if self.path is None:
            return
        if self.suffix not in SUFFIXES or self.path.is_dir():
            raise UserError(
                f"--out is {self.path}. Name a .csv, .tsv, .xlsx, .jsonl or .json file."
            )
        if file and os.path.exists(file) and self.path.exists() and self.path.samefile(file):
            raise UserError(f"--out is {self.path}, the input itself. Name another file.")


@contextlib.contextmanager
def text_output(path: Path | None) -> Iterator[TextIO]:
    if path is None:
        yield sys.stdout
    else:
        with _output_path(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            yield file


@contextlib.contextmanager
def _output_path(path: Path) -> Iterator[Path]:
    if path.is_symlink() or (path.exists() and not path.is_file()):
        yield path  # Such as /dev/stdout, which must not be replaced.
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        yield draft


def result_writer(
    destination: Destination, table: Table, texts: Texts, task: Task
) -> contextlib.AbstractContextManager[Write]:
    if destination.path and destination.suffix in SPREADSHEETS:
        return _spreadsheet(destination.path, table, task, destination.logits)
    return _json(destination, table, texts)


@contextlib.contextmanager
def _json(destination: Destination, table: Table, texts: Texts) -> Iterator[Write]:
    whole = {parts[0] for parts in texts if len(parts) == 1}
    others: dict[str, int] = {}
    for at, name in enumerate(table.names):
        if at not in whole:
            others[_unused(name or str(at), list(others))] = at
    is_array = destination.suffix == ".json" or (destination.one_document and not destination.path)
    numbers = itertools.count()

    def write(chunk: Chunk, predictions: list[Prediction]) -> None:
        for (_, cells), prediction, *own in zip(chunk.rows, predictions, *chunk.texts, strict=True):
            number = next(numbers)
            record = {"row": number, **named(own), **prediction}
            if others:
                record["columns"] = {name: cells[at] for name, at in others.items()}
            line = _dumped(record, file.encoding)
            file.write(("," if number else "") + "\n" + line if is_array else line + "\n")
        file.flush()

    with text_output(destination.path) as file:
        file.write("[" * is_array)
        yield write
        file.write("\n]\n" * is_array)


def _dumped(record: dict[str, Any], encoding: str | None) -> str:
    escape = (encoding or "utf-8").lower() not in ("utf-8", "utf8")
    try:
        line = json.dumps(record, ensure_ascii=escape, allow_nan=False, default=as_text)
    except ValueError:  # JSON has no NaN.
        plain = json.loads(json.dumps(record, default=as_text), parse_constant=lambda _: None)
        line = json.dumps(plain, ensure_ascii=escape)
    return line if line.isascii() else line.translate(_BREAKS)


def _unused(name: str, taken: list[str]) -> str:
    folded = set(map(fold, taken))
    candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(candidate for candidate in candidates if fold(candidate) not in folded)


@contextlib.contextmanager
def _spreadsheet(path: Path, table: Table, task: Task, logits: bool) -> Iterator[Write]:
    is_workbook = path.suffix.lower() == ".xlsx"
    separator = task.schema.columns.get("label_separator", "|")
    fraction = re.compile(r"-?\d+,\d{1,2}")
    commas = not is_workbook and any(map(fraction.fullmatch, itertools.chain(*table.sample)))
    wanted = {"prediction": True, "confidence": not task.gives_value, "logits": logits}
    added = [name for name in wanted if wanted[name]]

    def shown(value: Any) -> Any:
        if isinstance(value, list):
            return separator.join(value)
        if not isinstance(value, float):
            return value
        rounded = float(f"{value:.6g}")
        return str(rounded).replace(".", ",") if commas else rounded

    def write(chunk: Chunk, predictions: list[Prediction]) -> None:
        for (_, cells), prediction in zip(chunk.rows, predictions, strict=True):
            results = {
                "prediction": shown(task.answer_of(prediction)),
                "confidence": shown(task.confidence(prediction)),
                "logits": prediction.get("logits"),
            }
            write_row([*cells, *(results[name] for name in added)])

    with _output_path(path) as draft:
        dialect = None if is_workbook else _dialect(table, path, task)
        with delimited_writer(draft, dialect) if dialect else workbook_writer(draft) as write_row:
            if any(table.names):
                write_row([*table.names, *(_unused(name, table.names) for name in added)])
            yield write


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
