"""The cache: folders that are built once, published by a rename, and checked when opened."""

import contextlib
import dataclasses
import glob
import hashlib
import json
import os
import re
import time
import uuid
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import ClassVar, Literal, Self

import filelock
import platformdirs

from nlptrials import console
from nlptrials.errors import UserError
from nlptrials.files import expanded, flush, naming, remove

MANIFEST = ".manifest.json"
BLOCK_BYTES = 1 << 16
SAMPLED_BLOCKS = 256  # So a file of up to 16 MiB is always read whole.
ABANDONED_SECONDS = 24 * 3600
OF_ROWS = ("frames", "tokens", "embeddings", "words", "teacher", "variants")  # Made from the data.


@dataclasses.dataclass(frozen=True)
class Cache:
    root: Path
    shared: bool = True  # Whether a node's ranks share it, under file locks.
    _rows_root: ClassVar[Path | None] = None

    @classmethod
    def open(cls, mode: Literal["shared", "per_rank"] = "shared") -> Self:
        named = os.environ.get("NLPTRIALS_CACHE") or platformdirs.user_cache_dir("nlptrials")
        root = expanded(named).absolute()
        if mode == "per_rank":
            return cls(root / f"rank-{_rank()}", shared=False)
        return cls(root)

    @classmethod
    @contextlib.contextmanager
    def keeping_rows_in(cls, folder: Path) -> Iterator[None]:
        """For data that is used once. Models and downloads stay in the usual place."""
        before, cls._rows_root = cls._rows_root, folder
        try:
            yield
        finally:
            cls._rows_root = before

    def _folder(self, kind: str, key: str) -> Path:
        return self._kind_folder(kind) / _folder_name(key)

    def _kind_folder(self, kind: str) -> Path:
        """A kind may have folders of its own, as in embeddings/MODEL."""
        if self._rows_root and kind.partition("/")[0] in OF_ROWS:
            return self._rows_root / kind
        return self.root / kind

    def entries(self, kind: str) -> list[Path]:
        """The folders of a kind, not yet checked. Each one's name is its key for `find`."""
        return sorted(self._kind_folder(kind).glob("[!.]*"))

    def find(self, kind: str, key: str) -> Path | None:
        """The folder for `key`, if it has been built and is undamaged."""
        folder = self._folder(kind, key)
        return folder if _intact(folder) else None

    def entry(
        self,
        kind: str,
        key: str,
        build: Callable[[Path], object],
        current: Callable[[Path], bool] = lambda folder: True,
    ) -> Path:
        """Return the folder for `key`, whose files must not be changed.

        If it is missing, damaged or not `current`, `build` first fills a private, empty folder,
        which then takes its place.
        """
        folder = self._folder(kind, key)
        if _intact(folder) and current(folder):
            return folder
        with self._locked(folder):
            intact = _intact(folder)
            if intact and current(folder):
                return folder
            if folder.exists() and not intact:
                console.warn(f"{folder} is damaged, so it is being made again.")
            self._sweep(folder)
            staging = _staging_path(folder)
            try:
                with self._writing():
                    staging.mkdir()
                with naming(self.root):
                    build(staging)
                    _write_manifest(staging)
                if not (_intact(folder) and current(folder)):
                    _publish(staging, folder)
            finally:
                remove(staging)
        return folder

    @contextlib.contextmanager
    def _locked(self, folder: Path) -> Iterator[None]:
        """Hold the entry's lock. The system frees it if this process is killed."""
        with contextlib.ExitStack() as stack:
            with self._writing():
                folder.parent.mkdir(parents=True, exist_ok=True)
                if self.shared:
                    lock = filelock.FileLock(folder.with_name(f".{folder.name}.lock"))
                    try:
                        stack.enter_context(lock.acquire(timeout=2))
                    except filelock.Timeout:
                        console.say(f"Waiting for another process to make {folder}")
                        stack.enter_context(lock)
            yield

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, NotImplementedError) as error:
            raise UserError(
                f"Cannot use the cache in {self.root}: {error}. Set NLPTRIALS_CACHE to a folder "
                "that you can write, and on a file system without locks set data.cache: per_rank."
            ) from error

    def _sweep(self, folder: Path) -> None:
        """Delete killed processes' staging folders. With no lock, a recent one may be in use."""
        for left in folder.parent.glob(f".{glob.escape(folder.name)}.rank*.staging"):
            with contextlib.suppress(OSError):
                if self.shared or time.time() - left.stat().st_mtime > ABANDONED_SECONDS:
                    remove(left)


def _rank() -> int:
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() else 0


def _folder_name(key: str) -> str:
    plain = re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,99}", key)
    return key if plain else hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()


def _staging_path(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.rank{_rank()}-{uuid.uuid4().hex[:8]}.staging")


def _publish(staging: Path, folder: Path) -> None:
    old = _staging_path(folder)
    with contextlib.suppress(FileNotFoundError):
        folder.rename(old)
    try:
        staging.rename(folder)
    except OSError:
        if not _intact(folder):  # Without locks, another trial can get there first.
            raise
    with contextlib.suppress(OSError):  # NFS keeps a file that a reader has open.
        remove(old)


def _write_manifest(folder: Path) -> None:
    manifest = {
        file.relative_to(folder).as_posix(): {
            "bytes": file.stat().st_size,
            "modified": file.stat().st_mtime_ns,
            "whole": _checksum(file, whole=True),
            "sampled": _checksum(file, whole=False),
        }
        for file in sorted(filter(Path.is_file, folder.rglob("*")))
    }
    (folder / MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")
    flush(folder)


def _intact(folder: Path) -> bool:
    """Check every file. A large one is sampled, unless it was written to since it was made."""
    try:
        for name, made in json.loads((folder / MANIFEST).read_bytes()).items():
            now = (folder / name).stat()
            touched = now.st_mtime_ns != made["modified"]
            if now.st_size != made["bytes"]:
                return False
            if _checksum(folder / name, whole=touched) != made["whole" if touched else "sampled"]:
                return False
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return False
    return True


def _checksum(file: Path, whole: bool) -> int:
    blocks = -(-file.stat().st_size // BLOCK_BYTES)
    count = blocks if whole else min(blocks, SAMPLED_BLOCKS)
    checksum = 0
    with file.open("rb") as handle:
        for index in range(count):  # Evenly spread, from the first block to the last.
            handle.seek(index * (blocks - 1) // max(count - 1, 1) * BLOCK_BYTES)
            checksum = zlib.crc32(handle.read(BLOCK_BYTES), checksum)
    return checksum
