"""Reads one Parquet file or the shards of one table, and turns Arrow batches into rows."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nlptrials.errors import UserError
from nlptrials.io.tables import limits
from nlptrials.io.tables.table import Remarks, Row, Table

BATCH_ROWS = 128


def read_parquet(paths: Sequence[Path], source: str) -> Table:
    with explained(source, "Parquet"):
        schemas = [pq.read_schema(path) for path in paths]
        files = [pq.read_metadata(path) for path in paths]
        groups = [file.row_group(at) for file in files for at in range(file.num_row_groups)]
    declared = sum(group.total_byte_size + group.num_rows for group in groups)
    limits.check_expansion(source, sum(path.stat().st_size for path in paths), declared)

    def batches() -> Iterator[pa.RecordBatch]:
        for path in paths:
            with pq.ParquetFile(path) as file:
                yield from file.iter_batches(BATCH_ROWS, use_threads=False)

    return arrow_table(source, "Parquet", paths, schemas, batches)


def arrow_table(
    source: str,
    form: str,
    paths: Sequence[Path],
    schemas: list[pa.Schema],
    batches: Callable[[], Iterator[pa.RecordBatch]],
) -> Table:
    """The batches of these files as rows. `form` names their format in messages."""
    packed = sum(path.stat().st_size for path in paths)
    names = schemas[0].names
    limits.check_columns(source, len(names))
    if any(schema.names != names for schema in schemas):
        raise UserError(f"The {form} files of {source} differ in their columns. Name one of them.")
    classes = _class_names(schemas[0])

    def read(_: Remarks) -> Iterator[Row]:
        line = size = 0
        with explained(source, form):
            for batch in batches():
                size += batch.nbytes  # A repeated text is stored once.
                limits.check_expansion(source, packed, size + batch.num_rows)
                columns = [
                    _named(_values(column), classes.get(name))
                    for name, column in zip(names, batch.columns, strict=True)
                ]
                large = batch.nbytes > limits.ROW_CHARACTERS
                for cells in zip(*columns, strict=True):
                    line += 1
                    if large and sum(len(str(cell)) for cell in cells) > limits.ROW_CHARACTERS:
                        raise limits.row_too_long(f"{source}, row {line}")
                    yield line, list(cells)

    return Table(source, names, read, "row")


def _values(column: pa.Array) -> list[Any]:
    if pa.types.is_float32(column.type):  # So that 0.1 does not become 0.10000000149.
        column = column.cast(pa.string()).cast(pa.float64())
    return list(column.to_pylist())


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """The datasets library stores classes as numbers, and their names in the metadata."""
    found = {}
    with contextlib.suppress(KeyError, TypeError, ValueError, AttributeError, RecursionError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        for column, feature in features.items():
            feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(feature.get("names"), list):
                found[column] = feature["names"]
    return found


def _named(values: list[Any], classes: list[str] | None) -> list[Any]:
    def name(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(name, value))
        if not classes or not isinstance(value, int) or value >= len(classes):
            return value
        return classes[value] if value >= 0 else None

    return list(map(name, values)) if classes else values


@contextlib.contextmanager
def explained(source: str, form: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError, OverflowError) as error:
        raise UserError(f"{source} is a damaged {form} file ({error}). Write it again.") from error
