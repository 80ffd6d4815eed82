"""MRPC is published as two raw files, and a list of the pairs that GLUE holds out as dev."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from nlptrials.data.benchmarks.edition import Copy, Edition, Warn
from nlptrials.data.benchmarks.tsv import read_tsv, split_lines
from nlptrials.data.examples import Examples

RAW_TRAIN, RAW_TEST = "msr_paraphrase_train.txt", "msr_paraphrase_test.txt"
DEV_IDS = ("mrpc_dev_ids.tsv", "dev_ids.tsv")


def raw_name(split: str) -> str:
    return RAW_TEST if split == "test" else RAW_TRAIN


def raw_copy(splits: Sequence[str], folder: Path, dev_ids: Callable[[], Path]) -> Copy:
    return {s: (folder / raw_name(s), *([] if s == "test" else [dev_ids()])) for s in splits}


def find_dev_ids(folders: Iterable[Path]) -> Path | None:
    return next(filter(Path.is_file, (f / name for f in folders for name in DEV_IDS)), None)


class Mrpc(Edition):
    def copies(self, splits: Sequence[str], folder: Path) -> Iterator[Copy]:
        yield from super().copies(splits, folder)
        yield raw_copy(splits, folder, lambda: find_dev_ids([folder]) or folder / DEV_IDS[0])

    def read(self, split: str, files: tuple[Path, ...], warn: Warn) -> Examples:
        if files[0].name != RAW_TRAIN:
            return super().read(split, files, warn)
        dev = {tuple(ids) for _, ids in split_lines(files[1])}

        def belongs(row: Mapping[str, str]) -> bool:
            return ((row.get("#1 ID"), row.get("#2 ID")) in dev) == (split == "dev")

        return read_tsv(self.benchmark, files[0], True, warn, belongs)
