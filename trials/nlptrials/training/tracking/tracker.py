"""What a tracker's client is asked to do, and what of a run it may be sent."""

import os
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, Protocol

from nlptrials.runs.identity import FREE_KEYS
from nlptrials.training.callbacks import Run


class Tracker(Protocol):
    """None of these may raise: the run matters more than its log."""

    def log(self, run: Run, step: int, metrics: Mapping[str, float]) -> None: ...

    def end(
        self,
        run: Run,
        step: int,
        metrics: Mapping[str, float],
        tags: Mapping[str, str],
        status: str,
    ) -> None:
        """`status` is result.json's."""

    def close(self) -> None: ...


def sent_settings(run: Run) -> dict[str, Any]:
    """Without those that may change on resume."""
    settings = run.hyperparameters.items()
    return {key: _without_folders(value) for key, value in settings if key not in FREE_KEYS}


def _without_folders(value: Any) -> Any:
    """An absolute path tells who trained, and where, so only its last name is sent."""
    if isinstance(value, list | tuple):
        return [_without_folders(each) for each in value]
    if isinstance(value, Mapping):
        return {key: _without_folders(each) for key, each in value.items()}
    if isinstance(value, str) and os.path.isabs(value):
        return PurePath(value).name
    return value
