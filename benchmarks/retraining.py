"""Retrains from an earlier run on a grown file, and checks its reported score on fresh rows.

python benchmarks/retraining.py DATA [--rows 200] [--more 40] [--draws 0 1 2 3 4]

DATA holds the data sets, as wide_sets.py lays out. The rows are drawn from Banking77's
train file. The fresh rows are 2,000 others of that file.
"""

import argparse
import random
import statistics
import tempfile
from pathlib import Path
from typing import Any

import nlptrials
from nlptrials.cli.output import print_table
from wide_cases import write_rows
from wide_sets import banking77

TARGET = 0.95
FRESH_ROWS = 2000
PROBE = {"epochs": 0}


def one_draw(data: Path, old: int, more: int, draw: int, folder: Path) -> dict[str, Any]:
    rows = banking77(data, "train")
    random.Random(draw).shuffle(rows)
    first = {
        "data": {"train": write_rows(folder / "april.csv", rows[:old])},
        "hyperparameters": PROBE,
    }
    nlptrials.run(first, out=folder / "april")
    again = {
        "data": {"train": write_rows(folder / "may.csv", rows[: old + more])},
        "hyperparameters": {
            "model_name_or_path": str(folder / "april"),
            "target_precision": TARGET,
            **PROBE,
        },
    }
    result = nlptrials.run(again, out=folder / "may")

    fresh = rows[-FRESH_ROWS:]
    answers = nlptrials.load(folder / "may").predict([text for text, _ in fresh])
    right = [answer["label"] == label for answer, (_, label) in zip(answers, fresh, strict=True)]
    accepted = [each for each, answer in zip(right, answers, strict=True) if answer["accepted"]]
    low, high = result["intervals"]["accuracy"]
    return {
        "scored": sum(1 for _ in (folder / "may/predictions.jsonl").open()),
        "reported": result["metrics"]["accuracy"],
        "interval": f"{low:.3f} to {high:.3f}",
        "fresh": statistics.fmean(right),
        "within": low <= statistics.fmean(right) <= high,
        "coverage": len(accepted) / len(fresh),
        "precision": statistics.fmean(accepted) if accepted else None,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--more", type=int, default=40)
    parser.add_argument("--draws", type=int, nargs="+", default=range(5))
    options = parser.parse_args()
    draws = []
    for draw in options.draws:
        with tempfile.TemporaryDirectory() as scratch:
            draws.append(one_draw(options.data, options.rows, options.more, draw, Path(scratch)))
    lines = [[draw, *found.values()] for draw, found in zip(options.draws, draws, strict=True)]
    print_table(["draw", *draws[0]], lines)


if __name__ == "__main__":
    main()
