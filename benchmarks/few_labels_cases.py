"""The data sets of few_labels.py, and how a few of their training rows are drawn."""

import collections
import csv
import dataclasses
import json
import random
from collections.abc import Callable
from pathlib import Path

Rows = list[list[str]]  # Each is one or two texts, then the label.


def _table(path: Path) -> Rows:
    with path.open(encoding="utf-8", newline="") as file:
        tabs = path.suffix == ".tsv"
        return list(csv.reader(file, delimiter="\t", quoting=3) if tabs else csv.reader(file))


def banking77(data: Path, split: str) -> Rows:
    return _table(data / "banking77" / f"{split}.csv")[1:]


def clinc150(data: Path, split: str) -> Rows:
    rows: Rows = json.loads((data / "clinc150/data_full.json").read_bytes())[split]
    return rows


def goemotions(data: Path, split: str) -> Rows:
    names = (data / "goemotions/labels.txt").read_text().split()
    rows = _table(data / "goemotions" / f"{split}.tsv")
    return [[text, ";".join(names[int(n)] for n in labels.split(","))] for text, labels, _ in rows]


def _glue(data: Path, task: str, split: str) -> Rows:
    """GLUE's test labels are hidden, so its dev rows are the test rows."""
    return _table(data / "glue" / task / f"{'dev' if split == 'test' else split}.tsv")[1:]


def sst2(data: Path, split: str) -> Rows:
    return _glue(data, "SST-2", split)


def mrpc(data: Path, split: str) -> Rows:
    return [[row[3], row[4], row[0]] for row in _glue(data, "MRPC", split)]


@dataclasses.dataclass(frozen=True)
class Case:
    read: Callable[[Path, str], Rows]
    per_class: int | None = None
    in_all: int | None = None
    metrics: tuple[str, ...] = ("accuracy",)
    has_peers: bool = True  # Their scripts take single texts, with one label each.

    def rows(self, data: Path, draw: int) -> tuple[Rows, Rows]:
        """The drawn training rows, and all the test rows."""
        rows, seen = self.read(data, "train"), collections.Counter[str]()
        random.Random(draw).shuffle(rows)
        kept = []
        for row in rows:
            seen[row[-1]] += 1
            if seen[row[-1]] <= (self.per_class or len(rows)):
                kept.append(row)
        return kept[: self.in_all], self.read(data, "test")


CASES = {
    "banking77": Case(banking77, per_class=10),
    "clinc150": Case(clinc150, per_class=10),
    "sst2": Case(sst2, per_class=64),
    "goemotions": Case(goemotions, in_all=2000, metrics=("f1_micro", "f1_macro"), has_peers=False),
    "sst2_4000": Case(sst2, in_all=4000),
    "mrpc": Case(mrpc, metrics=("accuracy", "f1"), has_peers=False),
}
