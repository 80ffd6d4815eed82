"""Reads JSON Lines, and JSON in the shapes that programs export tables in."""

import itertools
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from nlptrials.errors import UserError
from nlptrials.io.tables import limits, spacy_pairs
from nlptrials.io.tables.cells import as_text, excerpt, fold_name, listing
from nlptrials.io.tables.encoding import lines
from nlptrials.io.tables.header import find_start
from nlptrials.io.tables.squad import squad_rows
from nlptrials.io.tables.table import Remarks, Row, Table, TableRequest, head
from nlptrials.io.tables.tools.unmarked import settle_unmarked

Values = Iterator[tuple[int, Any]]  # Each with its line, or with its row's number.

# What may lie between values: spaces, commas, RFC 7464's separator, and a joined file's mark.
_GAP = re.compile(r"[\s,\x1e\ufeff]*")
_SURROGATE = re.compile("[\ud800-\udfff]")


def read_json(path: Path, request: TableRequest, encoding: str) -> Table:
    """JSON Lines are streamed. Any other JSON is held in memory."""
    source = request.source

    def line_by_line() -> Values:
        for number, line in enumerate(lines(path, source, encoding), 1):
            yield from _parse(line.rstrip("\r\n"), source, number)

    if _is_json_lines(path, encoding):
        if isinstance(next(line_by_line())[1], list):
            return _table(lambda: enumerate((row for _, row in line_by_line()), 1), request, "row")
        return _table(line_by_line, request, "line")

    with path.open(encoding=encoding) as file:
        text = file.read(limits.JSON_DOCUMENT_CHARACTERS + 1)
    if len(text) > limits.JSON_DOCUMENT_CHARACTERS:
        raise limits.document_too_long(source)
    values = list(_parse(text, source, 1))
    if len(values) == 1 and (pairs := spacy_pairs.annotator_pairs(values[0][1])):
        table = _table(lambda: enumerate(pairs, 1), request, "row")
        entities = [at for at, name in enumerate(table.names) if name == "entities"]
        return settle_unmarked(table.mapped(list, label_columns=entities), request)
    rows = _listed_rows([value for _, value in values], request)
    if rows is None:  # Objects that follow each other, as jq prints them.
        unit = "line"
    else:
        unit, values = "row", list(enumerate(rows, 1))
    if not values:
        raise UserError(f"{source} has no rows. Export it again.")
    if len(text) > limits.ROW_CHARACTERS:
        _check_lengths(values, f"{source}, {unit}")
    return _table(lambda: iter(values), request, unit)


def _is_json_lines(path: Path, encoding: str) -> bool:
    """Whether the first line is a whole row, and another line follows."""
    with path.open(encoding=encoding) as file:
        all_lines = iter(lambda: file.readline(limits.ROW_CHARACTERS + 1), "")
        first_two = list(itertools.islice(filter(str.strip, all_lines), 2))
    if len(first_two) < 2:
        return False
    try:
        _, first = next(_parse(first_two[0], "", 1))
    except (UserError, StopIteration):
        return False
    holds_rows = isinstance(first, list) and (not first or isinstance(first[0], dict | list))
    return not holds_rows


def _listed_rows(values: list[Any], request: TableRequest) -> list[Any] | None:
    """The rows inside a file's lists, or inside its one object. None if its values are rows."""
    if values and isinstance(values[0], list):
        rows = []
        for value in values:
            if isinstance(value, list):
                rows.extend(value)
            else:
                rows.append(value)
        return rows
    if len(values) == 1:
        return _rows_inside(values[0], request) or None
    return None


def _check_lengths(values: list[tuple[int, Any]], place: str) -> None:
    for number, value in values:
        if len(as_text(value)) > limits.ROW_CHARACTERS:
            raise limits.row_too_long(f"{place} {number}")


def _table(values: Callable[[], Values], request: TableRequest, unit: str) -> Table:
    source, names, notes, start = request.source, None, [], 0
    lists = head((line, value if isinstance(value, list) else []) for line, value in values())
    has_pairs = any(spacy_pairs.is_pair(cells) for _, cells in lists)
    if has_pairs:
        notes.append("spaCy's format")
    elif lists and all(cells for _, cells in lists):
        found = find_start(lists, request, unit)
        names, notes, start = found.header or [""] * len(lists[0][1]), found.notes, found.line

    def fields(line: int, value: Any) -> dict[str, Any]:
        place = f"{source}, {unit} {line}"
        if has_pairs:
            value = spacy_pairs.as_row(value)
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
        raise ValueError(f"the key {excerpt(twice)} is there twice in {excerpt(as_text(value))}")
    return value


_DECODER = json.JSONDecoder(object_pairs_hook=_object, strict=False)


def _parse(text: str, source: str, line: int) -> Values:
    """The values in a text whose first line has that number."""
    start = end = 0
    while gap := _GAP.match(text, end):
        if gap.end() == len(text):
            return
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            line += text.count("\n", start, error.pos)
            raise UserError(f"{source}, line {line}: not valid JSON: {_fault(error)}") from None
        except RecursionError:
            raise _too_deep(f"{source}, from line {line}") from None
        except ValueError as error:
            raise UserError(f"{source}, from line {line}: {error}. Correct the row.") from None
        yield line, value


def _fault(error: json.JSONDecodeError) -> str:
    """The cause and the fix."""
    text, at = error.doc, error.pos
    if text.startswith(("//", "/*", "#"), at):
        return "it has a comment, which JSON does not allow. Remove it."
    if text.startswith("```", at):
        return "it has a Markdown fence (```). Remove the lines that open and close it."
    if text[:at].rstrip().endswith(",") and text.startswith(("]", "}", ","), at):
        return f"a comma has nothing after it, near column {error.colno}. Remove the comma."
    if at == len(text):
        return "it ends before its closing ] or }. Complete it, or export the file again."
    return (
        f"{error.msg.removesuffix(' at')} at column {error.colno}. Correct the line, or set "
        "data.format to delimited or lines if the file is not JSON."
    )
