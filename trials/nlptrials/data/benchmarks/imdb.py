"""IMDB is published as one file a review, in a folder for each label."""

import os
import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nlptrials.data.benchmarks.edition import Copy, Edition, Warn
from nlptrials.data.benchmarks.parquet import parquet_name
from nlptrials.data.examples import Examples
from nlptrials.errors import UserError, first_line
from nlptrials.io.download import file_sha256

FOLDER, ARCHIVES = "aclImdb", "aclImdb*.tar.gz"
MAX_UNPACKED_BYTES = 4 << 30
# train/unsup/ holds reviews without labels, and is not a third class.
_REVIEW = re.compile(r"aclImdb/(train|test)/(neg|pos)/(\d+)_\d+\.txt")


class Imdb(Edition):
    def folders(self, root: Path) -> list[Path]:
        return [root / self.benchmark.folder, root.parent if root.name == FOLDER else root]

    def layout(self, splits: Sequence[str]) -> str:
        return f"aclImdb_v1.tar.gz or {FOLDER}/"

    def copies(self, splits: Sequence[str], folder: Path) -> Iterator[Copy]:
        yield {split: (folder / parquet_name(split),) for split in splits}
        if all((folder / FOLDER / split).is_dir() for split in splits):
            yield dict.fromkeys(splits, (folder / FOLDER,))
        if archive := max(folder.glob(ARCHIVES), key=os.path.getsize, default=None):
            key, convert = file_sha256(archive), partial(_convert_archive, archive)
            made = self.cache.entry("benchmarks", key, convert)
            yield {split: (made / parquet_name(split), archive) for split in splits}

    def unpack(self, download: Path, folder: Path) -> None:
        _convert_archive(download, folder)

    def origin(self, files: tuple[Path, ...]) -> Path:
        return files[-1]

    def needed(self, files: tuple[Path, ...]) -> tuple[Path, ...]:
        return files[:1]

    def read(self, split: str, files: tuple[Path, ...], warn: Warn) -> Examples:
        loose = files[0].is_dir()
        rows = _read_folder(files[0], split) if loose else super().read(split, files, warn)
        return _alternate(rows)


def _convert_archive(archive: Path, folder: Path) -> None:
    """Write each split as Parquet, which is far quicker to read again."""
    try:
        reviews = list(_read_archive(archive))
    except (tarfile.TarError, zlib.error, EOFError, OSError) as error:
        reason = first_line(error).rstrip(":")
        raise UserError(f"{archive} is not a whole tar file ({reason}). Get a new copy.") from error
    for split in ("train", "test"):
        rows = _examples(archive, split, reviews)
        table = pa.table({"text": rows.texts[0], "label": rows.gold})
        pq.write_table(table, folder / parquet_name(split))


def _read_archive(archive: Path) -> Iterator[tuple[str, bytes]]:
    """Each review's name and content. Nothing is extracted, so no member can reach the disk."""
    with tarfile.open(archive) as tar:
        unpacked = 0
        for member in tar:
            unpacked += member.size + tarfile.BLOCKSIZE  # So that empty members count too.
            if unpacked > MAX_UNPACKED_BYTES:
                raise UserError(
                    f"{archive} unpacks to more than {MAX_UNPACKED_BYTES:,} bytes. "
                    "If you trust it, unpack it yourself."
                )
            name = member.name.removeprefix("./")
            if member.isfile() and _REVIEW.fullmatch(name) and (file := tar.extractfile(member)):
                yield name, file.read()
        # tarfile ends quietly at a bad header. The rest must be padding, and its checksum hold.
        if tar.fileobj.read(1 << 20).strip(b"\0"):
            raise tarfile.ReadError("a member's header is corrupt")


def _read_folder(folder: Path, split: str) -> Examples:
    files = {f"{FOLDER}/{f.relative_to(folder).as_posix()}": f for f in folder.glob(f"{split}/*/*")}
    reviews = ((name, file.read_bytes()) for name, file in files.items() if _REVIEW.fullmatch(name))
    return _examples(folder, split, reviews)


def _alternate(rows: Examples) -> Examples:
    """Interleave the two labels. In the published order, a short slice holds only one."""
    place = np.where(rows.gold == 1, np.cumsum(rows.gold == 1), np.cumsum(rows.gold == 0))
    return rows.take(np.lexsort((rows.gold, place)))


def _examples(source: Path, split: str, reviews: Iterable[tuple[str, bytes]]) -> Examples:
    rows = []
    for name, content in reviews:
        match = _REVIEW.fullmatch(name)
        if match and match[1] == split:
            try:
                rows.append((int(match[3]), match[2] == "pos", content.decode()))
            except UnicodeDecodeError:
                raise UserError(f"{source}: {name} is not UTF-8. Get a new copy.") from None
    rows.sort()
    targets = np.array([positive for _, positive, _ in rows], np.int64)
    return Examples.of([text for _, _, text in rows], targets=targets)
