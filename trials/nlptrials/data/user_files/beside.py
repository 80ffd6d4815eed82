"""Finds what was saved beside a train file, for `init` to write into the experiment."""

import os
from typing import Any

from nlptrials import console
from nlptrials.config.data import DataConfig, Reading
from nlptrials.data.user_files.label_names import names_of
from nlptrials.data.user_files.labelled_file import LabelledFile
from nlptrials.data.user_files.loading import read_like
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache
from nlptrials.io.tables.saved_dataset import find_split

NAME_FILES = ("labels.txt", "classes.txt")


def keys_beside(source: str, train: LabelledFile, data: DataConfig, cache: Cache) -> dict[str, Any]:
    """Keys of `data` that are not set: names for numbered labels, and a DatasetDict's splits."""
    found: dict[str, Any] = {}
    if not (data.label_names or data.labels or data.positive_label):
        paths = (os.path.join(os.path.dirname(source), name) for name in NAME_FILES)
        if path := next((p for p in paths if _names_the_labels(p, train)), None):
            console.say(f"{path}: its lines name the labels from 0 (data.label_names)")
            found["label_names"] = path
    for split in ("validation", "test"):
        if getattr(data, split) is None and find_split(source, split):
            try:
                read_like(train, source, split, data, cache)
                found[split] = source
            except UserError as error:  # A test split often has no labels.
                console.warn(f"A share of train stands in for the {split} split. {error}")
    return found


def _names_the_labels(path: str, train: LabelledFile) -> bool:
    labels = train.schema.labels
    if not (labels and all(map(str.isdecimal, labels)) and os.path.isfile(path)):
        return False
    try:
        names = names_of(Reading(label_names=path)) or []
    except UserError:
        return False
    numbers = [str(number) for number in range(len(names))]
    # Without a 0, the labels may count from 1.
    from_zero = numbers[0] in labels and len(labels) * 2 > len(names)
    return from_zero and set(labels) <= set(numbers) and not any(map(str.isdecimal, names))
