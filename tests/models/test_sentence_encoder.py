"""A model is read as the files that sentence-transformers saved beside it say."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import nlptrials
from nlptrials import UserError
from nlptrials.config.experiment import load_experiment
from nlptrials.recipe.plan import prepare
from support.tiny import as_sentence_encoder
from support.training import changed, fit

TEXTS = ["The parcel never came, and I was charged twice for it.", "no"]
FEW = {"max_train_rows": 48, "max_validation_rows": 16}


@pytest.fixture
def plan_of(config, tiny, tmp_path):
    def plan(settings=(), name="encoder", **files):
        model = as_sentence_encoder(tiny("bert"), tmp_path / name, **files)
        return prepare(load_experiment(changed(config, model_name_or_path=model, **dict(settings))))

    return plan


@pytest.mark.parametrize(
    ("stated", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda s: s[0]),
        ({"pooling_mode": "max"}, lambda states: states.amax(0)),
        ({"pooling_mode": "lasttoken"}, lambda states: states[-1]),
        ({"pooling_mode": "mean_sqrt_len_tokens"}, lambda s: s.sum(0) / len(s) ** 0.5),
    ],
    ids=["cls", "max", "last", "root"],
)
def test_the_head_reads_the_models_own_pooling(cli, config, tiny, tmp_path, stated, pool):
    base = tiny("bert", initializer_range=0.2)
    model = as_sentence_encoder(base, tmp_path / "encoder", stated)
    fit(config, tmp_path / "run", FEW, model_name_or_path=model, epochs=0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    encoder, ours = transformers.AutoModel.from_pretrained(base), nlptrials.load(tmp_path / "run")
    with torch.no_grad():
        states = [encoder(**tokenizer(text, return_tensors="pt"))[0][0] for text in TEXTS]
        pooled = torch.nn.functional.layer_norm(torch.stack(list(map(pool, states))), (32,))
        expected = ours.model.output_layer(pooled)
    assert cli("export", tmp_path / "run", "--format", "onnx", "--out", tmp_path / "onnx").code == 0
    for opened in (ours, nlptrials.load(tmp_path / "onnx")):
        found = [row["logits"] for row in opened.predict(TEXTS, logits=True)]
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_run_keeps_its_pooling_when_it_is_trained_further(config, tiny, tmp_path):
    model = as_sentence_encoder(tiny("bert"), tmp_path / "encoder", {"pooling_mode": "cls"})
    fit(config, tmp_path / "a", FEW, model_name_or_path=model)
    again = {"model_name_or_path": str(tmp_path / "a")}
    assert fit(config, tmp_path / "b", FEW, **again)["hyperparameters"]["pooling"] == "cls"
    with pytest.raises(UserError, match="trained with pooling: cls"):
        fit(config, tmp_path / "c", FEW, pooling="mean", **again)


@pytest.mark.parametrize(
    ("stated", "prompt"),
    [
        ({"prompts": {"query": "my ", "document": "the "}, "default_prompt_name": "query"}, "my "),
        ({"prompts": {"query": "my ", "Classification": "the "}}, "the "),
        ({"prompts": {"query": "", "document": ""}, "default_prompt_name": None}, ""),
    ],
)
def test_its_prompt_goes_before_each_text(plan_of, tiny, stated, prompt):
    plan = plan_of(config_sentence_transformers=stated)
    plain = transformers.AutoTokenizer.from_pretrained(tiny("bert"))
    assert plan.encoder.tokenizer.encode("parcel").ids == plain(f"{prompt}parcel")["input_ids"]
    assert not plan.notes


def test_e5_is_known_by_its_name_or_in_a_copy_by_its_card(plan_of, config, tmp_path):
    assert plan_of(name="my-e5-base-v2").settings.prefix == "query: "
    assert plan_of(name="multilingual-e5-large-instruct").settings.prefix is None
    assert plan_of(name="copy").settings.prefix is None
    (tmp_path / "copy/README.md").write_text("---\nmodel-index:\n- name: e5-small-v2\n---\n")
    copy = changed(config, model_name_or_path=str(tmp_path / "copy"))
    assert prepare(load_experiment(copy)).settings.prefix == "query: "


def test_it_reads_as_many_tokens_as_it_was_trained_on(plan_of):
    assert plan_of(sentence_bert_config={"max_seq_length": 300}).encoder.max_length == 300
    beyond = plan_of(name="beyond", sentence_bert_config={"max_seq_length": 9000})
    assert beyond.encoder.max_length == 512


def test_what_the_user_gives_comes_before_its_files(plan_of):
    given = {"pooling": "mean", "prefix": "", "max_seq_length": 20}
    plan = plan_of(
        given,
        pooling={"pooling_mode": "cls"},
        sentence_bert_config={"max_seq_length": 300},
        config_sentence_transformers={"prompts": {"classification": "my "}},
    )
    assert plan.settings.model_dump(include=set(given)) == given
    assert len(plan.encoder.tokenizer.encode("parcel")) == 3


@pytest.mark.parametrize(
    ("files", "note"),
    [
        ({"modules": ["Dense"]}, "Dense layer is left out"),
        ({"pooling": {"pooling_mode": ["cls", "mean"]}}, "cls and mean. Here it pools by cls"),
        ({"pooling": {"pooling_mode": "weightedmean"}}, "Here it pools by mean"),
        ({"config_sentence_transformers": {"prompts": {"query": "q: "}}}, "prompts for query"),
        ({"sentence_bert_config": {"do_lower_case": True}}, "lower-cases each text"),
        ({"name": "e5-small", "pooling": {"include_prompt": False}}, "Here they are included"),
    ],
)
def test_a_part_that_is_not_followed_is_named(plan_of, files, note):
    (said,) = plan_of(**files).notes
    assert note in said


def test_a_copy_without_its_pooling_folder_is_refused(config, tiny, tmp_path):
    model = as_sentence_encoder(tiny("bert"), tmp_path / "encoder")
    Path(model, "1_Pooling/config.json").unlink()
    with pytest.raises(UserError, match="copy the whole model again"):
        prepare(load_experiment(changed(config, model_name_or_path=model)))
