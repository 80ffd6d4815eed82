"""Reads zip and tar files, which may neither write outside a folder nor grow past a size."""

import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from nlptrials.errors import UserError, first_line

MAX_BYTES = 4 << 30
MEMBER_BYTES = 512  # Charged for each member, so that empty ones cannot go on for ever.
CHUNK_BYTES = 1 << 20
# RuntimeError is zipfile's word for a password or a compression that it lacks.
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)


def members(
    archive: Path, wanted: Callable[[str], object] = bool, max_bytes: int = MAX_BYTES
) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Yield the name and the chunks of each wanted file. Read the chunks before going on."""
    listing = _zip_members if zipfile.is_zipfile(archive) else _tar_members
    total = 0
    try:
        for name, size, opener in listing(archive):
            _check_name(archive, name)
            # Both libraries stop reading a member at the size that its header states.
            total += size + MEMBER_BYTES
            if total > max_bytes:
                raise UserError(
                    f"{archive} unpacks to more than {max_bytes:,} bytes. "
                    "If you trust it, unpack it yourself and name the result."
                )
            name = PurePosixPath(name).as_posix()
            if opener and wanted(name):
                yield name, _chunks(archive, opener())
    except _DAMAGE as error:
        raise _damaged(archive, error) from error


def extract(
    archive: Path, folder: Path, wanted: Callable[[str], object] = bool, max_bytes: int = MAX_BYTES
) -> None:
    """Write the wanted files under an empty folder, as plain files."""
    for name, chunks in members(archive, wanted, max_bytes):
        target = folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            file.writelines(chunks)


_Member = tuple[str, int, Callable[[], IO[bytes] | None] | None]  # No opener for a folder.


def _zip_members(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as opened:
        for info in opened.infolist():
            if stat.S_ISLNK(info.external_attr >> 16):
                raise _not_a_file(archive, info.filename)
            opener = None if info.is_dir() else partial(opened.open, info)
            yield info.filename, info.file_size, opener


def _tar_members(archive: Path) -> Iterator[_Member]:
    with tarfile.open(archive) as opened:
        for info in opened:
            if not (info.isfile() or info.isdir()):
                raise _not_a_file(archive, info.name)
            yield info.name, info.size, partial(opened.extractfile, info) if info.isfile() else None
        # tarfile ends quietly at a bad header. The rest must be padding, and its checksum hold.
        if opened.fileobj.read(CHUNK_BYTES).strip(b"\0"):
            raise tarfile.ReadError("a member's header is corrupt")


def _chunks(archive: Path, file: IO[bytes] | None) -> Iterator[bytes]:
    assert file is not None
    try:
        with file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk
    except _DAMAGE as error:
        raise _damaged(archive, error) from error


def _check_name(archive: Path, name: str) -> None:
    path = PureWindowsPath(name)  # Knows both kinds of slash, and drives.
    if path.anchor or ".." in path.parts:
        raise UserError(
            f"{archive} holds {name!r}, a path outside the archive's own folder. "
            "Use a copy from a source that you trust."
        )


def _not_a_file(archive: Path, name: str) -> UserError:
    return UserError(f"{archive} holds a link or a device, {name!r}. Pack plain files only.")


def _damaged(archive: Path, error: Exception) -> UserError:
    reason = first_line(error).rstrip(":")
    return UserError(f"{archive} is not a whole zip or tar file ({reason}). Get a new copy.")
