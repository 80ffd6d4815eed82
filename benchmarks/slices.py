"""How often the search for weak slices finds a planted one, and how often one that is not there.

    python benchmarks/slices.py [--runs N]

A made-up model is right on each of 1,000 rows by chance. The rows have ten columns, of 2 to 10
values or of numbers. In the planted case, one value of 100 rows is 20 points worse.
"""

import argparse
import dataclasses
import json

import numpy as np
import pyarrow as pa

from nlptrials.analysis.slices import weak_slices
from nlptrials.data.examples import Examples, Schema
from nlptrials.tasks import task_for
from nlptrials.tasks.base import Array
from nlptrials.tasks.held_out import Scored

ROWS, PLANTED_ROWS, GAP = 1000, 100, 0.2
VALUES = (2, 2, 3, 4, 5, 6, 8)  # Of seven columns. Two more have numbers.


def named(seed: int, accuracy: float, gap: float) -> list[tuple[str, str]]:
    random = np.random.default_rng(seed)
    columns: dict[str, Array] = {
        f"c{at}": random.integers(count, size=ROWS) for at, count in enumerate(VALUES)
    }
    columns |= {"price": random.exponential(size=ROWS), "age": random.integers(18, 90, size=ROWS)}
    columns["channel"] = random.permutation(ROWS) // PLANTED_ROWS
    cells = [json.dumps({n: str(own[row]) for n, own in columns.items()}) for row in range(ROWS)]
    is_right = random.random(ROWS) < accuracy - gap * (columns["channel"] == 0)
    texts = ["word " * length for length in random.integers(1, 40, size=ROWS)]
    gold = random.integers(2, size=ROWS)
    rows = dataclasses.replace(Examples.of(texts, targets=gold), columns=pa.array(cells))
    logits = np.eye(2)[np.where(is_right, gold, 1 - gold)]
    found = weak_slices(Scored(task_for(Schema("classification", ("a", "b"))), logits, rows))
    return [(each["column"], each["value"]) for each in found["found"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    seeds = range(parser.parse_args().runs)
    print("accuracy of the others, planted slice named, any named with none planted")
    for accuracy in (0.95, 0.9, 0.8, 0.7):
        hits = [("channel", "0") in named(seed, accuracy, GAP) for seed in seeds]
        alarms = [bool(named(seed, accuracy, 0.0)) for seed in seeds]
        print(
            f"{accuracy}: {np.mean(hits):.1%}, {np.mean(alarms):.1%} "
            f"(the first ten runs: {sum(hits[:10])}, {sum(alarms[:10])})"
        )


if __name__ == "__main__":
    main()
