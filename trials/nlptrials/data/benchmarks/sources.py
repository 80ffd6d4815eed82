"""Finds a benchmark's files: a local copy, else the cache, else a download."""

import dataclasses
import os
import shutil
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from nlptrials import console
from nlptrials.config.data import DataConfig, read_as
from nlptrials.data.benchmarks.catalogue import find_benchmark
from nlptrials.data.benchmarks.edition import Copy, Edition, Warn, mirror
from nlptrials.data.benchmarks.imdb import Imdb
from nlptrials.data.benchmarks.mrpc import Mrpc
from nlptrials.data.benchmarks.parquet import parquet_name
from nlptrials.data.benchmarks.squad import Squad
from nlptrials.data.benchmarks.wnut import Wnut
from nlptrials.errors import UserError
from nlptrials.files import expanded
from nlptrials.io.cache import Cache
from nlptrials.io.download import DownloadFailed
from nlptrials.io.hub import dataset_file

EDITIONS = {"mrpc": Mrpc, "imdb": Imdb, "squad": Squad, "squad_v2": Squad, "wnut17": Wnut}


def edition_of(data: DataConfig, cache: Cache) -> Edition:
    assert data.task is not None
    benchmark = find_benchmark(data.task)
    if data.kind and read_as(data.kind) != benchmark.schema.kind:
        raise UserError(
            f"data.kind (or data.output_mode) is {data.kind}, but {benchmark.title} is "
            f"{benchmark.schema.kind}. Remove the key."
        )
    schema = dataclasses.replace(benchmark.schema, kind=data.kind or benchmark.schema.kind)
    benchmark = dataclasses.replace(benchmark, schema=schema)
    return EDITIONS.get(benchmark.name, Edition)(benchmark, data, cache)


def data_roots(data: DataConfig) -> list[Path]:
    """The folders that may hold a benchmark's folder, in the order in which they are tried."""
    named = filter(None, (data.root, os.environ.get("NLPTRIALS_DATA"), "data"))
    return [expanded(root).absolute() for root in named]


def locate(edition: Edition, splits: Sequence[str], warn: Warn) -> Copy:
    """Every split comes from one folder, so that two versions of a data set are never mixed."""
    benchmark, data, wanted = edition.benchmark, edition.data, edition.layout(splits)
    roots = data_roots(data)
    if named_copy := edition.named_copy(splits, roots):
        return named_copy

    def first_copy(folders: list[Path]) -> Copy | None:
        copies = (copy for folder in folders for copy in edition.copies(splits, folder))
        return next((c for c in copies if all(map(Path.exists, chain(*c.values())))), None)

    for root in roots:
        if copy := first_copy(edition.folders(root)):
            return copy
        if (data.root and root is roots[0]) or (root / benchmark.folder).is_dir():
            warn(f"{root / benchmark.folder} does not hold {wanted}, so it is passed over.")
    try:
        copy = first_copy([_downloaded(edition)])
    except DownloadFailed as error:
        raise UserError(
            f"There is no local copy of {benchmark.title}. {error}\n"
            f"Put {wanted} in {roots[0] / benchmark.folder}, or set data.root "
            f"to the folder that holds {benchmark.folder}/."
        ) from error
    assert copy, "a download with the right checksum has every split"
    return copy


def _downloaded(edition: Edition) -> Path:
    benchmark, cache = edition.benchmark, edition.cache
    sources = {" ".join(benchmark.urls.values()): _fetch_official}
    if benchmark.hub:
        sources[f"{benchmark.hub.revision} {benchmark.name}"] = _fetch_from_hub
    for key in sources:
        if folder := cache.find("benchmarks", f"download {key}"):
            return folder
    edition.check_may_download()
    failures: list[str] = []
    for key, fetch in sources.items():
        if failures:
            if mirror():
                break
            console.warn(f"{failures[-1]} Trying the Hugging Face hub.")
        try:
            return cache.entry("benchmarks", f"download {key}", partial(fetch, edition))
        except DownloadFailed as error:
            failures.append(str(error))
    raise DownloadFailed("\n".join(failures))


def _fetch_official(edition: Edition, staging: Path) -> None:
    for url in edition.benchmark.urls:
        edition.unpack(edition.fetch(url), staging)


def _fetch_from_hub(edition: Edition, staging: Path) -> None:
    hub = edition.benchmark.hub
    assert hub
    for split in edition.benchmark.rows:
        path = f"{hub.folder}/{parquet_name(split)}"
        file = dataset_file(hub.repo, path, edition.cache, hub.revision)
        shutil.copyfile(file, staging / edition.hub_name(split))
