"""Writes a test's table to a file, and reads it back through the public entry points."""

import csv
import io

from nlptrials.config.data import DataConfig
from nlptrials.data.corpus import load_corpus
from nlptrials.data.user_files.loading import read_train
from nlptrials.io.cache import Cache

HEADER = ["id", "text", "label"]
ROWS = [
    ["1", "Great café, would come again", "positive"],
    ["2", 'He said "never again" and left', "negative"],
    ["3", "It's fine I suppose", "neutral"],
    ["4", "Slow service; cold soup", "negative"],
    ["5", "Lovely staff\nand quick too", "positive"],
    ["6", "Nothing to report – 12 € a head", "neutral"],
    ["7", "We waited an hour for bread", "negative"],
    ["8", "The best tart in town", "positive"],
]
EXPECTED = [(text, label) for _, text, label in ROWS]


def delimited(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def save(folder, content, name="data.csv"):
    if isinstance(content, list):
        content = delimited(content)
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(path, **keys):
    return read_train(DataConfig.parse("data", {"train": str(path), **keys}), Cache.open())


def load(path, **keys):
    return load_corpus(DataConfig.parse("data", {"train": str(path), **keys}), Cache.open())


def texts(examples):
    return examples.texts[0].to_pylist()


def rows_of(path, **keys):
    """Each row's text, and its label, labels or score."""
    file = read(path, **keys)
    labels, gold = file.schema.labels, file.examples.gold.tolist()
    if file.schema.kind == "classification":
        gold = [labels[target] for target in gold]
    elif file.schema.kind == "multi_label":
        gold = [[name for name, on in zip(labels, row, strict=True) if on] for row in gold]
    return list(zip(texts(file.examples), gold, strict=True))


def labelled(labels, **dialect):
    """A file with a distinct text for each of the labels."""
    rows = [[f"this is text number {number}", label] for number, label in enumerate(labels)]
    return delimited([["text", "label"], *rows], **dialect)
