"""The files that a model was made from, or is made of, which no output may replace."""

import contextlib
import os
from pathlib import Path

from nlptrials.config.data import PATH_KEYS, DataConfig
from nlptrials.config.document import read_document
from nlptrials.data.benchmarks import find_benchmark
from nlptrials.data.benchmarks.edition import Edition
from nlptrials.data.benchmarks.sources import data_roots
from nlptrials.errors import UserError
from nlptrials.files import expanded, read_record, write_record
from nlptrials.io.cache import Cache
from nlptrials.io.outputs import Kept
from nlptrials.models.folder import files_of
from nlptrials.runs import layout

DATA_FILES = "data_files.json"  # In a model's folder.


def data_files(data: DataConfig, what: str = "which holds the model's data") -> list[Kept]:
    """The local files and folders that a `data` section reads."""
    named = [getattr(data, key) for key in PATH_KEYS if key != "root"]
    paths = [expanded(name) for name in named if isinstance(name, str) and name]
    if data.task:
        with contextlib.suppress(UserError):  # A plug-in's benchmark reads what it likes.
            edition = Edition(find_benchmark(data.task), data, Cache.open())
            paths += [folder for root in data_roots(data) for folder in edition.folders(root)]
    found = [path.resolve() for path in paths if os.path.exists(path)]
    return [Kept(path, what, path.stat().st_size if path.is_file() else None) for path in found]


def save_data_files(folder: Path, files: list[Kept]) -> None:
    # Bytes that are not UTF-8 cannot go into the JSON. The name and size still tell the file.
    sizes = {str(file.path).encode(errors="replace").decode(): file.size for file in files}
    write_record(folder / DATA_FILES, {"sizes": sizes})


def model_data_files(model: str) -> list[Kept]:
    """The data of a run folder, model folder, checkpoint or export. A hub model names none."""
    folder, found = _model_folder(model), []
    if os.path.isfile(folder / DATA_FILES):
        sizes = read_record(folder / DATA_FILES).get("sizes", {})
        found += [Kept(Path(path), "which holds the model's data", sizes[path]) for path in sizes]
    # A model of the first release has no such file, but its run has the config.
    runs = (run for run in folder.parents[:3] if os.path.exists(run / layout.MARK))
    if run := next(runs, None):
        with contextlib.suppress(UserError):  # Prediction needs nothing else of that file.
            section = read_document(run / layout.EXPERIMENT).get("data") or {}
            found += data_files(DataConfig.model_construct(**section))
    return found


def protected_files(model: str) -> list[Kept]:
    """A model's data files, and its own."""
    folder = _model_folder(model)
    if not os.path.isdir(folder):
        return []
    own = [*files_of(folder), *(folder / name for name in (DATA_FILES, "labels.json"))]
    return [*model_data_files(model), *(Kept(path, "a file of the model") for path in own)]


def _model_folder(model: str) -> Path:
    folder = Path(os.path.realpath(expanded(model)))
    return folder / layout.MODEL if os.path.isdir(folder / layout.MODEL) else folder
