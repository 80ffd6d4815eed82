"""A benchmark that a plug-in adds: a name for some `data` keys."""

import abc
import os
from collections.abc import Mapping
from typing import Any

from nlptrials import plugins
from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks import BENCHMARKS
from nlptrials.data.user_files import store_frames

BENCHMARK_KEYS = {"task", "root", "download_data"}


class Benchmark(plugins.Plugin, abc.ABC):
    role = "benchmark"

    @abc.abstractmethod
    def data(self) -> Mapping[str, Any]:
        """The keys of a user's files: `train`, `validation`, `text`, `label` and so on."""


def is_plugged(task: str | None) -> bool:
    return task is not None and task not in BENCHMARKS and task in plugins.of_role("benchmark")


def as_files(data: DataConfig) -> DataConfig:
    """The same section, with a plug-in's benchmark replaced by its files."""
    if not (data.task and is_plugged(data.task)):
        return data
    keys = store_frames(plugins.find("benchmark", data.task)().data())
    keys = {key: os.fspath(v) if isinstance(v, os.PathLike) else v for key, v in keys.items()}
    if data.fold_count and isinstance(keys.get("validation"), str):  # As for a built-in's dev set.
        keys.setdefault("test", keys.pop("validation"))
    given = data.model_dump(exclude=BENCHMARK_KEYS, exclude_defaults=True)
    return DataConfig.parse(f"The benchmark {data.task}: data", keys | given)
