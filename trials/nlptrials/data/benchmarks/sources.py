"""Finds a benchmark's files: a local copy, else the cache, else a download."""

import os
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from nlptrials import console
from nlptrials.config.data import DataConfig
from nlptrials.data.archives import extract
from nlptrials.data.benchmarks import imdb, mrpc
from nlptrials.data.benchmarks.catalogue import Benchmark
from nlptrials.data.benchmarks.parquet import parquet_name
from nlptrials.data.cache import Cache
from nlptrials.data.download import DownloadFailed, download, file_sha256
from nlptrials.data.hub import dataset_file
from nlptrials.errors import UserError

Copy = dict[str, tuple[Path, ...]]  # The files that each split is read from.


def locate(
    benchmark: Benchmark,
    splits: Sequence[str],
    data: DataConfig,
    cache: Cache,
    warn: Callable[[str], None],
) -> Copy:
    """Every split comes from one folder, so that two versions of a data set are never mixed."""
    named = filter(None, (data.root, os.environ.get("NLPTRIALS_DATA"), "data"))
    roots = [Path(root).expanduser().absolute() for root in named]
    if data.path_to_mrpc and benchmark.name == "mrpc":
        return _from_path_to_mrpc(benchmark, splits, data, roots, cache)

    def first_copy(folders: list[Path]) -> Copy | None:
        return next(filter(None, (_copy_in(benchmark, splits, f, cache) for f in folders)), None)

    for root in roots:
        if copy := first_copy(_folders(benchmark, root)):
            return copy
        if (data.root and root is roots[0]) or (root / benchmark.folder).is_dir():
            wanted = _layout(benchmark, splits)
            warn(f"{root / benchmark.folder} does not hold {wanted}, so it is passed over.")
    try:
        copy = first_copy([_downloaded(benchmark, data, cache)])
    except DownloadFailed as error:
        raise UserError(
            f"There is no local copy of {benchmark.title}. {error}\n"
            f"Put {_layout(benchmark, splits)} in {roots[0] / benchmark.folder}, or set data.root "
            f"to the folder that holds {benchmark.folder}/."
        ) from error
    assert copy, "a download with the right checksum has every split"
    return copy


def _folders(benchmark: Benchmark, root: Path) -> list[Path]:
    """Our layout, then a root that is GLUE's own folder or the benchmark's."""
    folders = [root / benchmark.folder, root / benchmark.title]
    is_own = root.name.lower() in (benchmark.title.lower(), benchmark.name)
    if benchmark.name == "imdb":
        return [*folders, root.parent if root.name == imdb.FOLDER else root]
    return [*folders, root] if is_own else folders


def _layout(benchmark: Benchmark, splits: Sequence[str]) -> str:
    if benchmark.name == "imdb":
        return f"aclImdb_v1.tar.gz or {imdb.FOLDER}/"
    return " and ".join(map(benchmark.file.format, splits))


def _copy_in(
    benchmark: Benchmark, splits: Sequence[str], folder: Path, cache: Cache
) -> Copy | None:
    forms: list[Copy] = [
        {s: (folder / benchmark.file.format(s),) for s in splits if benchmark.name != "imdb"},
        {s: (folder / _hub_name(benchmark, s),) for s in splits},
    ]
    if benchmark.name == "mrpc":
        ids = mrpc.find_dev_ids([folder]) or folder / mrpc.DEV_IDS[0]
        forms.append(_raw_mrpc(splits, folder, lambda: ids))
    for copy in filter(None, forms):
        if all(file.is_file() for files in copy.values() for file in files):
            return copy
    return _raw_imdb(splits, folder, cache) if benchmark.name == "imdb" else None


def _hub_name(benchmark: Benchmark, split: str) -> str:
    """The two versions of SQuAD share a folder, and the hub gives their files the same names."""
    return "v2-" * (benchmark.name == "squad_v2") + parquet_name(split)


def _raw_imdb(splits: Sequence[str], folder: Path, cache: Cache) -> Copy | None:
    if all((folder / imdb.FOLDER / split).is_dir() for split in splits):
        return dict.fromkeys(splits, (folder / imdb.FOLDER,))
    archive = max(folder.glob(imdb.ARCHIVES), key=os.path.getsize, default=None)
    if archive is None:
        return None
    made = cache.entry("benchmarks", file_sha256(archive), partial(imdb.convert_archive, archive))
    return {split: (made / parquet_name(split), archive) for split in splits}


def _raw_mrpc(splits: Sequence[str], folder: Path, dev_ids: Callable[[], Path]) -> Copy:
    return {s: (folder / mrpc.raw_name(s), *([] if s == "test" else [dev_ids()])) for s in splits}


def _from_path_to_mrpc(
    benchmark: Benchmark, splits: Sequence[str], data: DataConfig, roots: list[Path], cache: Cache
) -> Copy:
    folder = Path(data.path_to_mrpc or "").expanduser()
    for name in map(mrpc.raw_name, splits):
        if not (folder / name).is_file():
            raise UserError(
                f"data.path_to_mrpc: {folder} does not hold {name}. Put it there, or drop the key."
            )

    def dev_ids() -> Path:
        nearby = [folder, *(f for root in roots for f in _folders(benchmark, root))]
        if found := mrpc.find_dev_ids(nearby):
            return found
        url = next(url for url in benchmark.urls if url.endswith(mrpc.DEV_IDS[0]))
        try:
            _allow_download(data)
            return download(_mirrored(url), cache, benchmark.urls[url])
        except DownloadFailed as error:
            raise UserError(
                f"MRPC needs the ids of its dev rows. {error}\nPut {mrpc.DEV_IDS[0]} in {folder}."
            ) from error

    return _raw_mrpc(splits, folder, dev_ids)


def _downloaded(benchmark: Benchmark, data: DataConfig, cache: Cache) -> Path:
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
            return cache.entry("benchmarks", f"download {key}", partial(fetch, benchmark, cache))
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


def _fetch_official(benchmark: Benchmark, cache: Cache, staging: Path) -> None:
    for url, sha256 in benchmark.urls.items():
        file = download(_mirrored(url), cache, sha256)
        if file.suffix == ".zip":
            wanted = {f"{benchmark.title}/{split}.tsv" for split in benchmark.rows}
            extract(file, staging, wanted.__contains__)
            for name in wanted:
                (staging / name).rename(staging / Path(name).name)
        elif file.match(imdb.ARCHIVES):
            imdb.convert_archive(file, staging)
        else:
            shutil.copyfile(file, staging / file.name)


def _fetch_from_hub(benchmark: Benchmark, cache: Cache, staging: Path) -> None:
    hub = benchmark.hub
    for split in benchmark.rows:
        file = dataset_file(hub.repo, f"{hub.folder}/{parquet_name(split)}", cache, hub.revision)
        shutil.copyfile(file, staging / _hub_name(benchmark, split))
