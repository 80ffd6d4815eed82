"""On a GPU, another process scores the baselines during training."""

import sys

import nlptrials
from nlptrials.analysis import outcome
from nlptrials.engines import baselines


def test_the_scores_are_the_same_and_are_computed_once(config, tmp_path, monkeypatch):
    after = nlptrials.run(config, out=tmp_path / "after")["baselines"]
    monkeypatch.setattr(baselines, "pays", lambda *_: True)
    monkeypatch.setattr(outcome, "score_baselines", None)
    assert nlptrials.run(config, out=tmp_path / "beside")["baselines"] == after
    assert set(after) == {"majority", "tfidf"}


def test_a_process_that_fails_costs_no_baseline(config, tmp_path, monkeypatch):
    monkeypatch.setattr(baselines, "pays", lambda *_: True)
    monkeypatch.setattr(sys, "executable", "false")
    assert set(nlptrials.run(config, out=tmp_path)["baselines"]) == {"majority", "tfidf"}
