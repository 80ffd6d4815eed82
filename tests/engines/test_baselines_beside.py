"""On a GPU, another process scores the baselines during training."""

import sys

import torch

import nlptrials
from nlptrials.analysis import outcome
from nlptrials.config.experiment import load_experiment
from nlptrials.engines import baselines
from nlptrials.training.plan import prepare


def test_only_a_gpu_with_enough_text_starts_the_process(config, monkeypatch):
    plan, gpu = prepare(load_experiment(config)), torch.device("cuda")
    assert not baselines.pays(plan, gpu)
    monkeypatch.setattr(baselines, "LEAST_BYTES", 100)
    assert baselines.pays(plan, gpu)
    assert not baselines.pays(plan, torch.device("cpu"))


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
