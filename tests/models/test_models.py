"""Our forward passes against transformers' own."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import nlptrials
from nlptrials import UserError
from nlptrials.io.cache import Cache
from nlptrials.models import grouped, kernels
from nlptrials.models.devices import autocast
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
from support.tiny import FAMILIES

CPU = torch.device("cpu")


@pytest.mark.parametrize("inputs", INPUTS)
@pytest.mark.parametrize("family", [*FAMILIES, "xlm-roberta", "electra"])
def test_logits_and_gradients_equal_transformers(tiny, family, inputs):
    model = assert_matches_transformers(tiny(family, **LOUD), INPUTS[inputs])
    assert isinstance(model, PackedModel) == (family != "xlnet")


@pytest.mark.parametrize("embedding_size", [16, 32])
def test_electra_equals_transformers_with_and_without_a_projection(tiny, embedding_size):
    name = tiny("electra", embedding_size=embedding_size, **LOUD)
    model = assert_matches_transformers(name, INPUTS["pairs"]).eval()
    batch = batch_of(build(name)[1], INPUTS["pairs"])
    traced = model.graph(remove_padding=True)(*model.padded_inputs(batch))
    torch.testing.assert_close(traced, model(batch), atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["deberta-v2", "albert"])
def test_other_encoders_run_through_the_adapter(tiny, family):
    assert_matches_transformers(tiny(family, **LOUD), INPUTS["pairs"])
    model, source = build(tiny(family, **LOUD))
    together = model.eval()(batch_of(source, INPUTS["pairs"]))
    alone = model(batch_of(source, [column[:1] for column in INPUTS["pairs"]]))
    torch.testing.assert_close(together[:1], alone, atol=1e-4, rtol=0)
    assert gradients(model, together)


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
def test_sequences_of_one_token_equal_transformers(tiny, family):
    model, source = build(tiny(family, **LOUD))
    source.tokenizer.post_processor = None
    batch = batch_of(source, [["a", "b"]])
    assert batch.lengths.tolist() == [1, 1]
    ours, theirs = model(batch), model.network(torch.tensor(batch.ids[:, None])).logits
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    torch.testing.assert_close(gradients(model, ours), gradients(model, theirs), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.hub(name))
        for name in (
            "google/bert_uncased_L-2_H-128_A-2",
            "distilbert/distilbert-base-uncased",
            "FacebookAI/roberta-base",
        )
    ],
)
def test_real_checkpoints_equal_transformers(name):
    assert_matches_transformers(name, [column[:3] for column in INPUTS["pairs"]])


@pytest.mark.skipif(not kernels.has_onednn(), reason="torch has no oneDNN")
def test_the_onednn_kernel_equals_transformers(tiny):
    assert_matches_transformers(tiny("bert", **LOUD), INPUTS["mixed"], kernel="onednn")


def test_the_kernel_is_timed_once_for_a_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "has_onednn", lambda: True)
    monkeypatch.setattr(kernels, "_seconds", {"native": 2, "onednn": 1}.get)
    assert kernels.fastest_kernel(Cache(tmp_path)) == "onednn"
    monkeypatch.setattr(kernels, "_seconds", {"native": 1, "onednn": 2}.get)
    assert kernels.fastest_kernel(Cache(tmp_path)) == "onednn"
    assert kernels.fastest_kernel(Cache(tmp_path / "another")) == "native"


def test_dropout_drops_at_its_rate_in_every_position_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = kernels.dropout(torch.ones(100_001, 4), 0.1)
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([0.1] * 4, abs=0.004)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / 0.9])


@pytest.mark.parametrize("longest_kept", [256, 2])
def test_attention_with_dropout_is_the_same_attention(tiny, monkeypatch, longest_kept):
    monkeypatch.setattr(grouped, "LONGEST_KEPT", longest_kept)
    monkeypatch.setattr(grouped, "SCORES_AT_ONCE", 100)
    model, source = build(tiny("bert", **LOUD))
    batch = batch_of(source, INPUTS["mixed"])
    plain = model.train()(batch)
    model.parts = type(model.parts)(**vars(model.parts) | {"attention_dropout": 1e-9})
    dropped = model(batch)
    torch.testing.assert_close(dropped, plain, atol=1e-5, rtol=0)
    torch.testing.assert_close(
        gradients(model, dropped), gradients(model, plain), atol=1e-4, rtol=0
    )


def test_long_attention_keeps_no_scores_and_draws_the_same_dropout_again(monkeypatch):
    monkeypatch.setattr(grouped, "SCORES_AT_ONCE", 300**2)
    packing = grouped.Grouped(np.zeros((3, 608), np.int64), np.array([308, 300]), 2, CPU)
    query, key, value = (torch.randn(608, 8, requires_grad=True) for _ in range(3))
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: kept.append(t.numel()) or t, lambda t: t
    ):
        attended = packing.attend(query, key, value, 0.5, None)
    assert max(kept) < 300**2
    # It is linear in the values, so this holds only if the backward pass drops the same pairs.
    attended.sum().backward()
    assert (value.grad * value).sum().item() == pytest.approx(attended.sum().item(), abs=1e-2)


@pytest.mark.parametrize("most_padded", [0, 100])
def test_the_last_layer_equals_transformers_with_and_without_keys(tiny, monkeypatch, most_padded):
    monkeypatch.setattr(grouped, "MOST_PADDED", most_padded)
    name = tiny("bert", **LOUD)
    assert_matches_transformers(name, INPUTS["mixed"])


@pytest.mark.parametrize("pairs", [False, True])
@pytest.mark.parametrize("family", [*FAMILIES, "lstm"])
def test_a_row_alone_gives_the_logits_that_it_gives_in_a_batch(tiny, family, pairs):
    model, source = build(family if family == "lstm" else tiny(family, **LOUD), pairs)
    columns = [["", "a", *TEXTS], [*TEXTS, "a", ""]][: 1 + pairs]
    alone = [
        model(batch_of(source, [[text] for text in row])) for row in zip(*columns, strict=True)
    ]
    torch.testing.assert_close(
        model(batch_of(source, columns)), torch.cat(alone), atol=1e-5, rtol=0
    )


def test_the_bilstm_equals_torchs_bidirectional_lstm():
    model, source = build("lstm")
    both = torch.nn.LSTM(128, 128, bidirectional=True)
    leftward = {f"{name}_reverse": w for name, w in model.leftward.state_dict().items()}
    both.load_state_dict(model.rightward.state_dict() | leftward)
    states = both(model.words(torch.tensor(source.tokenizer.encode(TEXTS[0]).ids)))[0]
    expected = model.output(model.hidden(states.amax(0)).relu())
    torch.testing.assert_close(model(batch_of(source, [[TEXTS[0], LONG]]))[0], expected)


def test_windows_are_averaged_for_each_row(tiny):
    model, source = build(tiny("bert", **LOUD))
    batch = batch_of(source, [["a", LONG]], truncation="windows")
    each = model.sequence_logits(batch)
    assert len(each) > 3
    torch.testing.assert_close(model(batch), torch.stack([each[0], each[1:].mean(0)]))


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_padded_batch_is_finite_in_half_precision(tiny, family, precision):
    model, source = build(tiny(family))
    batch = batch_of(source, INPUTS["mixed"])
    with autocast(torch.device("cpu"), precision):
        half = model(batch)
    torch.testing.assert_close(half, model(batch), atol=0.02, rtol=0)
    assert all(grad.isfinite().all() for grad in gradients(model, half).values())


def test_a_setting_that_the_packed_encoder_lacks_falls_back_and_says_so(tiny, capsys):
    assert not isinstance(build(tiny("bert", hidden_act="silu"))[0], PackedModel)
    assert "sets hidden_act: silu" in capsys.readouterr().err
    assert not isinstance(build(tiny("bert"), remove_padding=False)[0], PackedModel)


@pytest.fixture
def folder(tiny, tmp_path):
    return Path(shutil.copytree(tiny("bert", ("no", "yes")), tmp_path / "model"))


def test_missing_weights_are_refused_and_never_filled_with_noise(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["bert.encoder.layer.0.output.dense.weight"]
    save_file(weights, folder / "fewer", {"format": "pt"})
    (folder / "fewer").replace(folder / "model.safetensors")
    with pytest.raises(UserError, match=r"lacks 1 of the weights.*layer.0.output.dense"):
        nlptrials.load(folder)


def test_a_model_with_no_head_does_not_predict(tiny):
    with pytest.raises(UserError, match="no trained head"):
        nlptrials.load(tiny("bert"))


def test_a_model_folder_cannot_run_code(folder, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.Config"}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (folder / "model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(Trap(), protocol=2))
    with pytest.raises(UserError, match="Cannot read the weights"):
        nlptrials.load(folder)
    assert not (tmp_path / "ran").exists()
