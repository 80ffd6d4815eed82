"""Writes that happen whole or not at all, the JSON files that we keep, and a text's encoding."""

import contextlib
import errno
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nlptrials.errors import DiskFull, UserError

FORMAT = 1  # Of result.json, checkpoints and model folders. See docs/architecture.md.
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NAME_KEPT = 50  # Characters of a name in its draft's, which must fit in 255 bytes.
_DRAFT_END = r"\.[0-9a-f]{8}(\.old)?\.partial"


def expanded(path: str | os.PathLike[str]) -> Path:
    """With the home folder for `~`. `Path.expanduser` would fail on a name such as ~old.csv."""
    return Path(os.path.expanduser(path))


def draft_name(target: Path) -> Path:
    return target.with_name(f".{target.name[:_NAME_KEPT]}.{uuid.uuid4().hex[:8]}.partial")


def drafts(folder: Path, names: Iterable[str]) -> list[Path]:
    """The drafts of these names that are in a folder. Any other hidden file is the user's."""
    stems = "|".join(re.escape(name[:_NAME_KEPT]) for name in names)
    ours = re.compile(rf"\.({stems}){_DRAFT_END}")
    return [path for path in folder.glob(".*.partial") if ours.fullmatch(path.name)]


def remove_drafts_under(folder: Path) -> None:
    """At any depth of a folder that is all ours, and in which nothing is being written."""
    for path in list(folder.rglob(".*.partial")):
        if re.fullmatch(rf"\..+{_DRAFT_END}", path.name):
            remove(path)


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Say what was being written when the disk filled up, as the system's error does not."""
    try:
        yield
    except Exception as error:
        number = _error_number(error)
        if number not in NO_ROOM:
            raise
        reason = os.strerror(number)
        message = f"Could not write {path}: {reason}. Free some space, and repeat the command."
        raise DiskFull(number, message) from error


def _error_number(error: Exception) -> int:
    """The system's, or 0. safetensors and tokenizers give it only in Rust's words."""
    if isinstance(error, OSError):
        return error.errno or 0
    found = re.search(r"(?:\(os error|Os \{ code:) (\d+)", str(error))
    return int(found[1]) if found else 0


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to make a file or folder at. It becomes `target` if the block succeeds."""
    draft = draft_name(target)
    old = draft.with_suffix(".old.partial")
    try:
        with naming(target):
            yield draft
            flush(draft)
        if draft.is_dir() and target.is_dir():
            target.rename(old)
        draft.replace(target)
    finally:
        remove(draft)
        remove(old)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Share the source's disk space, if the file system has hard links."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


def flush(path: Path) -> None:
    """Put a file, or a folder's files, on the disk, so that a power cut cannot empty them."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb") as handle:
            os.fsync(handle.fileno())


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def guess_encoding(raw: bytes) -> str | None:
    """The name of a Python codec, or None for bytes that are not text."""
    import chardet  # It takes a tenth of a second, which `--help` need not wait for.

    era = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_MAC
    found = chardet.detect(raw, max_bytes=len(raw) or 1, encoding_era=era, compat_names=False)
    if found["encoding"] == "ascii":
        return "utf-8"
    return found["encoding"]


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
