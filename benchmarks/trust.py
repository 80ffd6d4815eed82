"""Measures calibration, abstaining and out-of-scope detection, with `init` and `run` unedited.

python benchmarks/trust.py DATA [banking77] [clinc150] [--draws 0 1 2 3 4] [--quick]

DATA holds the data sets, as docs/few-labels.md lays out. Each draw has 10 rows a class.
`--quick` fits the run's probe and no baselines, and embeds the test rows once for all draws.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

import torch

import nlptrials
from few_labels import write_rows
from few_labels_cases import CASES, clinc150
from nlptrials.analysis.trust import confidence_figures
from nlptrials.cli.output import print_table
from nlptrials.config.experiment import load_experiment
from nlptrials.probe.model import Probe
from nlptrials.project.init import init
from nlptrials.recipe.plan import prepare
from nlptrials.tasks.outputs import in_row_order

TARGET = 0.95


def probe_alone(config: dict[str, Any]) -> dict[str, Any]:
    """The fields of result.json that are shown, for a run of a probe alone under folds."""
    plan = prepare(load_experiment(config))
    corpus, probe = plan.corpus, Probe(plan, torch.device("cpu"))
    assert corpus.folds and corpus.test and plan.schedule.steps == 0
    splits = [corpus.folds.split(number) for number in corpus.folds.numbers]
    held_out = [probe.held_out_logits(*split) for split in splits]
    pooled = in_row_order([rows for _, rows in splits], held_out)
    task, _ = plan.task.held_out(plan.settings, pooled, corpus.validation)
    head = probe.fit()
    logits, *outside = (
        task.calibrated(probe.logits(probe.embed(rows), head))
        for rows in filter(None, (corpus.test, corpus.out_of_scope))
    )
    return {
        "test_metrics": task.metrics(logits, corpus.test.gold),
        "confidence": confidence_figures(task, logits, corpus.test, *outside),
    }


def one_draw(data: Path, name: str, draw: int, folder: Path, quick: bool) -> dict[str, float]:
    train, test = CASES[name].rows(data, draw)
    keys = {}
    if name == "clinc150":
        test, keys = test + clinc150(data, "oos_test"), {"out_of_scope": "oos"}
    keys["test"] = write_rows(folder / "test.csv", test)
    given = {"data": keys, "hyperparameters": {"target_precision": TARGET}}
    config, _ = init(write_rows(folder / "train.csv", train), given, None)
    result = probe_alone(config) if quick else nlptrials.run(config, out=folder / "run")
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
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    for name in options.cases:
        draws = {}
        for draw in options.draws:
            with tempfile.TemporaryDirectory() as scratch:
                draws[draw] = one_draw(options.data, name, draw, Path(scratch), options.quick)
            print(name, draw, json.dumps(draws[draw]), flush=True)
        lines = {key: [each[key] for each in draws.values()] for key in draws[draw]}
        rows = [[key, *values, statistics.fmean(values)] for key, values in lines.items()]
        print_table([name, *(f"draw {draw}" for draw in draws), "mean"], rows)


if __name__ == "__main__":
    main()
