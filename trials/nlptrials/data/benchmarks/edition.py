"""Finds, unpacks and reads a benchmark's files. MRPC, IMDB and SQuAD have subclasses."""

import dataclasses
import os
import shutil
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks.catalogue import BenchmarkSpec
from nlptrials.data.benchmarks.parquet import parquet_name, read_parquet
from nlptrials.data.benchmarks.tsv import read_tsv
from nlptrials.data.examples import Examples, Ints
from nlptrials.io.cache import Cache
from nlptrials.io.download import DownloadFailed, download

Warn = Callable[[str], None]
Copy = dict[str, tuple[Path, ...]]  # For each split: its file, then any others that it needs.


def mirror() -> str:
    return os.environ.get("NLPTRIALS_MIRROR", "")


@dataclasses.dataclass(frozen=True)
class Edition:
    """A benchmark that is published as GLUE's are: a zip with a TSV file for each split."""

    benchmark: BenchmarkSpec
    data: DataConfig
    cache: Cache

    def folders(self, root: Path) -> list[Path]:
        """Where to look. A root may be a data folder, `glue/`, or the benchmark's own folder."""
        benchmark = self.benchmark
        folders = [root / benchmark.folder, root / benchmark.title]
        is_own = root.name.lower() in (benchmark.title.lower(), benchmark.name)
        return [*folders, root] if is_own else folders

    def layout(self, splits: Sequence[str]) -> str:
        """The files that a local copy needs, as a message names them."""
        return " and ".join(map(self.benchmark.file.format, splits))

    def hub_name(self, split: str) -> str:
        return parquet_name(split)

    def copies(self, splits: Sequence[str], folder: Path) -> Iterator[Copy]:
        """Each set of files that could be a copy in this folder, best first."""
        yield {split: (folder / self.benchmark.file.format(split),) for split in splits}
        yield {split: (folder / self.hub_name(split),) for split in splits}

    def named_copy(self, splits: Sequence[str], roots: list[Path]) -> Copy | None:
        """The files that a key such as `data.path_to_mrpc` names, if one is set."""
        return None

    def check_may_download(self) -> None:
        if not self.data.download_data:
            raise DownloadFailed("data.download_data is false, so nothing is downloaded.")

    def fetch(self, url: str) -> Path:
        """Download one of the publisher's files, from the mirror if one is set."""
        address = f"{mirror().rstrip('/')}/{url.rpartition('/')[2]}" if mirror() else url
        return download(address, self.cache, self.benchmark.urls[url])

    def unpack(self, download: Path, folder: Path) -> None:
        """Put a download's splits in the folder. Its pinned checksum also fixes their size."""
        if download.suffix != ".zip":
            shutil.copyfile(download, folder / download.name)
            return
        with zipfile.ZipFile(download) as archive:
            for name in map(self.benchmark.file.format, self.benchmark.rows):
                (folder / name).write_bytes(archive.read(f"{self.benchmark.title}/{name}"))

    def origin(self, files: tuple[Path, ...]) -> Path:
        """The file that messages name for a split."""
        return files[0]

    def needed(self, files: tuple[Path, ...]) -> tuple[Path, ...]:
        """The files that a bundle must carry for a split."""
        return files

    def read(self, split: str, files: tuple[Path, ...], warn: Warn) -> Examples:
        labelled = split not in self.benchmark.submissions.values()
        if files[0].suffix == ".parquet":
            return read_parquet(self.benchmark, files[0], labelled)
        return read_tsv(self.benchmark, files[0], labelled, warn)

    def together(self, rows: Examples) -> Examples:
        """Rows that are equal in this share a fold."""
        return rows

    def held_out(self, rows: Examples, count: int, seed: int) -> Ints:
        """The rows to hold out: evenly spaced in order of target, so classes or scores stratify."""
        order = np.lexsort((np.random.default_rng(seed).random(len(rows)), rows.gold))
        return order[(2 * np.arange(count) + 1) * len(rows) // (2 * count)]
