"""The files that a model was made from, or is made of, which no output may replace."""

import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from nlptrials.config.data import PATH_KEYS, DataConfig
from nlptrials.config.document import read_document
from nlptrials.data.benchmarks import find_benchmark
from nlptrials.data.benchmarks.edition import Edition
from nlptrials.data.benchmarks.sources import data_roots
from nlptrials.errors import UserError
from nlptrials.files import expanded, read_record, write_record
from nlptrials.io.cache import Cache
from nlptrials.io.download import file_sha256
from nlptrials.io.outputs import Kept
from nlptrials.models.folder import files_of
from nlptrials.runs import layout

DATA_FILES = "data_files.json"  # In a model's folder.
HOLDS_DATA = "which holds the model's data"


@dataclasses.dataclass(frozen=True)
class DataFile:
    """A file or folder of a model's data. Models are shared, so it is known only by digests."""

    key: str | None  # The `data` key that named it.
    place: str  # A digest of its path, so it is known after an edit.
    size: int | None = None
    sha256: str | None = None  # Of a file's bytes, so it is known after a move.

    @classmethod
    def at(cls, path: Path, key: str | None = None) -> Self:
        if not os.path.isfile(path):
            return cls(key, _place(path))
        return cls(key, _place(path), path.stat().st_size, file_sha256(path))

    def has_bytes_of(self, file: Path) -> bool:
        return self.size == file.stat().st_size and self.sha256 == file_sha256(file)

    def holds(self, file: Path) -> bool:
        file = file.resolve()
        return self.place in map(_place, (file, *file.parents)) or self.has_bytes_of(file)


@dataclasses.dataclass(frozen=True)
class _KeptData(Kept):
    """`path` is the model that lists the files."""

    files: Sequence[DataFile] = ()

    def covers(self, file: Path) -> bool:
        return any(each.holds(file) for each in self.files)


def _place(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()


def _paths(data: DataConfig) -> list[tuple[str, Path]]:
    """The local files and folders that a `data` section reads, each with its key."""
    named = [(key, getattr(data, key)) for key in PATH_KEYS if key != "root"]
    paths = [(key, expanded(name)) for key, name in named if isinstance(name, str) and name]
    if data.task:
        with contextlib.suppress(UserError):  # A plug-in's benchmark reads what it likes.
            edition = Edition(find_benchmark(data.task), data, Cache.open())
            paths += [("task", each) for root in data_roots(data) for each in edition.folders(root)]
    return [(key, path.resolve()) for key, path in paths if os.path.exists(path)]


def data_files(data: DataConfig, what: str = HOLDS_DATA) -> list[Kept]:
    paths = [path for _, path in _paths(data)]
    return [Kept(path, what, path.stat().st_size if path.is_file() else None) for path in paths]


def describe_data(data: DataConfig) -> list[DataFile]:
    return [DataFile.at(path, key) for key, path in _paths(data)]


def save_data_files(folder: Path, files: Sequence[DataFile]) -> None:
    write_record(folder / DATA_FILES, {"files": list(map(dataclasses.asdict, files))})


def _record(folder: Path) -> dict[str, Any]:
    return read_record(folder / DATA_FILES) if os.path.isfile(folder / DATA_FILES) else {}


def _listed(folder: Path) -> list[DataFile]:
    try:
        return [DataFile(**each) for each in _record(folder).get("files", ())]
    except TypeError as error:
        raise UserError(f"{folder / DATA_FILES} is damaged ({error}). Restore it.") from None


def _known_by_path(folder: Path) -> list[Kept]:
    """An earlier release listed the paths. A model in a run folder has that run's config too."""
    sizes = _record(folder).get("sizes", {})
    found = [Kept(Path(path), HOLDS_DATA, size) for path, size in sizes.items()]
    runs = (run for run in folder.parents[:3] if os.path.exists(run / layout.MARK))
    if run := next(runs, None):
        with contextlib.suppress(UserError):  # Prediction needs nothing else of that file.
            section = read_document(run / layout.EXPERIMENT).get("data") or {}
            found += data_files(DataConfig.model_construct(**section))
    return found


def model_data_files(model: str) -> list[DataFile]:
    """The data of a run folder, model folder, checkpoint or export. A hub model names none."""
    folder = layout.own_folder(model)
    if listed := _listed(folder):
        return listed
    known = dict.fromkeys(kept.path for kept in _known_by_path(folder))
    # The train file came first.
    paths = [path for path in known if isinstance(path, Path)]
    return [DataFile.at(path, None if place else "train") for place, path in enumerate(paths)]


def _training_files(model: str) -> list[DataFile]:
    """A folder of data has no digest, and is not among them."""
    return [each for each in model_data_files(model) if each.key == "train" and each.sha256]


def is_training_file(model: str, file: Path) -> bool:
    """Whether it has that file's bytes or its place, and so probably some of its rows."""
    trained = _training_files(model)
    return os.path.isfile(file) and any(each.holds(file) for each in trained)


def has_changed(model: str, train: Path) -> bool:
    """Whether its training file has other bytes now."""
    trained = _training_files(model)
    return os.path.isfile(train) and not all(each.has_bytes_of(train) for each in trained)


def protected_files(model: str) -> list[Kept]:
    """A model's data files, and its own."""
    folder = layout.own_folder(model)
    if not os.path.isdir(folder):
        return []
    own = [*files_of(folder), *(folder / name for name in (DATA_FILES, "labels.json"))]
    data = [_KeptData(folder, HOLDS_DATA, files=_listed(folder)), *_known_by_path(folder)]
    return [*data, *(Kept(path, "a file of the model") for path in own)]
