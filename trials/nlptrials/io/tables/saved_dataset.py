"""Reads the folders that the datasets library's `save_to_disk` writes."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from nlptrials.errors import UserError
from nlptrials.io.tables.cells import listing
from nlptrials.io.tables.parquet import arrow_table, explained
from nlptrials.io.tables.table import Table

STREAM_START = b"\xff\xff\xff\xff"
_OTHER_NAMES = {"validation": ("valid", "val", "dev")}


def splits_of(location: str | Path) -> list[str]:
    """The splits of a saved DatasetDict. Empty for anything else."""
    folder = Path(os.path.expanduser(location))
    if not os.path.isfile(folder / "dataset_dict.json"):
        return []
    return sorted(state.parent.name for state in folder.glob("*/state.json"))


def find_split(location: str | Path, split: str | None) -> str | None:
    """What a saved DatasetDict calls this split, if it has it."""
    held = splits_of(location)
    return next(
        (name for name in (split, *_OTHER_NAMES.get(split or "", ())) if name in held), None
    )


def is_saved_dataset(folder: Path) -> bool:
    is_one_split = (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()
    return is_one_split or bool(splits_of(folder))


def read_saved_dataset(folder: Path, source: str, split: str | None) -> Table:
    """Of a DatasetDict, the split that the config's key names."""
    if held := splits_of(folder):
        if not (name := find_split(folder, split)):
            paths = listing(os.path.join(source, name) for name in held)
            raise UserError(f"{source} holds a folder for each split. Name one: {paths}.")
        folder, source = folder / name, os.path.join(source, name)
    try:
        state = json.loads((folder / "state.json").read_bytes())
        shards = [folder / Path(file["filename"]).name for file in state["_data_files"]]
    except (ValueError, KeyError, TypeError, RecursionError):
        shards = []
    if not shards or state.get("_indices_data_files"):
        raise UserError(f"{source} has no rows that can be read. Call save_to_disk again.")
    return read_arrow(shards, source)


def read_arrow(paths: list[Path], source: str) -> Table:
    def batches() -> Iterator[pa.RecordBatch]:
        for path in paths:
            with pa.OSFile(str(path)) as file:
                for batch in pa.ipc.open_stream(file):
                    batch.validate(full=True)  # Arrow trusts a file's offsets.
                    yield batch

    schemas = []
    with explained(source, "Arrow"):
        for path in paths:
            with pa.OSFile(str(path)) as file:
                schemas.append(pa.ipc.open_stream(file).schema)
    return arrow_table(source, "Arrow", paths, schemas, batches)
