"""Training the used embedding rows alone gives the bytes that training them all does."""

import numpy as np
import pytest
import torch

from nlptrials.models import used_rows
from support.crash import fit_until_a_crash
from support.training import assert_same_run, changed, fit, last_checkpoint, make_trial


@pytest.fixture
def few(config):
    steps = {"num_training_steps": 9, "validation_interval": 3, "global_batch_size": 4}
    return changed(config, {"max_train_rows": 12}, weight_decay=0.5, **steps)


def train_all_rows(monkeypatch):
    monkeypatch.setattr(used_rows, "LARGEST_SHARE", 0)


def moment_rows(run):
    state = torch.load(last_checkpoint(run) / "state_dict.pth")
    return len(state["optimizers_state_dict"][0]["state"][0]["exp_avg"])


@pytest.mark.parametrize("family", ["bert", "roberta", "modernbert"])
def test_the_saved_model_is_the_same_decay_included(few, tiny, tmp_path, monkeypatch, family):
    config = changed(few, model_name_or_path=tiny(family))
    fit(config, tmp_path / "used")
    train_all_rows(monkeypatch)
    fit(config, tmp_path / "all")
    assert_same_run(tmp_path / "used", tmp_path / "all")
    assert moment_rows(tmp_path / "used") < moment_rows(tmp_path / "all") / 2


def test_a_step_that_fp16_skips_decays_nothing(few, tmp_path, monkeypatch):
    scaler = torch.GradScaler
    monkeypatch.setattr(torch, "GradScaler", lambda *a, **k: scaler(*a, init_scale=2.0**21, **k))
    fit(few, tmp_path / "used", precision="fp16")
    state = torch.load(last_checkpoint(tmp_path / "used") / "state_dict.pth")
    assert 0 < state["optimizers_state_dict"][0]["state"][0]["step"] < 8
    train_all_rows(monkeypatch)
    fit(few, tmp_path / "all", precision="fp16")
    assert_same_run(tmp_path / "used", tmp_path / "all")


@pytest.mark.parametrize("shares", [(0.75, 0.75), (0, 0.75), (0.75, 0)])
def test_a_checkpoint_of_either_kind_resumes_exactly(few, tmp_path, monkeypatch, shares):
    fit(few, tmp_path / "whole")
    monkeypatch.setattr(used_rows, "LARGEST_SHARE", shares[0])
    fit_until_a_crash(few, tmp_path / "resumed", 5)
    monkeypatch.setattr(used_rows, "LARGEST_SHARE", shares[1])
    fit(few, tmp_path / "resumed")
    assert_same_run(tmp_path / "resumed", tmp_path / "whole")


def test_a_gradient_for_an_unused_row_is_an_error_and_is_never_lost(few, tmp_path):
    words = make_trial(few, tmp_path).model.word_embeddings
    unused = np.setdiff1d(np.arange(len(words.table)), words.ids)[:1]
    with pytest.raises(IndexError):
        words(torch.from_numpy(unused))
