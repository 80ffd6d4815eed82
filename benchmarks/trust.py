"""Measures calibration, abstaining and out-of-scope detection, with `init` and `run` unedited.

python benchmarks/trust.py DATA [banking77] [clinc150] [--draws 0 1 2 3 4]

DATA holds the data sets, as wide_sets.py lays out. Each draw has 10 rows a class.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import nlptrials
from nlptrials.cli.output import print_table
from nlptrials.project.init import init
from wide_cases import Case, write_rows
from wide_sets import clinc150

TARGET = 0.95
EPOCHS = {"banking77": 0, "clinc150": 2}  # So that both a probe and a fine-tuning are measured.


def one_draw(data: Path, name: str, draw: int, folder: Path) -> dict[str, float]:
    train, test = Case(name, per_class=10).rows(data, draw)
    keys = {}
    if name == "clinc150":
        test, keys = test + clinc150(data, "oos_test"), {"out_of_scope": "oos"}
    keys["test"] = write_rows(folder / "test.csv", test)
    given = {"data": keys, "hyperparameters": {"target_precision": TARGET, "epochs": EPOCHS[name]}}
    config, _ = init(write_rows(folder / "train.csv", train), given, None)
    result = nlptrials.run(config, out=folder / "run")
    figures = result["confidence"]
    shown = ("temperature", "calibration_error", "coverage", "precision")
    found = {"accuracy": result["test_metrics"]["accuracy"]} | {key: figures[key] for key in shown}
    outside = figures.get("out_of_scope", {})
    return found | {f"out of scope: {key}": outside[key] for key in outside if key != "rows"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", default=["banking77", "clinc150"])
    parser.add_argument("--draws", type=int, nargs="+", default=range(5))
    options = parser.parse_args()
    for name in options.cases:
        draws = {}
        for draw in options.draws:
            with tempfile.TemporaryDirectory() as scratch:
                draws[draw] = one_draw(options.data, name, draw, Path(scratch))
            print(name, draw, json.dumps(draws[draw]), flush=True)
        lines = {key: [each[key] for each in draws.values()] for key in draws[draw]}
        rows = [[key, *values, statistics.fmean(values)] for key, values in lines.items()]
        print_table([name, *(f"draw {draw}" for draw in draws), "mean"], rows)


if __name__ == "__main__":
    main()
