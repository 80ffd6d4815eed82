"""What a search does between trials must not grow with the trials that are done."""

import json

import pytest

from nlptrials.config.experiment import load_experiment
from nlptrials.search import trials
from nlptrials.search.job import Job
from nlptrials.search.ledger import Trial, editing


@pytest.mark.parametrize("done", [100, 300])
def test_tidying_after_a_trial_visits_only_the_weights_that_are_left(
    config, tmp_path, monkeypatch, done
):
    config["hyperparameters"]["dropout"] = {"type": "double", "minval": 0, "maxval": 0.5}
    config["searcher"] = {"name": "random", "max_trials": 400, "metric": "loss"}
    job = Job(load_experiment(config), tmp_path, "loss", "random", "cpu", 1, {}, {})
    with editing(tmp_path) as ledger:
        ledger += [Trial(n, {}, {}, status="completed", score=n) for n in range(1, done + 1)]
        ledger.append(Trial(done + 1, {}, {}))
        for trial in ledger:
            trial.outcome = {"metrics": {"loss": trial.score}}
    best, beaten, running = (tmp_path / "trials" / str(n) for n in (1, done, done + 1))
    for folder in (best, beaten, running):
        (folder / "model").mkdir(parents=True)
    for folder in (beaten, running):
        (folder / "checkpoints").mkdir()
    visited, remove = [], trials.remove
    monkeypatch.setattr(trials, "remove", lambda path: (visited.append(path), remove(path)))

    trials.tidy(job)

    left = {best / "model", running / "model", running / "checkpoints"}
    assert set(tmp_path.glob("trials/*/*")) == left and len(visited) < 10
    assert len(json.loads((tmp_path / "result.json").read_text())["trials"]) == done + 1
