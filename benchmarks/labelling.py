"""Scores a model from the labels' names, and as gold labels play the person who labels.

python benchmarks/labelling.py DATA names banking77 hwu64 bbc [--skewed] [--draws 3] [--dev]
python benchmarks/labelling.py DATA curve banking77 hwu64 bbc trec emotions

DATA holds the data sets, as wide_sets.py lays out. A pool is drawn from the train file, and
its labels are taken away.
"""

import argparse
import csv
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import nlptrials
from nlptrials import console
from nlptrials.cli.output import print_table
from nlptrials.config.experiment import Experiment, parse_experiment
from nlptrials.data.examples import Examples
from nlptrials.labelling.learner import Fitted
from nlptrials.labelling.session import Session
from nlptrials.labelling.start import open_session
from nlptrials.project.init import init
from nlptrials.tasks.base import Array
from wide_cases import Case, refuse_sealed
from wide_sets import Rows

POOL_ROWS, LONG_POOL_ROWS = 2000, 400
LARGEST_SHARE = 0.7
STOPS = (0, 25, 50, 100, 200)
RANDOM_LABELS = 100
LEARN_EVERY = 5  # The page fits as often as it can, which is after most labels.


def write_pool(folder: Path, pool: Rows, names: list[str]) -> Experiment:
    """What `init` writes for the pool's texts."""
    with (folder / "texts.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["id", "text"], *enumerate(text for text, _ in pool)])
    (folder / "names.txt").write_text("\n".join(names), encoding="utf-8")
    data = {"label_names": str(folder / "names.txt")}
    if any(";" in label for _, label in pool):
        data["kind"] = "multi_label"
    return parse_experiment(init(str(folder / "texts.csv"), {"data": data}, None)[0])


class Tested:
    """The test rows, as the session's encoder embeds them."""

    def __init__(self, session: Session, test: Rows) -> None:
        self.embeddings = session.learner.probe.embed(Examples.of([text for text, _ in test]))
        flags = [[name in label.split(";") for name in session.labels] for _, label in test]
        self.task, self.gold = session.task, np.array(flags)

    def score(self, logits: Array, weights: Array | None = None) -> float:
        if self.task.takes_several_labels:
            return self.task.metric("f1_micro", logits, self.gold)
        return float(np.average(logits.argmax(1) == self.gold.argmax(1), weights=weights))

    def of(self, fitted: Fitted) -> float:
        return self.score(fitted.head.logits(self.embeddings))


def names_alone(session: Session, embeddings: Array) -> Array:
    """The cosines with the names' embeddings, centred. A row's best is brought just above zero."""
    names = session.learner.probe.embed_names(session.labels)
    directions = names - names.mean(0)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    logits = (embeddings - names.mean(0)) @ directions.T
    return np.asarray(logits - logits.max(1, keepdims=True) + 1e-6)


def from_names(folder: Path, pool: Rows, test: Rows, names: list[str]) -> Iterator[float]:
    """Names alone and `run`: on the test rows, then with those weighted as the pool is."""
    experiment = write_pool(folder, pool, names)
    nlptrials.run(experiment.to_document(), out=folder / "run")
    with open_session(experiment, folder / "labelled.csv") as (session, _):
        tested = Tested(session, test)
        alone = names_alone(session, tested.embeddings)
        # The saved model's own head, on embeddings that are cached.
        layer = nlptrials.load(folder / "run").model.output_layer
    ours = tested.embeddings @ layer.weight.detach().numpy().T + layer.bias.detach().numpy()
    in_pool, in_test = ([label for _, label in rows] for rows in (pool, test))
    weights = np.array([in_pool.count(label) / in_test.count(label) for label in in_test])
    for own_weights in (None, weights):
        yield tested.score(alone, own_weights)
        yield tested.score(ours, own_weights)


def curve(folder: Path, pool: Rows, test: Rows, names: list[str]) -> Iterator[float]:
    """At each stop; with random labels; the page's last score, and whether its interval held."""
    with open_session(write_pool(folder, pool, names), folder / "labelled.csv") as (session, _):
        tested = Tested(session, test)
        for stop in STOPS:
            while session.answered < stop and (question := session.ask()):
                session.answer(question, pool[question.row][1].split(";"))
                if session.answered % LEARN_EVERY == 0:
                    session.learn()
            yield tested.of(session.fitted)
        answers = {row: tuple(pool[row][1].split(";")) for row in range(RANDOM_LABELS)}
        yield tested.of(session.learner.fit(session.labels, answers))
        session.assess()
        assert session.score and session.score.interval
        low, high = session.score.interval
        yield session.score.value
        yield low <= tested.of(session.fitted) <= high


def skewed(rows: Rows, size: int, draw: int) -> Rows:
    """One class has most of the rows, as many as it can without repeats."""
    largest = random.Random(draw).choice(sorted({label for _, label in rows}))
    own = [row for row in rows if row[1] == largest][: round(size * LARGEST_SHARE)]
    others = [row for row in rows if row[1] != largest]
    return own + others[: round(len(own) * (1 / LARGEST_SHARE - 1))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("what", choices=("names", "curve"))
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--skewed", action="store_true", help="One class has 70%% of the pool.")
    parser.add_argument("--dev", action="store_true", help="Score other rows of the train file.")
    options = parser.parse_args()
    if options.dev:  # Before any other set has run.
        refuse_sealed(options.sets)
    measure, header = curve, [*(f"{stop} labels" for stop in STOPS), f"{RANDOM_LABELS} random"]
    header += ["the page's score", "its interval holds"]
    if options.what == "names":
        measure, header = from_names, ["names alone", "ours", "weighted: names alone", "ours"]
    lines = []
    for name in options.sets:
        scores, size = [], LONG_POOL_ROWS if name == "bbc" else POOL_ROWS
        for draw in range(options.draws):
            rows, test = Case(name).rows(options.data, draw, options.dev)
            names = sorted({label for _, own in rows for label in own.split(";")})
            pool = skewed(rows, size, draw) if options.skewed else rows[:size]
            with tempfile.TemporaryDirectory() as folder, console.muted():
                scores.append(list(measure(Path(folder), pool, test, names)))
            console.say(f"{name}, draw {draw}: {np.round(scores[-1], 3).tolist()}")
        lines.append([name, *np.mean(scores, axis=0).tolist()])
    print_table(["", *header], lines)


if __name__ == "__main__":
    main()
