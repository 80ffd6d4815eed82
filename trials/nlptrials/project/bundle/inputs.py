"""Stages what an experiment reads, and rewrites its paths to match."""

import contextlib
import hashlib
import re
import shutil
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nlptrials.config.data import DataConfig
from nlptrials.config.document import Document
from nlptrials.config.experiment import MODEL_KEYS, Experiment
from nlptrials.config.hyperparameters import EMBEDDING_WORDS
from nlptrials.config.ranges import map_values
from nlptrials.data.benchmarks import BENCHMARKS, find_benchmark, training_files
from nlptrials.data.plugged import as_files, is_plugged
from nlptrials.data.seen import SEEN_FILE, Seen
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache
from nlptrials.io.download import download, file_sha256
from nlptrials.io.hub import is_hub_name
from nlptrials.io.tables.folders import visible_files
from nlptrials.io.tables.sources import display_name, fetch, is_remote
from nlptrials.models.folder import files_of, find_model, find_tokenizer
from nlptrials.models.sentence_encoder import encoder_files, is_known_encoder
from nlptrials.project.bundle.stage import Stage
from nlptrials.runs.layout import is_ours
from nlptrials.runs.seen import seen_by


class Inputs:
    def __init__(self, experiment: Experiment, stage: Stage, cache: Cache) -> None:
        self.experiment, self.stage, self.cache = experiment, stage, cache
        self.left_to_cluster: list[str] = []  # What the trial will fetch, or find in a mount.
        self.bind_mounts = experiment.document.get("bind_mounts") or []
        self._paths: dict[Path, str] = {}
        self._models: dict[tuple[str, bool], str] = {}
        try:
            self._mounts = [PurePosixPath(mount["container_path"]) for mount in self.bind_mounts]
        except (KeyError, TypeError):
            raise UserError(
                "bind_mounts must be a list of maps, each with host_path and container_path."
            ) from None

    def data(self) -> Document:
        data, section = self.experiment.data, dict(self.experiment.document["data"])
        if is_plugged(data.task):  # Its files travel as a user's do.
            data = as_files(data)
            section = data.model_dump(exclude_defaults=True)
        benchmarks = [data] if data.task else []
        for key in ("train", "validation", "test", "unlabeled", "label_names"):
            location = getattr(data, key)
            if key == "unlabeled" and location in BENCHMARKS:
                benchmarks.append(data.model_copy(update={"task": location, "kind": None}))
            elif isinstance(location, str):
                section[key] = self._file(f"data.{key}", location)
        return self._benchmarks(benchmarks, section) if benchmarks else section

    def hyperparameters(self, default_model: str | None) -> Document:
        section = dict(self.experiment.document["hyperparameters"])
        settings = self.experiment.hyperparameters
        if default_model:
            section["model_name_or_path"] = default_model
        for key in MODEL_KEYS:
            if key in section:
                staged = partial(self._model, weights=key != "tokenizer_name")
                section[key] = map_values(section[key], staged)
        if "embeddings" in section:
            section["embeddings"] = map_values(section["embeddings"], self._vectors)
        if settings.plugins:
            section["plugins"] = [
                self._file("hyperparameters.plugins", name) if name.endswith(".py") else name
                for name in settings.plugins
            ]
        # The master would read a bare map as nested hyperparameters.
        weights = settings.class_weights
        if isinstance(weights, dict) and "class_weights" not in self.experiment.space:
            section["class_weights"] = {"type": "const", "val": weights}
        return section

    def _on_a_mount(self, path: str | None) -> bool:
        mounted = bool(path) and any(map(PurePosixPath(path or "").is_relative_to, self._mounts))
        if path and mounted and not Path(path).exists():
            self.left_to_cluster.append(path)
        return mounted

    def _benchmarks(self, wanted: list[DataConfig], section: Document) -> Document:
        """Benchmarks share one data.root, so they are staged together or not at all."""
        data = self.experiment.data
        titles = [find_benchmark(each.task or "").title for each in wanted]
        raw_mrpc = data.path_to_mrpc if "MRPC" in titles else None
        if self._on_a_mount(data.root):
            if raw_mrpc:
                section["path_to_mrpc"] = self._file("data.path_to_mrpc", raw_mrpc)
            return section
        if self._on_a_mount(raw_mrpc):
            wanted, raw_mrpc = [w for w, t in zip(wanted, titles, strict=True) if t != "MRPC"], None
        else:
            section.pop("path_to_mrpc", None)
        if not (self.stage.offline or raw_mrpc or data.root or not data.download_data):
            self.left_to_cluster += titles
            return section
        files: dict[str, Path] = {}
        for each in wanted:
            for path in training_files(each, self.cache):
                files |= _files_in(path, f"{find_benchmark(each.task or '').folder}/{path.name}")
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
                f"{key}: {location} is not a file or a folder. If only the cluster has it, "
                "add its folder to bind_mounts."
            )
        if path not in self._paths:  # Numbered, as two files may have one name.
            folder = self.stage.upload(f"data/{len(self._paths) + 1}", _files_in(path, path.name))
            self._paths[path] = f"{folder}/{path.name}"
        return self._paths[path]

    def _vectors(self, given: Any) -> str:
        name = str(given)
        is_file = name not in ("", *EMBEDDING_WORDS)
        return self._file("hyperparameters.embeddings", name) if is_file else name

    def _hub_table(self, location: str) -> Path:
        """A hub table as one file, since a local path cannot name several shards."""
        with contextlib.ExitStack() as stack:
            shards = fetch(location, self.cache, stack)
            name = PurePosixPath(location).name.removesuffix(".gz")
            name = "rows" + (".parquet" if len(shards) > 1 else PurePosixPath(name).suffix)
            key = " ".join([name, *map(file_sha256, shards)])
            return self.cache.entry("joined", key, lambda to: _join(shards, to / name)) / name

    def _model(self, given: Any, weights: bool) -> str:
        name = str(given)  # YAML reads a folder called 2024 as a number.
        if not name or self._on_a_mount(name):
            return name
        if is_hub_name(name) and not self.stage.offline:
            self.left_to_cluster.append(name)
            return name
        if (name, weights) not in self._models:
            folder = (find_model if weights else find_tokenizer)(name, self.cache)
            needed = [*files_of(folder, weights), *encoder_files(folder)]
            files = {file.relative_to(folder).as_posix(): file for file in needed}
            if weights and is_ours(name) and SEEN_FILE not in files:  # Its run is not uploaded.
                files[SEEN_FILE] = self._record_of(seen_by(name, self.cache))
            short = re.sub(r"[^\w.-]", "_", Path(name).name)
            place = f"models/{len(self._models) + 1}-{short}"
            if is_known_encoder(name):  # It may be known by its name alone, so that is kept.
                place += f"/{Path(name).parent.name}/{short}"
            self._models[name, weights] = self.stage.bulky(place, files)
        return self._models[name, weights]

    def _record_of(self, seen: Seen) -> Path:
        digest = hashlib.sha256(seen.hashes.tobytes() + seen.tuned_on.tobytes()).hexdigest()
        key = f"{digest} {len(seen.hashes)} {seen.complete}"
        return self.cache.entry("seen", key, seen.write) / SEEN_FILE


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


def _files_in(path: Path, name: str) -> dict[str, Path]:
    if path.is_file():
        return {name: path}
    return {f"{name}/{file.as_posix()}": path / file for file in visible_files(path)}
