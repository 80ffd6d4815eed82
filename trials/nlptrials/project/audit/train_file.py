"""Notices a train file that changes during an audit, whose findings go by the rows' numbers."""

import hashlib
from collections.abc import Iterable
from typing import Any

from nlptrials.config.data import DataConfig
from nlptrials.data.user_files.loading import open_train
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache
from nlptrials.io.tables.cells import as_text
from nlptrials.io.tables.table import Table

Numbered = Iterable[tuple[int, list[Any]]]


def digest_of_train(data: DataConfig, cache: Cache) -> str:
    with open_train(data, cache) as table:
        return _digest(table, table.numbered_rows())


def check_unchanged(table: Table, rows: Numbered, digest: str) -> None:
    if _digest(table, rows) != digest:
        raise UserError(
            f"{table.source} changed while it was audited, so the findings would point at other "
            "rows. Repeat the command."
        )


def _digest(table: Table, rows: Numbered) -> str:
    """Of the rows as they are read, so that it serves any source, and saving again is no change."""
    digest = hashlib.sha256(ascii(table.names).encode())
    for number, cells in rows:
        digest.update(ascii([number, *map(as_text, cells)]).encode())
    return digest.hexdigest()
