"""Writes the rows that a case trains on, and a random BERT base for those that need no network."""

import csv
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from cases import Case
from contenders import read_rows
from nlptrials.config.data import DataConfig
from nlptrials.data.corpus import load_corpus
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache
from nlptrials.tasks.token_classification.tags import Tagged, tag_numbers

Row = tuple[Any, ...]  # One or two texts, and a label.
SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def write_inputs(
    case: Case, count: int, folder: Path, sizes: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Return what a job needs to find them. `sizes` are of any other random BERT."""
    rows = _rows(case, count)
    columns = ["text", "pair"][: len(rows[0]) - 1]
    dev = rows[count:] if case.tags else _dev(rows[:count], rows[count:])
    for name, chosen in {"train": rows[:count], "dev": dev}.items():
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([[*columns, "label"], *chosen])
    return {
        "train": str(folder / "train.csv"),
        "dev": str(folder / "dev.csv"),
        "text": columns if len(columns) > 1 else "text",
        "model": _random_bert(rows, folder / "model", sizes or {})
        if case.random_bert
        else case.model,
    }


def _dev(train: list[Row], others: list[Row]) -> list[Row]:
    labels = {row[-1] for row in train}
    return [row for row in others if row[-1] in labels][:200]


def _rows(case: Case, count: int) -> list[Row]:
    """`count` rows to train on, and then others."""
    if case.task == "made-up":
        return _made_up_pairs(count + 200)
    if case.task.endswith(".csv"):
        file = Path(os.environ.get("NLPTRIALS_DATA", "."), case.task)
        if not file.is_file():
            sys.exit(f"Set NLPTRIALS_DATA to a folder that holds {case.task}.")
        texts, labels = read_rows(str(file))
        rows = list(zip(*texts, labels, strict=True))
        return [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]
    data = DataConfig(task=case.task, max_train_rows=count, download_data=not case.random_bert)
    try:
        corpus = load_corpus(data, Cache.open("shared"))
    except UserError:
        if not case.random_bert:
            raise
        print("MRPC is not at hand, so the rows are made-up pairs as long.", file=sys.stderr)
        return _made_up_pairs(count + 200)
    if case.tags:
        golds = [*corpus.train.gold, *corpus.validation.gold]
        return [(gold.text, " ".join(_tags(gold, corpus.schema.labels))) for gold in golds]
    return [
        row
        for split in (corpus.train, corpus.validation)
        for row in zip(*(c.to_pylist() for c in split.texts), split.gold.tolist(), strict=True)
    ]


def _tags(gold: Tagged, labels: Sequence[str]) -> list[str]:
    numbers = {tag: number for number, tag in enumerate(labels)}
    return [labels[number] for number in tag_numbers(gold.spans, gold.words, numbers, False)]


def _made_up_pairs(count: int) -> list[Row]:
    """MRPC's pairs have 53 of BERT's tokens, give or take 14."""
    random = np.random.default_rng(0)

    def text(words: int) -> str:
        return " ".join(f"w{number}" for number in random.integers(12_000, size=words))

    lengths = random.normal(25, 7, count).round().clip(8, 50).astype(int)
    return [(text(words), text(words), int(random.integers(2))) for words in lengths]


def _random_bert(rows: list[Row], folder: Path, sizes: dict[str, Any]) -> str:
    """Its vocabulary is the rows' words, so a text has slightly fewer tokens than with BERT's."""
    core = transformers.BertTokenizer().backend_tokenizer
    texts = (core.normalizer.normalize_str(text) for row in rows for text in row[:-1])
    words = {word for text in texts for word, _ in core.pre_tokenizer.pre_tokenize_str(text)}
    vocabulary = {word: index for index, word in enumerate([*SPECIAL_TOKENS, *sorted(words)])}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(**sizes)).save_pretrained(folder)
    return str(folder)
