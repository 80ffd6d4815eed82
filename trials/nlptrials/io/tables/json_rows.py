"""Reads JSON Lines, and JSON in the shapes that programs export tables in."""

import itertools
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from nlptrials.errors import UserError
from nlptrials.io.tables import limits
from nlptrials.io.tables.cells import as_text, excerpt, fold_name, listing
from nlptrials.io.tables.header import find_start
from nlptrials.io.tables.squad import squad_rows
from nlptrials.io.tables.table import Remarks, Row, Table, TableRequest, head

Values = Iterator[tuple[int, Any]]  # Each with the line on which it starts.

BLOCK_CHARACTERS = 1 << 16
# Spaces, commas, comments and Markdown's fences.
BETWEEN = re.compile(r"(?:[\s,\x1e\ufeff]+|(?://|#).*\n|```\w*)*")
_SURROGATE = re.compile("[\ud800-\udfff]")


def read_json(path: Path, request: TableRequest, encoding: str) -> Table:
    def values() -> Values:
        with path.open(encoding=encoding) as file:
            yield from _Scanner(file, request.source).rows()

    first = head((line, [value]) for line, value in values())
    if not first:
        raise UserError(f"{request.source} has no rows. Export it again.")
    alone = len(first) == 1 and not any(itertools.islice(values(), 1, 2))
    if alone and (whole := _rows_inside(first[0][1][0], request)):
        return _table(lambda: enumerate(whole, 1), request, "row")
    if isinstance(first[0][1][0], list):
        return _table(lambda: enumerate((value for _, value in values()), 1), request, "row")
    return _table(values, request, "line")


def _table(values: Callable[[], Values], request: TableRequest, unit: str) -> Table:
    source, names, notes, start = request.source, None, [], 0
    lists = head((line, value if isinstance(value, list) else []) for line, value in values())
    if lists and all(cells for _, cells in lists):
        found = find_start(lists, request, unit)
        names, notes, start = found.header or [""] * len(lists[0][1]), found.notes, found.line

    def fields(line: int, value: Any) -> dict[str, Any]:
        place = f"{source}, {unit} {line}"
        if isinstance(value, str):
            return {"text": value}
        if not isinstance(value, dict):
            raise UserError(
                f"{place}: {excerpt(as_text(value))} is not an object. Correct the row."
            )
        return _flat(value, place)

    columns: dict[str, int] = {}
    if names is None:
        names = []
        for line, value in values():
            _add_columns(fields(line, value), names, columns)
            limits.check_columns(source, len(names))

    def read(remarks: Remarks) -> Iterator[Row]:
        for line, value in values():
            if columns:
                cells: list[Any] = [None] * len(names)
                for key, cell in fields(line, value).items():
                    cells[columns[key]] = cell
            elif line < start:
                continue
            elif isinstance(value, list) and len(value) == len(names):
                cells = _flat({"": value}, f"{source}, {unit} {line}")[""]
            else:
                raise UserError(
                    f"{source}, {unit} {line}: the row is not a list of {len(names)} cells, as the "
                    "first is. Correct it."
                )
            yield line, [_encodable(cell, line, remarks) for cell in cells]

    return Table(source, names, read, unit, notes=notes)


def _add_columns(row: dict[str, Any], names: list[str], columns: dict[str, int]) -> None:
    """A key that another row spells in another case is the same column."""
    if row.keys() <= columns.keys():
        return
    for key in row:
        if key not in columns:
            alike = [columns[k] for k in columns if k not in row and fold_name(k) == fold_name(key)]
            columns[key] = alike[0] if alike else len(names)
            names += [] if alike else [_SURROGATE.sub("\ufffd", key)]


def _flat(value: dict[str, Any], place: str, depth: int = 1) -> dict[str, Any]:
    """An object inside a row gives columns such as `user.name`."""
    flat: dict[str, Any] = {}
    for key, cell in value.items():
        if isinstance(cell, dict | list):
            _check_depth(cell, place, depth + 1)
        if isinstance(cell, dict):
            flat |= {f"{key}.{k}": inner for k, inner in _flat(cell, place, depth + 1).items()}
        else:
            flat[key] = cell
    return flat


def _check_depth(value: dict[str, Any] | list[Any], place: str, depth: int) -> None:
    if depth > limits.JSON_DEPTH:
        raise _too_deep(place)
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, dict | list):
            _check_depth(item, place, depth + 1)


def _too_deep(place: str) -> UserError:
    return UserError(
        f"{place}: the JSON nests over {limits.JSON_DEPTH} levels deep, which is the limit. "
        "Save it with one flat object for each row."
    )


def _encodable(cell: Any, line: int, remarks: Remarks) -> Any:
    if isinstance(cell, str | list) and _SURROGATE.search(text := as_text(cell)):
        remarks.add("holds half of an emoji or other character, which is read as U+FFFD.", line)
        return _SURROGATE.sub("\ufffd", text)
    return cell


def _rows_inside(document: Any, request: TableRequest) -> list[Any] | None:
    """The rows of a file that is one object, or None if that object is itself a row."""
    if not isinstance(document, dict) or not document:
        return None
    if questions := squad_rows(document, request.source):
        return questions
    parts = list(document.values())
    names, rows = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(rows, list):  # pandas' `split`.
        return [
            dict(zip(map(as_text, names), row, strict=True))
            if isinstance(row, list) and len(row) == len(names)
            else row
            for row in rows
        ]
    if any(
        isinstance(v, str) and fold_name(k) in {"text", *request.wanted}
        for k, v in document.items()
    ):
        return None
    tables = [
        k for k, v in document.items() if isinstance(v, list) and v and isinstance(v[0], dict)
    ]
    if len(tables) > 1:
        raise UserError(
            f"{request.source} holds several lists of rows ({listing(tables)}). "
            "Save each as a file of its own."
        )
    if tables:
        return list(document[tables[0]])
    if all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        return [dict(zip(document, cells, strict=True)) for cells in zip(*parts, strict=True)]
    if all(isinstance(part, dict) and part for part in parts):
        if all(key.isdecimal() for key in parts[0]):  # pandas writes {column: {index: cell}}.
            index = dict.fromkeys(key for part in parts for key in part)
            return [{name: part.get(key) for name, part in document.items()} for key in index]
        return parts
    return None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        keys = sorted(key for key, _ in pairs)
        twice = next(key for key, following in itertools.pairwise(keys) if key == following)
        raise ValueError(f"the key {excerpt(twice)} is there twice")
    return value


class _Scanner:
    """Yields the items of a top-level array, or values that follow each other, one at a time."""

    def __init__(self, file: TextIO, source: str) -> None:
        self.file, self.source = file, source
        self.text, self.at, self.line = "", 0, 1
        self.decode = json.JSONDecoder(object_pairs_hook=_object, strict=False).raw_decode

    def rows(self) -> Values:
        limit = limits.JSON_DOCUMENT_CHARACTERS
        if self._next_character() == "[" and not self._is_a_line_of_cells():
            while self._next_character() == "[":
                self._advance(self.at + 1)
                while (character := self._next_character()) != "]":
                    if not character:
                        raise self._invalid(self.line, "the file ends before its closing ]")
                    yield self.line, self._value(limits.ROW_CHARACTERS)
                self._advance(self.at + 1)
            limit = limits.ROW_CHARACTERS
        while self._next_character():
            yield self.line, self._value(limit)
            limit = limits.ROW_CHARACTERS

    def _is_a_line_of_cells(self) -> bool:
        return re.match(r"\[ *[^\s\[{].*\] *\n\s*\[", self.text[self.at :]) is not None

    def _read_more(self) -> bool:
        block = self.file.read(max(BLOCK_CHARACTERS, len(self.text) - self.at))
        self.text, self.at = self.text[self.at :] + block, 0
        return bool(block)

    def _advance(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def _next_character(self) -> str:
        while True:
            between = BETWEEN.match(self.text, self.at)
            self._advance(between.end() if between else self.at)
            if self.at < len(self.text) or not self._read_more():
                return self.text[self.at : self.at + 1]

    def _value(self, limit: int) -> Any:
        while True:
            try:
                value, end = self.decode(self.text, self.at)
            except json.JSONDecodeError as error:
                cut = error.pos > len(self.text) - 16 or error.msg.startswith("Unterminated")
                line = self.line + self.text.count("\n", self.at, error.pos)
                if cut and len(self.text) - self.at > limit:
                    raise self._too_long(limit) from None
                if not (cut and self._read_more()):
                    started = f", in the row from line {self.line}" if line > self.line else ""
                    raise self._invalid(line, error.msg.removesuffix(" at") + started) from None
            except RecursionError:
                raise _too_deep(f"{self.source}, line {self.line}") from None
            except ValueError as error:
                raise self._invalid(self.line, str(error)) from None
            else:
                if end - self.at > limit:
                    raise self._too_long(limit)
                self._advance(end)
                return value

    def _too_long(self, limit: int) -> UserError:
        error = limits.row_too_long if limit == limits.ROW_CHARACTERS else limits.document_too_long
        return error(f"{self.source}, line {self.line}")

    def _invalid(self, line: int, reason: str) -> UserError:
        return UserError(
            f"{self.source}, line {line}: not valid JSON: {reason}. Correct the line, or set "
            "data.format to delimited or lines if the file is not JSON."
        )
