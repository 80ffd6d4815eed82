import numpy as np
import pytest
import torch
import transformers

import nlptrials
from nlptrials.models import kernels
from nlptrials.models.packed import PackedModel
from support.forward import (
    INPUTS,
    LONG,
    LOUD,
    TEXTS,
    assert_matches_transformers,
    batch_of,
    build,
    gradients,
)

BASE = "answerdotai/ModernBERT-base"
NARROW = {"local_attention": 8, **LOUD}


@pytest.mark.parametrize("inputs", INPUTS)
@pytest.mark.parametrize(
    "settings",
    [
        {"classifier_pooling": "mean"},
        {"classifier_pooling": "cls"},  # Its last layer has a window.
        {"classifier_pooling": "cls", "num_hidden_layers": 4},
        {"attention_bias": True, "mlp_bias": True, "position_embedding_type": "sans_pos"},
    ],
)
def test_modernbert_gives_transformers_logits_and_gradients(tiny, settings, inputs):
    model = assert_matches_transformers(tiny("modernbert", **NARROW, **settings), INPUTS[inputs])
    assert isinstance(model, PackedModel)


@pytest.mark.skipif(not kernels.has_onednn(), reason="torch has no oneDNN")
def test_the_onednn_kernel_takes_layers_without_a_bias(tiny):
    assert_matches_transformers(tiny("modernbert", **NARROW), INPUTS["mixed"], kernel="onednn")


@pytest.mark.hub(BASE)
def test_the_pretrained_modernbert_equals_transformers_at_600_tokens():
    model, source = build(BASE)
    batch = batch_of(source, [[LONG, TEXTS[0]]], 600)
    assert batch.lengths[0] == 600
    ids, mask, _ = model.padded_inputs(batch)
    ours, theirs = model(batch), model.network(ids, mask).logits
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    ours, theirs = gradients(model, ours), gradients(model, theirs)
    for name, expected in theirs.items():
        assert (ours[name] - expected).norm() <= 1e-4 * max(expected.norm(), 1), name


def test_modernbert_answers_questions_as_transformers_does(tiny):
    name = tiny("modernbert", answers=True, **NARROW)
    predictor = nlptrials.load(name)
    batch = batch_of(build(name)[1], INPUTS["pairs"])
    theirs = transformers.AutoModelForQuestionAnswering.from_pretrained(name)
    found = theirs(*predictor.model.padded_inputs(batch)[:2])
    expected = torch.stack([found.start_logits, found.end_logits], -1)
    real = batch.real
    torch.testing.assert_close(predictor.model(batch)[real], expected[real], atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", ["onnx", "onnx --remove-padding", "pt2 --remove-padding", "torchscript"]
)
@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_modernbert_exports_with_its_windows(cli, tiny, tmp_path, options, pooling):
    name = tiny("modernbert", ("a", "b"), classifier_pooling=pooling, num_hidden_layers=4, **NARROW)
    assert cli("export", name, "--out", tmp_path / "out", "--format", *options.split()).code == 0
    exported, original = (
        [row["logits"] for row in nlptrials.load(model, trust=True).predict(TEXTS, logits=True)]
        for model in (tmp_path / "out", name)
    )
    np.testing.assert_allclose(exported, original, atol=1e-4)


def test_scaled_rotary_positions_run_through_transformers(tiny, capsys):
    scaled = {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}
    kinds = {"full_attention": scaled, "sliding_attention": scaled}
    assert not isinstance(build(tiny("modernbert", rope_parameters=kinds))[0], PackedModel)
    assert "sets rope_type: linear" in capsys.readouterr().err
