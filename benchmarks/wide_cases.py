"""The cases of wide.py: which rows of a data set train, and which are scored."""

import collections
import csv
import dataclasses
import random
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from wide_sealed import SEALED_SETS
from wide_sets import SETS, Rows
from wide_unseen import UNSEEN_SETS

READERS = SETS | UNSEEN_SETS | SEALED_SETS
METRICS = {
    **dict.fromkeys(("goemotions", "reuters_headlines", "frames", "mentions_nl"), "f1_micro"),
    **dict.fromkeys(("sst5_stars", "stsb", "review_strength", "valence"), "pearson"),
    **dict.fromkeys(("wnut17", "entities_es", "entities_nl"), "f1"),
}
TAGGED = ("wnut17", "atis_pos", "entities_es", "entities_nl")
DEV_ROWS = 1000

CURVES = ("banking77", "hwu64", "trec", "tweet_sentiment_es")
AT_64 = ("sst2", "subj", "trec", "emotions", "sst5", "tweet_sentiment_es", "tnews_zh", "bbc")
GROUPS = {
    "quick": [
        *("hwu64@3x", "sst2@16x", "trec@8x", "bbc@4x", "tweet_sentiment_es@16x", "tnews_zh@4x"),
        *("qqp@50", "stsb@50", "goemotions@100", "sst5_stars@50", "wnut17@20"),
    ],
    "intents": ["banking77@10x", "clinc150@10x", "hwu64@10x"],
    "64": [f"{name}@64x" for name in AT_64],
    "curves": [f"{name}{size}" for name in CURVES for size in ("@200", "@999", "@1500", "")],
    "pairs": ["qqp@300", "stsb@200", "rte@300", "qqp@2000", "mrpc", "rte"],
    "long": ["bbc", "imdb_long@50x"],
    "others": ["goemotions@2000", "sst5_stars@1000", "sst5@4000", "wnut17@100", "atis_pos@100"],
    "late": ["cola@1100", "qnli", "mrpc_test@1100"],
    "unseen": [
        *(f"{name}@64x" for name in ("bug_reports", "pros_cons", "blogs_ja")),
        *(f"chat_acts@{rows}" for rows in (200, 999, 1500, 4000)),
        *("reuters8@16x", "reuters_headlines@1500", "review_strength@500", "entities_es@100"),
        "frames@500",
        *("answerable@300", "answerable@1100", "same_sense@300", "same_sense@1500"),
    ],
}
GROUPS["all"] = [name for group in list(GROUPS.values())[1:] for name in group]
GROUPS["sealed"] = [
    *(f"{name}@64x" for name in ("definitions", "comparisons", "genres", "sections_pt")),
    *("tweets@64x", "film_reviews@32x", "valence@500", "entities_nl@100"),
    *("mentions_nl@500", "usage@300", "rte_test@300"),
    *(f"definitions@{rows}" for rows in (200, 999, 1500, 4000)),
]


def refuse_sealed(names: Iterable[str]) -> None:
    """For --dev, which is how settings are chosen."""
    if sealed := sorted(SEALED_SETS.keys() & set(names)):
        raise SystemExit(f"These sets choose no setting: {', '.join(sealed)}. Leave out --dev.")


@dataclasses.dataclass(frozen=True)
class Case:
    """`trec` is all of its rows, `trec@200` that many, and `trec@10x` ten of each class."""

    name: str
    in_all: int | None = None
    per_class: int | None = None

    @classmethod
    def named(cls, text: str) -> Self:
        name, _, size = text.partition("@")
        if name not in READERS:
            raise ValueError(f"{name} is no data set")
        if size.endswith("x"):
            return cls(name, per_class=int(size[:-1]))
        return cls(name, in_all=int(size) if size else None)

    @property
    def metric(self) -> str:
        return METRICS.get(self.name, "accuracy")

    def rows(self, data: Path, draw: int, dev: bool = False) -> tuple[Rows, Rows]:
        """The drawn training rows, and the test rows. With `dev`, those are of the train file."""
        rows, scored = self._split_for_dev(data) if dev else self._split(data)
        random.Random(draw).shuffle(rows)
        return self._drawn(rows), scored

    def _split(self, data: Path) -> tuple[Rows, Rows]:
        return READERS[self.name](data, "train"), READERS[self.name](data, "test")

    def _split_for_dev(self, data: Path) -> tuple[Rows, Rows]:
        refuse_sealed([self.name])
        rows = READERS[self.name](data, "train")
        random.Random("dev").shuffle(rows)
        count = min(DEV_ROWS, len(rows) // 2)
        scored, rows = rows[:count], rows[count:]
        if self._has_labels:  # A rare one may have all its rows among the scored ones.
            known = {label for row in rows for label in row[-1].split(";")}
            scored = [row for row in scored if known.issuperset(row[-1].split(";"))]
        return rows, scored

    @property
    def _has_labels(self) -> bool:
        return self.name not in TAGGED and self.metric != "pearson"

    def _drawn(self, rows: Rows) -> Rows:
        if not self._has_labels:
            return rows[: self.in_all]
        seen: collections.Counter[str] = collections.Counter()
        firsts, others = [], []
        for number, row in enumerate(rows):
            labels = row[-1].split(";")
            seen.update(labels)
            if min(seen[label] for label in labels) == 1:
                firsts.append(number)
            elif seen[row[-1]] <= (self.per_class or len(rows)):
                others.append(number)
        kept = (firsts + others)[: self.in_all]  # Every label has a row.
        return [rows[number] for number in sorted(kept)]

    def write(self, path: Path, rows: Rows) -> str:
        if self.name not in TAGGED:
            return write_rows(path.with_suffix(".csv"), rows)
        with path.with_suffix(".conll").open("w", encoding="utf-8") as file:
            for words, tags in rows:
                for word, tag in zip(words.split(" "), tags.split(" "), strict=True):
                    print(word, tag, sep="\t", file=file)
                print(file=file)
        return file.name


def write_rows(path: Path, rows: Rows) -> str:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([[*("text", "pair")[: len(rows[0]) - 1], "label"], *rows])
    return str(path)
