"""Finds a benchmark's files: a local copy, else the cache, else a download."""

import os
import shutil
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from nlptrials import console
from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks import mrpc
from nlptrials.data.benchmarks.catalogue import Benchmark
from nlptrials.data.benchmarks.edition import Copy, Edition, Warn
from nlptrials.data.benchmarks.imdb import Imdb
from nlptrials.data.benchmarks.parquet import parquet_name
from nlptrials.data.benchmarks.squad import Squad
from nlptrials.data.cache import Cache
from nlptrials.data.download import DownloadFailed, download
from nlptrials.data.hub import dataset_file
from nlptrials.errors import UserError

EDITIONS = {"mrpc": mrpc.Mrpc, "imdb": Imdb, "squad": Squad, "squad_v2": Squad}


def edition_of(benchmark: Benchmark, cache: Cache) -> Edition:
    return EDITIONS.get(benchmark.name, Edition)(benchmark, cache)


def locate(edition: Edition, splits: Sequence[str], data: DataConfig, warn: Warn) -> Copy:
    """Every split comes from one folder, so that two versions of a data set are never mixed."""
    benchmark, wanted = edition.benchmark, edition.layout(splits)
    named = filter(None, (data.root, os.environ.get("NLPTRIALS_DATA"), "data"))
    roots = [Path(root).expanduser().absolute() for root in named]
    if data.path_to_mrpc and isinstance(edition, mrpc.Mrpc):
        return _from_path_to_mrpc(edition, splits, data, roots)

    def first_copy(folders: list[Path]) -> Copy | None:
        copies = (copy for folder in folders for copy in edition.copies(splits, folder))
        return next((c for c in copies if all(map(Path.exists, chain(*c.values())))), None)

    for root in roots:
        if copy := first_copy(edition.folders(root)):
            return copy
        if (data.root and root is roots[0]) or (root / benchmark.folder).is_dir():
            warn(f"{root / benchmark.folder} does not hold {wanted}, so it is passed over.")
    try:
        copy = first_copy([_downloaded(edition, data)])
    except DownloadFailed as error:
        raise UserError(
            f"There is no local copy of {benchmark.title}. {error}\n"
            f"Put {wanted} in {roots[0] / benchmark.folder}, or set data.root "
            f"to the folder that holds {benchmark.folder}/."
        ) from error
    assert copy, "a download with the right checksum has every split"
    return copy


def _from_path_to_mrpc(
    edition: Edition, splits: Sequence[str], data: DataConfig, roots: list[Path]
) -> Copy:
    folder, urls = Path(data.path_to_mrpc or "").expanduser(), edition.benchmark.urls
    for name in map(mrpc.raw_name, splits):
        if not (folder / name).is_file():
            raise UserError(
                f"data.path_to_mrpc: {folder} does not hold {name}. Put it there, or drop the key."
            )

    def dev_ids() -> Path:
        nearby = [folder, *(f for root in roots for f in edition.folders(root))]
        if found := mrpc.find_dev_ids(nearby):
            return found
        url = next(url for url in urls if url.endswith(mrpc.DEV_IDS[0]))
        try:
            _allow_download(data)
            return download(_mirrored(url), edition.cache, urls[url])
        except DownloadFailed as error:
            raise UserError(
                f"MRPC needs the ids of its dev rows. {error}\nPut {mrpc.DEV_IDS[0]} in {folder}."
            ) from error

    return mrpc.raw_copy(splits, folder, dev_ids)


def _downloaded(edition: Edition, data: DataConfig) -> Path:
    benchmark, cache = edition.benchmark, edition.cache
    sources = {
        " ".join(benchmark.urls.values()): _fetch_official,
        f"{benchmark.hub.revision} {benchmark.name}": _fetch_from_hub,
    }
    for key in sources:
        if folder := cache.find("benchmarks", f"download {key}"):
            return folder
    _allow_download(data)
    failures: list[str] = []
    for key, fetch in sources.items():
        if failures:
            if _mirror():
                break
            console.warn(f"{failures[-1]} Trying the Hugging Face hub.")
        try:
            return cache.entry("benchmarks", f"download {key}", partial(fetch, edition))
        except DownloadFailed as error:
            failures.append(str(error))
    raise DownloadFailed("\n".join(failures))


def _allow_download(data: DataConfig) -> None:
    if not data.download_data:
        raise DownloadFailed("data.download_data is false, so nothing is downloaded.")


def _mirror() -> str:
    return os.environ.get("NLPTRIALS_MIRROR", "")


def _mirrored(url: str) -> str:
    return f"{_mirror().rstrip('/')}/{url.rpartition('/')[2]}" if _mirror() else url


def _fetch_official(edition: Edition, staging: Path) -> None:
    for url, sha256 in edition.benchmark.urls.items():
        edition.unpack(download(_mirrored(url), edition.cache, sha256), staging)


def _fetch_from_hub(edition: Edition, staging: Path) -> None:
    hub = edition.benchmark.hub
    for split in edition.benchmark.rows:
        path = f"{hub.folder}/{parquet_name(split)}"
        file = dataset_file(hub.repo, path, edition.cache, hub.revision)
        shutil.copyfile(file, staging / edition.hub_name(split))
