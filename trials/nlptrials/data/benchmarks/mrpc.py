"""MRPC is published as two raw files, and a list of the pairs that GLUE holds out as dev."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from nlptrials.data.benchmarks.edition import Copy, Edition, Warn
from nlptrials.data.benchmarks.tsv import read_tsv, split_lines
from nlptrials.data.examples import Examples
from nlptrials.errors import UserError
from nlptrials.files import expanded
from nlptrials.io.download import DownloadFailed

RAW_TRAIN, RAW_TEST = "msr_paraphrase_train.txt", "msr_paraphrase_test.txt"
DEV_IDS = ("mrpc_dev_ids.tsv", "dev_ids.tsv")


def _raw_name(split: str) -> str:
    return RAW_TEST if split == "test" else RAW_TRAIN


def _raw_copy(splits: Sequence[str], folder: Path, dev_ids: Callable[[], Path]) -> Copy:
    return {s: (folder / _raw_name(s), *([] if s == "test" else [dev_ids()])) for s in splits}


def _find_dev_ids(folders: Iterable[Path]) -> Path | None:
    return next(filter(Path.is_file, (f / name for f in folders for name in DEV_IDS)), None)


class Mrpc(Edition):
    def copies(self, splits: Sequence[str], folder: Path) -> Iterator[Copy]:
        yield from super().copies(splits, folder)
        yield _raw_copy(splits, folder, lambda: _find_dev_ids([folder]) or folder / DEV_IDS[0])

    def named_copy(self, splits: Sequence[str], roots: list[Path]) -> Copy | None:
        if not self.data.path_to_mrpc:
            return None
        folder = expanded(self.data.path_to_mrpc)
        for name in map(_raw_name, splits):
            if not (folder / name).is_file():
                raise UserError(
                    f"data.path_to_mrpc: {folder} does not hold {name}. "
                    "Put it there, or drop the key."
                )
        nearby = [folder, *(each for root in roots for each in self.folders(root))]
        return _raw_copy(splits, folder, lambda: _find_dev_ids(nearby) or self._get_ids(folder))

    def _get_ids(self, folder: Path) -> Path:
        url = next(url for url in self.benchmark.urls if url.endswith(DEV_IDS[0]))
        try:
            self.check_may_download()
            return self.fetch(url)
        except DownloadFailed as error:
            raise UserError(
                f"MRPC needs the ids of its dev rows. {error}\nPut {DEV_IDS[0]} in {folder}."
            ) from error

    def read(self, split: str, files: tuple[Path, ...], warn: Warn) -> Examples:
        if files[0].name != RAW_TRAIN:
            return super().read(split, files, warn)
        dev = {tuple(ids) for _, ids in split_lines(files[1])}

        def belongs(row: Mapping[str, str]) -> bool:
            return ((row.get("#1 ID"), row.get("#2 ID")) in dev) == (split == "dev")

        return read_tsv(self.benchmark, files[0], True, warn, belongs)
