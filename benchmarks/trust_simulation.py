"""How often the intervals hold the true score, and a threshold reaches its target precision.

python benchmarks/trust_simulation.py [--samples 1000]

The truth is a model's score on a large made-up population, of which each sample is a small part.
"""

import argparse
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from nlptrials.analysis.intervals import Units, interval
from nlptrials.cli.output import print_table
from nlptrials.data.examples import Schema
from nlptrials.tasks import task_for
from nlptrials.tasks.confidence import RISK, Graded
from nlptrials.tasks.outputs import Array

POPULATION = 200_000
TARGET = 0.95


@dataclasses.dataclass(frozen=True)
class Case:
    metric: str
    rows: int
    outputs: int
    skill: float  # How far the right answer's logit stands out of the noise.
    kind: str = "classification"
    group: int = 1  # The rows of a group, which share their label and most of their noise.

    def population(self, random: np.random.Generator) -> tuple[Array, Array]:
        shape = (POPULATION // self.group, self.outputs)
        signal: Array
        targets: Array
        if self.kind == "classification":
            shares = 1 / np.sqrt(np.arange(1, self.outputs + 1))
            targets = random.choice(self.outputs, shape[0], p=shares / shares.sum())
            signal = np.eye(self.outputs)[targets]
        elif self.kind == "multi_label":
            targets = random.random(shape) < 0.2
            signal = targets - 0.6
        else:
            signal = random.normal(size=shape)
            targets = signal[:, 0]
        logits = np.repeat(self.skill * signal + random.normal(size=shape), self.group, 0)
        return logits + random.normal(0, 0.3, logits.shape), np.repeat(targets, self.group, 0)


CASES = (
    Case("accuracy", 72, 4, 3.0),
    Case("accuracy", 500, 4, 2.0),
    Case("accuracy", 400, 4, 2.0, group=10),
    Case("f1", 200, 2, 1.5),
    Case("f1_macro", 200, 5, 2.0),
    Case("f1_macro", 770, 77, 3.5),
    Case("f1_micro", 200, 8, 2.5, "multi_label"),
    Case("pearson", 100, 1, 1.5, "regression"),
    Case("loss", 200, 4, 2.0),
)


def held(case: Case, samples: int) -> list[Any]:
    random = np.random.default_rng(0)
    task = task_for(Schema(case.kind, [str(label) for label in range(case.outputs)]))
    logits, targets = case.population(random)
    truth, hits = task.metric(case.metric, logits, targets), 0
    units = Units(case.rows, np.arange(case.rows) // case.group)
    for _ in range(samples):
        groups = random.integers(POPULATION // case.group, size=(len(units), 1))
        rows = (groups * case.group + np.arange(case.group)).ravel()
        scorer = task.scorer(case.metric, logits[rows], targets[rows])
        low, high = interval(scorer, units, task.metric_range(case.metric))
        hits += low <= truth <= high
    return [case.metric, case.outputs, case.rows, len(units), f"{truth:.2f}", hits / samples]


def thresholds(samples: int) -> Iterator[list[Any]]:
    """For a calibrated model that is right 85% of the time, with and without the margin."""
    random = np.random.default_rng(0)
    confidence = np.sort(random.beta(1.7, 0.3, POPULATION))
    precision = confidence[::-1].cumsum()[::-1] / np.arange(POPULATION, 0, -1)
    for rows in (150, 770, 5000):
        for name, risk in (("none", 0.5), ("ours", RISK)):
            drawn = random.choice(confidence, (samples, rows))
            graded = [Graded(each, random.random(rows) < each) for each in drawn]
            found = [each.threshold(TARGET, risk=risk) or np.inf for each in graded]
            first = confidence.searchsorted(found)
            missed = np.append(precision, 1)[first] < TARGET
            yield [rows, name, float(missed.mean()), float(1 - first.mean() / POPULATION)]
    yield ["all", "", 0.0, float((precision >= TARGET).mean())]


def flattery(samples: int) -> Iterator[list[Any]]:
    """The score of the rows that multi-label thresholds are fitted to, and the true one."""
    random = np.random.default_rng(0)
    task = task_for(Schema("multi_label", [str(label) for label in range(12)]))
    logits, targets = Case("f1_micro", 0, 12, 1.5, "multi_label").population(random)
    for rows in (50, 150, 600):
        scores = []
        for _ in range(samples):
            own, fresh = (random.integers(POPULATION, size=size) for size in (rows, 5000))
            tuned = task.tuned(logits[own], targets[own])
            scores.append([tuned.metric("f1_micro", logits[r], targets[r]) for r in (own, fresh)])
        yield [rows, *np.mean(scores, axis=0).tolist()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=1000)
    samples = parser.parse_args().samples
    print_table(["held-out rows", "margin", "below the target", "coverage"], thresholds(samples))
    print()
    print_table(["held-out rows", "their micro F1", "on fresh rows"], flattery(samples))
    print(flush=True)
    header = ["metric", "outputs", "rows", "groups", "true score", "held"]
    print(*header, sep="\t")
    for case in CASES:
        print(*held(case, samples), sep="\t", flush=True)


if __name__ == "__main__":
    main()
