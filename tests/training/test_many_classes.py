"""With over 1,000 labels, a run keeps its logits as a tensor, and not as text."""

import json

import numpy as np
import pytest
from scipy.special import softmax

import nlptrials
from nlptrials.analysis import baselines
from nlptrials.analysis.compare.runs import read_runs
from nlptrials.data.examples import Examples, Schema
from nlptrials.runs.predictions import read_with_logits, write_predictions
from nlptrials.tasks import outputs, task_for
from nlptrials.tasks.held_out import Scored
from support.tiny import write_csv
from support.training import changed


def written(folder, kind, count):
    random, labels = np.random.default_rng(0), [f"c{n}" for n in range(count)]
    logits = random.normal(-9, 3, (5, count)).astype(np.float32)
    targets = np.arange(5) if kind == "classification" else np.eye(5, count, dtype=bool)
    task, path = task_for(Schema(kind, labels)), folder / "predictions.jsonl"
    write_predictions(
        path, Scored(task, logits, Examples.of(list("abcde"), targets=targets)), np.zeros(5, bool)
    )
    return logits, [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("kind", ["classification", "multi_label"])
def test_a_thousand_labels_are_written_in_full(tmp_path, kind):
    logits, rows = written(tmp_path, kind, 1000)
    assert [row["logits"] for row in rows] == logits.tolist()
    assert {len(row["probabilities"]) for row in rows} == {1000}
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("kind", ["classification", "multi_label"])
def test_more_labels_take_five_bytes_each_and_lose_no_logit(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(outputs, "VALUES_AT_ONCE", 2 * 1001)
    logits, rows = written(tmp_path, kind, 1001)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 5 * logits.size
    for number, row in enumerate(rows):
        likeliest = np.argsort(-logits[number])[:10]
        assert row["probabilities"].keys() == {f"c{n}" for n in (*likeliest, number)}
    np.testing.assert_array_equal([row["logits"] for row in read_with_logits(tmp_path)], logits)


def test_a_loss_summed_in_parts_is_the_whole_loss(monkeypatch):
    monkeypatch.setattr(outputs, "VALUES_AT_ONCE", 3 * 1200)
    logits, targets = np.random.default_rng(0).normal(size=(7, 1200)), np.arange(7)
    task = task_for(Schema("classification", list(map(str, range(1200)))))
    expected = -np.log(softmax(logits, axis=1)[targets, targets]).mean()
    assert task.metric("loss", logits, targets) == pytest.approx(expected)


@pytest.mark.parametrize("searcher", ["single", "grid"])
def test_a_run_of_many_classes_is_reported_and_compared(config, tmp_path, monkeypatch, searcher):
    monkeypatch.setattr(baselines, "MOST_LOGITS", 1000)
    rows = [{"text": f"order {n}", "label": f"c{n}"} for n in range(1001)]
    files = {"train": rows, "validation": [row | {"text": "late"} for row in rows[:6]]}
    data = {key: write_csv(tmp_path / f"{key}.csv", files[key]) for key in files}
    seed = {"type": "categorical", "vals": [0, 1]} if searcher == "grid" else 0
    steps = {"epochs": None, "num_training_steps": 1}
    config = changed(config, data | {"kind": "classification"}, seed=seed, **steps)
    result = nlptrials.run(config | {"searcher": {"name": searcher}}, out=tmp_path / "out")

    assert list(result["baselines"]) == ["majority"]
    assert (tmp_path / "out/predictions.jsonl").stat().st_size < 6 * 1000
    assert len(read_with_logits(tmp_path / "out")[0]["logits"]) == 1001
    seeds = read_runs([tmp_path / "out"], "validation").runs[0].seeds
    losses = [seed.task.metric("loss", seed.logits, seed.rows.gold) for seed in seeds]
    assert pytest.approx(result["metrics"]["loss"]) in losses
