"""Absurd numbers are refused, and running out of memory names the settings that lower it."""

import numpy as np
import pytest
import torch

import nlptrials
from nlptrials.errors import RunFailed
from nlptrials.models.base import TextModel
from nlptrials.models.transformer import TransformerSource
from support.tiny import sample_rows
from support.training import LSTM, changed, fit, write_config

BRIEF = {"epochs": None, "num_training_steps": 2}
TEXTS = [row["text"] for row in sample_rows()[:20]]


@pytest.mark.parametrize(
    "change",
    [
        "hyperparameters.gradient_accumulation_steps=100000",
        "hyperparameters.epochs=1e308",
        "hyperparameters.cycle_epochs=1e308",
        "hyperparameters.temperature=1e308",
        "hyperparameters.hidden_size=1000000",
        "hyperparameters.embedding_size=1000000000000",
        f"hyperparameters.max_seq_length={10**30}",
        f"hyperparameters.num_training_steps={10**400}",
        f"data.skip_rows={10**30}",
        "searcher.max_length.batches=-5",
        f"searcher.max_length.records={10**400}",
    ],
    ids=lambda change: change[:50],
)
def test_an_absurd_number_is_refused_by_name(cli, config, tmp_path, change):
    output = cli("check", write_config(tmp_path / "e.yaml", changed(config, **LSTM)), change)
    assert output.code == 2
    assert change.split("=")[0].split(".")[1] in output.err


def cuda_is_full():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


def host_is_full():
    torch.empty(2**60, dtype=torch.uint8)


@pytest.fixture(params=[cuda_is_full, host_is_full])
def room_for(request, monkeypatch):
    """Make a device that holds only so many tokens."""
    forward = TextModel.forward

    def limit(training=np.inf, scoring=np.inf):
        def limited(model, batch):
            if len(batch.ids) > (training if model.training else scoring):
                request.param()
            return forward(model, batch)

        monkeypatch.setattr(TextModel, "forward", limited)

    return limit


def test_prediction_uses_smaller_batches_until_one_text_does_not_fit(tiny, room_for):
    model = nlptrials.load(tiny("bert", ("no", "yes"), initializer_range=0.2))
    expected = [row["logits"] for row in model.predict(TEXTS, logits=True)]
    room_for(scoring=60)
    found = [row["logits"] for row in model.predict(TEXTS, logits=True)]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    with pytest.raises(RunFailed, match=r"while predicting\. Shorten the longest texts"):
        model.predict(" ".join(TEXTS))


def test_a_model_that_does_not_fit_says_so(tiny, monkeypatch):
    monkeypatch.setattr(TransformerSource, "build", lambda *_: host_is_full())
    with pytest.raises(RunFailed, match=r"while loading .* smaller model"):
        nlptrials.load(tiny("bert", ("no", "yes")))


def test_the_advice_for_a_step_that_does_not_fit_works(config, tmp_path, room_for):
    room_for(training=300)
    with pytest.raises(RunFailed, match=r"while training\. Raise .*gradient_accumulation_steps"):
        fit(config, tmp_path, **BRIEF)
    assert fit(config, tmp_path, gradient_accumulation_steps=8, **BRIEF)["status"] == "completed"


def test_validation_uses_smaller_batches_until_one_row_does_not_fit(config, tmp_path, room_for):
    expected = fit(config, tmp_path / "whole", **BRIEF)["metrics"]
    room_for(scoring=128)
    assert fit(config, tmp_path / "halves", **BRIEF)["metrics"] == pytest.approx(expected)
    room_for(scoring=10)
    with pytest.raises(RunFailed, match=r"while validating\. Lower .*max_seq_length"):
        fit(config, tmp_path / "run", **BRIEF)
    assert fit(config, tmp_path / "run", max_seq_length=10, **BRIEF)["status"] == "completed"
