"""Stages what an experiment reads, and rewrites its paths to match."""

import contextlib
import re
import shutil
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nlptrials.config.document import Document
from nlptrials.config.experiment import MODEL_KEYS, Experiment
from nlptrials.data.benchmarks import find_benchmark, training_files
from nlptrials.data.cache import Cache
from nlptrials.data.download import download, file_sha256
from nlptrials.data.hub import is_hub_name, model_files, model_folder
from nlptrials.data.tables.folders import visible_files
from nlptrials.data.tables.sources import display_name, fetch, is_remote
from nlptrials.errors import UserError
from nlptrials.families.catalogue import DEFAULT_FAMILY, family_of
from nlptrials.models.folder import RECORD, find_model
from nlptrials.runner.bundle.stage import Stage


class Inputs:
    def __init__(self, experiment: Experiment, stage: Stage, cache: Cache) -> None:
        self.experiment, self.stage, self.cache = experiment, stage, cache
        self.left_to_cluster: list[str] = []  # What the trial will fetch, or find in a mount.
        self.bind_mounts = experiment.document.get("bind_mounts") or []
        self._models: dict[tuple[str, bool], str] = {}
        try:
            self._mounts = [PurePosixPath(mount["container_path"]) for mount in self.bind_mounts]
        except (KeyError, TypeError):
            raise UserError(
                "bind_mounts must be a list of maps, each with host_path and container_path."
            ) from None

    def data(self) -> Document:
        section = dict(self.experiment.document["data"])
        if self.experiment.data.task:
            return self._benchmark(section)
        for key in ("train", "validation", "test"):
            if isinstance(location := getattr(self.experiment.data, key), str):
                section[key] = self._file(key, location)
        return section

    def hyperparameters(self) -> Document:
        section = dict(self.experiment.document["hyperparameters"])
        settings = self.experiment.hyperparameters
        if settings.model_name_or_path is None:
            family = family_of(settings.model_type) if settings.model_type else DEFAULT_FAMILY
            if "model_type" in self.experiment.space:
                if self.stage.offline:
                    raise UserError(
                        "hyperparameters.model_type is a range, so each trial would download its "
                        "default model. With --offline, search model_name_or_path instead."
                    )
            elif family and family.default_model:
                section["model_name_or_path"] = family.default_model
        for key in MODEL_KEYS:
            if key in section:
                section[key] = self._each_model(section[key], weights=key != "tokenizer_name")
        # The master would read a bare map as nested hyperparameters.
        if (
            isinstance(settings.class_weights, dict)
            and "class_weights" not in self.experiment.space
        ):
            section["class_weights"] = {"type": "const", "val": settings.class_weights}
        return section

    def _on_a_mount(self, path: str | None) -> bool:
        mounted = bool(path) and any(map(PurePosixPath(path or "").is_relative_to, self._mounts))
        if path and mounted and not Path(path).exists():
            self.left_to_cluster.append(path)
        return mounted

    def _benchmark(self, section: Document) -> Document:
        data = self.experiment.data
        benchmark = find_benchmark(data.task or "")
        local = data.path_to_mrpc if benchmark.name == "mrpc" else None
        if self._on_a_mount(local or data.root):
            return section
        if not (self.stage.offline or local or data.root or not data.download_data):
            self.left_to_cluster.append(benchmark.title)
            return section
        files = {}
        for path in training_files(data, self.cache):
            files |= _files_in(path, f"{benchmark.folder}/{path.name}")
        section.pop("path_to_mrpc", None)
        return section | {"root": self.stage.bulky("data", files), "download_data": False}

    def _file(self, key: str, location: str) -> str:
        if self._on_a_mount(location):
            return location
        if not is_remote(location):
            path = Path(location)
        elif not self.stage.offline:
            self.left_to_cluster.append(display_name(location))
            return location
        elif location.startswith("hf://"):
            path = self._hub_table(location)
        else:
            path = download(location, self.cache)
        if not (path.is_file() or path.is_dir()):
            raise UserError(
                f"data.{key}: {location} is not a file or a folder. If only the cluster has it, "
                "add its folder to bind_mounts."
            )
        return f"{self.stage.upload(f'data/{key}', _files_in(path, path.name))}/{path.name}"

    def _hub_table(self, location: str) -> Path:
        """As one file, since a local path cannot name several shards."""
        with contextlib.ExitStack() as stack:
            shards = fetch(location, self.cache, stack)
            name = PurePosixPath(location).name.removesuffix(".gz")
            name = "rows" + (".parquet" if len(shards) > 1 else PurePosixPath(name).suffix)
            key = " ".join([name, *map(file_sha256, shards)])
            return self.cache.entry("joined", key, lambda to: _join(shards, to / name)) / name

    def _each_model(self, value: Any, weights: bool) -> Any:
        """A model is named by itself, as a constant, or as one of a search's values."""
        if isinstance(value, Mapping):
            return {k: self._each_model(v, weights) if "val" in k else v for k, v in value.items()}
        if isinstance(value, list):
            return [self._each_model(item, weights) for item in value]
        return value and self._model(str(value), weights)

    def _model(self, name: str, weights: bool) -> str:
        if self._on_a_mount(name):
            return name
        if is_hub_name(name) and not self.stage.offline:
            self.left_to_cluster.append(name)
            return name
        if (name, weights) not in self._models:
            folder = _model_or_tokenizer(name, self.cache, weights)
            names = [*model_files(folder, weights), RECORD]
            files = {file: folder / file for file in names if (folder / file).is_file()}
            short = re.sub(r"[^\w.-]", "_", Path(name).name)
            place = f"models/{len(self._models) + 1}-{short}"
            self._models[name, weights] = self.stage.bulky(place, files)
        return self._models[name, weights]


def _join(shards: list[Path], target: Path) -> None:
    if len(shards) == 1:
        shutil.copyfile(shards[0], target)
        return
    try:
        with pq.ParquetWriter(target, pq.read_schema(shards[0])) as writer:
            for shard in shards:
                for batch in pq.ParquetFile(shard).iter_batches():
                    writer.write_batch(batch)
    except (pa.ArrowException, ValueError) as error:
        raise UserError(
            f"{shards[0].name} and its fellow shards are not one table ({error}). Name one."
        ) from error


def _model_or_tokenizer(name: str, cache: Cache, weights: bool) -> Path:
    if weights:
        return find_model(name, cache)
    folder = model_folder(name, cache, weights=False)
    return folder / "model" if (folder / "model").is_dir() else folder


def _files_in(path: Path, name: str) -> dict[str, Path]:
    if path.is_file():
        return {name: path}
    return {f"{name}/{file.as_posix()}": path / file for file in visible_files(path)}
