"""How a benchmark's files are laid out and read: GLUE's way, which a few others depart from."""

import dataclasses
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

Warn = Callable[[str], None]
Copy = dict[str, tuple[Path, ...]]  # The files that each split is read from.


@dataclasses.dataclass(frozen=True)
class Edition:
    benchmark: BenchmarkSpec
    cache: Cache

    def folders(self, root: Path) -> list[Path]:
        """Our layout, then a root that is GLUE's own folder or the benchmark's."""
        benchmark = self.benchmark
        folders = [root / benchmark.folder, root / benchmark.title]
        is_own = root.name.lower() in (benchmark.title.lower(), benchmark.name)
        return [*folders, root] if is_own else folders

    def layout(self, splits: Sequence[str]) -> str:
        """What to ask the user for."""
        return " and ".join(map(self.benchmark.file.format, splits))

    def hub_name(self, split: str) -> str:
        return parquet_name(split)

    def copies(self, splits: Sequence[str], folder: Path) -> Iterator[Copy]:
        """What the folder might hold, best first."""
        yield {split: (folder / self.benchmark.file.format(split),) for split in splits}
        yield {split: (folder / self.hub_name(split),) for split in splits}

    def named_copy(self, splits: Sequence[str], data: DataConfig, roots: list[Path]) -> Copy | None:
        """The files that a `data` key of this benchmark's own points to."""
        return None

    def unpack(self, download: Path, folder: Path) -> None:
        """Put a download's splits in the folder. Its pinned checksum also fixes their size."""
        if download.suffix != ".zip":
            shutil.copyfile(download, folder / download.name)
            return
        with zipfile.ZipFile(download) as archive:
            for name in map(self.benchmark.file.format, self.benchmark.rows):
                (folder / name).write_bytes(archive.read(f"{self.benchmark.title}/{name}"))

    def origin(self, files: tuple[Path, ...]) -> Path:
        """The one of a split's files that messages name."""
        return files[0]

    def needed(self, files: tuple[Path, ...]) -> tuple[Path, ...]:
        """Those of a split's files that another machine has to have."""
        return files

    def read(self, split: str, files: tuple[Path, ...], warn: Warn) -> Examples:
        labelled = split not in self.benchmark.submissions.values()
        if files[0].suffix == ".parquet":
            return read_parquet(self.benchmark, files[0], labelled)
        return read_tsv(self.benchmark, files[0], labelled, warn)

    def held_out(self, rows: Examples, count: int, seed: int) -> Ints:
        """Drawn evenly along the sorted targets, which stratifies classes and scores alike."""
        order = np.lexsort((np.random.default_rng(seed).random(len(rows)), rows.gold))
        return order[(2 * np.arange(count) + 1) * len(rows) // (2 * count)]
