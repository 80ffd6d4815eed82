"""A run depends on its starting model, and on no other run in the process."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import nlptrials
from nlptrials import UserError
from support.checkpoints import copy_of, edit_json
from support.training import LSTM, assert_same_run, changed, fit

BRIEF = {"epochs": None, "num_training_steps": 2}


def test_weights_replaced_in_place_are_refused_until_they_are_restored(config, tiny, tmp_path):
    folder = copy_of(tiny("bert"), tmp_path / "start")
    settings = {"model_name_or_path": str(folder), **BRIEF}
    result = fit(config, tmp_path / "run", **settings)
    shutil.copy(f"{tiny('bert', initializer_range=0.2)}/model.safetensors", folder)
    with pytest.raises(UserError, match="the starting model has changed"):
        fit(config, tmp_path / "run", **settings)
    shutil.copy(f"{tiny('bert')}/model.safetensors", folder)
    assert fit(config, tmp_path / "run", **settings) == result


def test_a_named_tokenizer_changed_in_place_is_refused(config, tiny, tmp_path):
    folder = copy_of(tiny("bert"), tmp_path / "words")
    fit(config, tmp_path / "run", tokenizer_name=str(folder), **BRIEF)
    edit_json(folder / "tokenizer_config.json", do_lower_case=False)
    with pytest.raises(UserError, match="the tokenizer has changed"):
        fit(config, tmp_path / "run", tokenizer_name=str(folder), **BRIEF)


def test_a_run_that_recorded_no_digest_of_its_model_goes_on(config, tmp_path):
    result = fit(config, tmp_path, **BRIEF)
    digests = json.loads((tmp_path / ".run.json").read_text())["digests"]
    del digests["starting model"]
    edit_json(tmp_path / ".run.json", digests=digests)
    assert fit(config, tmp_path, **BRIEF) == result


@pytest.mark.parametrize("settings", [{}, LSTM], ids=["bert", "lstm"])
def test_runs_in_threads_give_the_serial_results(config, tmp_path, settings):
    def run(seed, name):
        brief = changed(config, epochs=None, num_training_steps=10, seed=seed, **settings)
        nlptrials.run(brief, out=tmp_path / f"{name}{seed}", device="cpu")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, (0, 1), ["thread"] * 2))
    for seed in (0, 1):
        run(seed, "serial")
        assert_same_run(tmp_path / f"serial{seed}", tmp_path / f"thread{seed}")
