"""Writes that either happen whole or not at all, and the JSON files that we keep."""

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nlptrials.errors import UserError

FORMAT = 1  # Of result.json, checkpoints and model folders. See docs/architecture.md.


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to make a file or folder at. It becomes `target` if the block succeeds."""
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    old = draft.with_suffix(".old.partial")
    try:
        yield draft
        flush(draft)
        if draft.is_dir() and target.is_dir():
            target.rename(old)
        draft.replace(target)
    finally:
        remove(draft)
        remove(old)


def refuse_if_used(out: Path, what: str) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir()) or out.samefile(".")):
        raise UserError(f"{out} is in use, and {what} overwrites nothing. Name a new folder.")


def flush(path: Path) -> None:
    """Put a file, or a folder's files, on the disk, so that a power cut cannot empty them."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb") as handle:
            os.fsync(handle.fileno())


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_record(path: Path, record: dict[str, Any], indent: int | None = 2) -> None:
    """Write a JSON object that carries the format number. Indenting is five times slower."""
    record = {"format": FORMAT, **record}
    text = json.dumps(record, indent=indent, ensure_ascii=False, allow_nan=False)
    write_text(path, text + "\n")


def read_record(path: Path) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
        newer = record["format"] > FORMAT
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise UserError(
            f"{path} is damaged, or was not written by nlptrials ({error!r}). "
            "Restore it, or name another folder."
        ) from error
    if newer:
        raise UserError(
            f"{path} has format {record['format']}, and this release reads up to {FORMAT}. "
            "Upgrade nlptrials."
        )
    return record
