"""MRPC is published as two raw files, and a list of the pairs that GLUE holds out as dev."""

from collections.abc import Callable, Iterable
from pathlib import Path

from nlptrials.data.benchmarks.catalogue import Benchmark
from nlptrials.data.benchmarks.tsv import read_tsv, split_lines
from nlptrials.data.examples import Examples

RAW_TRAIN, RAW_TEST = "msr_paraphrase_train.txt", "msr_paraphrase_test.txt"
DEV_IDS = ("mrpc_dev_ids.tsv", "dev_ids.tsv")


def raw_name(split: str) -> str:
    return RAW_TEST if split == "test" else RAW_TRAIN


def find_dev_ids(folders: Iterable[Path]) -> Path | None:
    return next(filter(Path.is_file, (f / name for f in folders for name in DEV_IDS)), None)


def read_raw(
    benchmark: Benchmark, split: str, files: tuple[Path, ...], warn: Callable[[str], None]
) -> Examples:
    if split == "test":
        return read_tsv(benchmark, files[0], False, warn)
    dev = {tuple(ids) for _, ids in split_lines(files[1])}
    return read_tsv(
        benchmark,
        files[0],
        True,
        warn,
        keep=lambda row: ((row.get("#1 ID"), row.get("#2 ID")) in dev) == (split == "dev"),
    )
