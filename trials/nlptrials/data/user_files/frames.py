"""Turns a DataFrame or a datasets.Dataset into a file, which every rank and trial can read."""

import hashlib
import os
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nlptrials.errors import UserError
from nlptrials.io.cache import Cache
from nlptrials.io.tables.cells import as_text
from nlptrials.io.tables.sources import FRAME_FILE, FRAMES


def store_frames(data: Mapping[str, Any]) -> dict[str, Any]:
    """The same `data` section, with each table in memory replaced by the path of a copy."""
    stored = dict(data)
    for key in ("train", "validation", "test"):
        if not isinstance(data.get(key), str | int | float | os.PathLike | None):
            stored[key] = _store(as_arrow(data[key], key))
    return stored


def as_arrow(frame: Any, key: str) -> pa.Table:
    if hasattr(frame, "with_format") and hasattr(frame, "num_rows") and not isinstance(frame, dict):
        # Slicing applies any shuffle or filter, which the table underneath does not show.
        table = frame.with_format("arrow")[:]
        return table.replace_schema_metadata(frame.features.arrow_schema.metadata)
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        columns = [_column(frame.iloc[:, at]) for at in range(len(frame.columns))]
        return pa.table(columns, names=[str(name) for name in frame.columns])
    if hasattr(frame, "__arrow_c_stream__") and hasattr(frame, "columns"):  # Arrow or Polars.
        return pa.table(frame)
    raise UserError(
        f"data.{key} is a {type(frame).__name__}. Give a path, a DataFrame, or one split of a "
        "data set, such as dataset['train']."
    )


def _column(series: Any) -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Numbers among texts, as read_excel leaves them.
        cells = zip(series, series.isna(), strict=True)
        return pa.array([None if missing else as_text(cell) for cell, missing in cells])
    except UnicodeError as error:
        raise UserError(
            f"Column {series.name!r} is not valid Unicode ({error}). Mend it."
        ) from None


def _store(table: pa.Table) -> str:
    sink = pa.BufferOutputStream()
    # Without a dictionary, texts that repeat cannot look like a decompression bomb.
    pq.write_table(table.combine_chunks(), sink, use_dictionary=False)
    content = sink.getvalue()
    key = hashlib.sha256(content).hexdigest()
    folder = Cache.open().entry(FRAMES, key, lambda new: (new / FRAME_FILE).write_bytes(content))
    return str(folder / FRAME_FILE)
