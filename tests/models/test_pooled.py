import numpy as np
import pytest
import torch
import transformers

import nlptrials
from nlptrials import UserError
from support.tiny import sample_rows
from support.training import fit

TEXTS = [row["text"] for row in sample_rows()[:6]] + ["no"]
FEW = {"max_train_rows": 48, "max_validation_rows": 16}


def logits_of(model, texts=TEXTS):
    return np.array([row["logits"] for row in nlptrials.load(model).predict(texts, logits=True)])


def plain_logits(folder, dtype=torch.float32):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = transformers.AutoModelForSequenceClassification.from_pretrained(folder, dtype=dtype)
    with torch.no_grad():
        return network(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits.float().numpy()


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "mpnet"])
def test_a_probe_is_a_linear_layer_on_the_normalised_mean_of_the_frozen_encoder(
    config, tiny, tmp_path, family
):
    fit(config, tmp_path, FEW, model_name_or_path=tiny(family), probe=True, epochs=0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny(family))
    encoder = transformers.AutoModel.from_pretrained(tiny(family))
    with torch.no_grad():
        means = torch.cat([encoder(**tokenizer(t, return_tensors="pt"))[0].mean(1) for t in TEXTS])
        normal = (means - means.mean(1, keepdim=True)) / means.std(1, correction=0, keepdim=True)
        expected = nlptrials.load(tmp_path).model.output_layer(normal)
    assert expected.std(0).min() > 0.01
    np.testing.assert_allclose(logits_of(tmp_path), expected, atol=1e-4)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_transformers_gives_a_pooled_models_answers(config, tiny, tmp_path, family):
    fit(config, tmp_path, FEW, model_name_or_path=tiny(family), probe=True, prefix="my order: ")
    ours, folder = logits_of(tmp_path), tmp_path / "model"
    np.testing.assert_allclose(plain_logits(folder), ours, atol=1e-4)
    np.testing.assert_allclose(plain_logits(folder, torch.float16), ours, atol=0.02)
    found = transformers.pipeline("text-classification", str(folder), device="cpu")(TEXTS)
    for theirs, row in zip(found, nlptrials.load(tmp_path).predict(TEXTS), strict=True):
        assert theirs["score"] == pytest.approx(row["probabilities"][theirs["label"]], abs=1e-4)


def test_a_prefix_is_read_before_each_text_and_never_twice(config, tiny, tmp_path):
    fit(config, tmp_path / "a", FEW, probe=True, epochs=0, prefix="my order: ")
    again = {"model_name_or_path": str(tmp_path / "a"), "probe": True, "epochs": 0}
    fit(config, tmp_path / "b", FEW, prefix="my order: ", **again)
    fit(config, tmp_path / "c", FEW, **again)
    plain = transformers.AutoTokenizer.from_pretrained(tiny("bert"))
    for run in "abc":
        saved = transformers.AutoTokenizer.from_pretrained(tmp_path / run / "model")
        assert saved("is late", "no") == plain("my order: is late", "no")


def test_training_again_starts_from_the_same_encoder_and_head(config, tmp_path):
    fit(config, tmp_path / "a", FEW, pooling="mean")
    again = {"model_name_or_path": str(tmp_path / "a"), "num_training_steps": 1, "probe": False}
    result = fit(config, tmp_path / "b", FEW, learning_rate=1e-12, **again)
    assert result["hyperparameters"]["pooling"] == "mean"
    assert transformers.AutoConfig.from_pretrained(tmp_path / "b/model").num_hidden_layers == 3
    np.testing.assert_allclose(logits_of(tmp_path / "b"), logits_of(tmp_path / "a"), atol=1e-6)
    with pytest.raises(UserError, match="trained with pooling: mean"):
        fit(config, tmp_path / "c", FEW, pooling="first", **again)


@pytest.mark.parametrize(
    "options",
    [
        "transformers",
        "transformers --precision fp16",
        "transformers --precision bf16",
        "torchscript --remove-padding",
        "torchscript --precision fp16",
        "pt2 --precision bf16",
        "onnx --remove-padding",
        "onnx --precision int8",
    ],
)
def test_a_pooled_model_exports(cli, config, tmp_path, options):
    fit(config, tmp_path / "a", FEW, probe=True, epochs=0, prefix="my order: ")
    done = cli("export", tmp_path / "a", "--out", tmp_path / "b", "--format", *options.split())
    assert done.code == 0, done.err
    copy = nlptrials.load(tmp_path / "b", trust=True).predict(TEXTS, logits=True)
    tolerance = 0.2 if "--precision" in options else 1e-4
    np.testing.assert_allclose(
        [row["logits"] for row in copy], logits_of(tmp_path / "a"), atol=tolerance
    )


def test_a_family_that_transformers_cannot_pool_says_so(cli, config, tiny, tmp_path):
    fit(config, tmp_path / "a", FEW, model_name_or_path=tiny("mpnet"), probe=True, epochs=0)
    done = cli("export", tmp_path / "a", "--out", tmp_path / "b", "--format", "transformers")
    assert "transformers cannot run it" in done.err
    assert "Only nlptrials" in (tmp_path / "a/model/README.md").read_text()
