"""Finds the files that an experiment names: beside it, then in the working directory."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nlptrials.config.ranges import map_values
from nlptrials.errors import UserError


def resolve(setting: Any, beside: Path | None) -> Any:
    """Make each path absolute if it exists. URLs, hub names and fractions stay as they are."""

    def found(value: Any) -> Any:
        if not isinstance(value, str | os.PathLike) or not value:
            return value
        for folder in filter(None, (beside, Path.cwd())):
            path = folder / os.path.expanduser(value)
            if os.path.exists(path):
                return str(path.resolve())
        return os.fspath(value)

    return map_values(setting, found)


def plugin_files(given: Any, beside: Path | None) -> list[str]:
    """A file may also lie in trials/, which is the working directory on a cluster."""
    given = given.get("val") if isinstance(given, Mapping) else given
    names = given if isinstance(given, list) else [given]
    if not all(isinstance(name, str | os.PathLike) for name in names):
        raise UserError("hyperparameters.plugins must list .py files or modules: [text_cnn.py].")
    found = []
    for name in map(os.fspath, names):
        if name.endswith(".py"):
            for folder in (beside, (beside or Path()) / ".." / "trials", Path("trials")):
                name = resolve(name, folder)
        found.append(name)
    return found
