"""A checkpoint trains, or `check` and `run` both refuse it with advice that works."""

import shutil

import pytest
import sentencepiece
import torch
import transformers

import nlptrials
from nlptrials import UserError
from support.checkpoints import build_unusual, copy_of, edit_json
from support.forward import LOUD
from support.questions import made_questions
from support.serving import running
from support.tiny import sample_rows, write_csv
from support.training import changed, fit, write_config

TEXTS = [row["text"] for row in sample_rows()[:6]]
TYPED = ["Was <s>20</s> now 10.", "</s></s> <pad> <mask> [SEP] [PAD] <cls> <sep>", *TEXTS]
BRIEF = {"epochs": None, "num_training_steps": 2}


def assert_pipeline_agrees(folder, texts, **options):
    pipeline = transformers.pipeline("text-classification", str(folder), top_k=None)
    ours = nlptrials.load(folder).predict(texts)
    for row, scores in zip(ours, pipeline(texts, **options), strict=True):
        theirs = {each["label"]: each["score"] for each in scores}
        assert row["probabilities"] == pytest.approx(theirs, abs=1e-5)


@pytest.fixture
def refusal(cli, config, tmp_path):
    """The message, which has to be the same from both commands."""

    def refused(model, data=None, **settings):
        document = changed(config, model_name_or_path=str(model), **settings)
        file = write_config(tmp_path / "e.yaml", document | ({"data": data} if data else {}))
        check, run = cli("check", file), cli("run", file, "--out", tmp_path / "refused")
        assert (check.code, run.code) == (2, 2)
        assert check.err.splitlines()[-1] == run.err.splitlines()[-1]
        return run.err

    return refused


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_decoder_with_no_padding_token_trains_and_batches_in_a_pipeline(config, tmp_path, family):
    name = build_unusual(tmp_path / family, family)
    fit(config, tmp_path / "run", model_name_or_path=name, **BRIEF)
    assert_pipeline_agrees(tmp_path / "run/model", TYPED, batch_size=4)
    model = nlptrials.load(tmp_path / "run")
    alone, batched = (model.predict(texts)[0] for texts in ([""], ["", *TEXTS]))
    assert alone["probabilities"] == pytest.approx(batched["probabilities"], abs=1e-5)


def test_a_head_with_no_bias_learns_values_far_from_zero(config, tmp_path):
    rows = [{"text": r["text"], "label": 2000.5 + i % 7} for i, r in enumerate(sample_rows()[:80])]
    data = {"train": write_csv(tmp_path / "years.csv", rows), "kind": "regression"}
    name = build_unusual(tmp_path / "gpt2", "gpt2")
    fit(config, tmp_path / "run", data, model_name_or_path=name, epochs=30, global_batch_size=64)
    for row in nlptrials.load(tmp_path / "run").predict(TEXTS):
        assert row["value"] == pytest.approx(2003, rel=0.2)


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_an_end_token_in_a_text_is_read_as_transformers_reads_it_alone(config, tmp_path, family):
    rows = [{"text": text, "label": label} for text in TYPED for label in ("good", "bad")]
    data = {"train": write_csv(tmp_path / "typed.csv", rows)}
    name = build_unusual(tmp_path / family, family)
    fit(config, tmp_path / "run", data, model_name_or_path=name, **BRIEF)
    assert_pipeline_agrees(tmp_path / "run/model", TYPED)


@pytest.mark.parametrize(
    ("family", "form"), [("t5", "onnx"), ("bart", "onnx"), ("bart", "torchscript")]
)
def test_an_end_token_in_a_text_changes_no_row_of_an_export(cli, config, tmp_path, family, form):
    name = build_unusual(tmp_path / family, family)
    fit(config, tmp_path / "run", model_name_or_path=name, **BRIEF)
    exported = cli("export", tmp_path / "run", "--format", form, "--out", tmp_path / "export")
    assert exported.code == 0, exported.err
    model, export = (
        nlptrials.load(tmp_path / "run"),
        nlptrials.load(tmp_path / "export", trust=True),
    )
    for texts in (["plain one", "was <s>20</s> now", "</s></s>"], TYPED):
        for ours, theirs in zip(model.predict(texts), export.predict(texts), strict=True):
            assert theirs["probabilities"] == pytest.approx(ours["probabilities"], abs=1e-5)


def test_a_separator_in_a_context_does_not_stop_longformer(config, tmp_path):
    rows = made_questions(20)
    rows[::2] = [row | {"context": row["context"] + " <s>20</s>"} for row in rows[::2]]
    config["data"] = {"train": write_csv(tmp_path / "questions.csv", rows)}
    name = build_unusual(tmp_path / "longformer", "longformer")
    fit(config, tmp_path / "run", model_name_or_path=name, **BRIEF)
    ours = nlptrials.load(tmp_path / "run").model
    theirs = transformers.AutoModelForQuestionAnswering.from_pretrained(tmp_path / "run/model")
    inputs = ours.tokenizer("what is it", TEXTS[0], return_tensors="pt")
    torch.testing.assert_close(ours.network(**inputs).end_logits, theirs(**inputs).end_logits)


@pytest.mark.parametrize(("family", "file"), [("deberta-v2", "spm"), ("albert", "spiece")])
def test_a_tokenizer_that_is_only_a_sentencepiece_model_loads(config, tiny, tmp_path, family, file):
    folder = copy_of(tiny(family), tmp_path / "model", without=["tokenizer*"])
    with (folder / f"{file}.model").open("wb") as model:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(row["text"].lower() for row in sample_rows()),
            model_writer=model,
            vocab_size=120,
            control_symbols=["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]", "<pad>"],
            minloglevel=2,
        )
    fit(config, tmp_path / "run", model_name_or_path=str(folder), **BRIEF)
    pieces = sentencepiece.SentencePieceProcessor(str(folder / f"{file}.model"))
    ours = nlptrials.load(tmp_path / "run").encoder.tokenizer
    assert ours.encode("my card", add_special_tokens=False).ids == pieces.encode("my card")


@pytest.mark.parametrize("kind", ["PhobertTokenizer", "BertweetTokenizer"])
def test_a_tokenizer_that_runs_only_in_python_is_refused(refusal, tiny, tmp_path, kind):
    folder = copy_of(tiny("roberta"), tmp_path / "model", without=["tokenizer*"])
    (folder / "vocab.txt").write_text("a 1\nb 1\n")
    (folder / "bpe.codes").write_text("a b</w> 1\n")
    (folder / "tokenizer_config.json").write_text(f'{{"tokenizer_class": "{kind}"}}')
    assert "a fast tokenizer is needed" in refusal(folder)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_config_with_no_model_type_trains_once_it_is_named(
    refusal, config, tiny, tmp_path, family
):
    folder = copy_of(tiny(family), tmp_path / "model", without=["tokenizer_config.json"])
    edit_json(folder / "config.json", model_type=None)
    assert "hyperparameters.model_type" in refusal(folder)
    named = fit(config, tmp_path / "a", model_name_or_path=str(folder), model_type=family, **BRIEF)
    whole = fit(config, tmp_path / "b", model_name_or_path=tiny(family), **BRIEF)
    assert named["train_loss"] == whole["train_loss"]
    assert nlptrials.load(tmp_path / "a").predict(TEXTS) == nlptrials.load(tmp_path / "b").predict(
        TEXTS
    )


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_the_advice_for_a_missing_tokenizer_works(refusal, config, tiny, tmp_path, family):
    whole = tiny(family, ("no", "yes"))
    folder = copy_of(whole, tmp_path / "model", without=["tokenizer*"])
    assert "hyperparameters.tokenizer_name" in refusal(folder)
    fit(config, tmp_path / "run", model_name_or_path=str(folder), tokenizer_name=whole, **BRIEF)
    with pytest.raises(UserError, match="Copy there the tokenizer files") as error:
        nlptrials.load(folder)
    assert "hyperparameters" not in str(error.value)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(f"{whole}/{name}", folder)
    assert nlptrials.load(folder).predict(TEXTS) == nlptrials.load(whole).predict(TEXTS)


def test_check_refuses_weights_that_are_cut_short_or_missing(refusal, tiny, tmp_path):
    weights = copy_of(tiny("bert"), tmp_path / "model") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    assert "Cannot read the weights" in refusal(weights.parent)
    weights.unlink()
    assert "holds no weights" in refusal(weights.parent)


def test_check_refuses_a_model_that_has_no_head_for_the_task(refusal, tiny, tmp_path):
    folder = copy_of(tiny("bert"), tmp_path / "model")
    edit_json(folder / "config.json", model_type="ctrl")
    data = {"train": write_csv(tmp_path / "questions.csv", made_questions(20))}
    assert "no question_answering head" in refusal(folder, data)


@pytest.mark.parametrize(
    ("family", "side"), [("bert", "left"), ("roberta", "left"), ("xlnet", "right")]
)
def test_the_saved_tokenizer_pads_and_cuts_as_training_did(
    cli, config, tiny, tmp_path, family, side
):
    folder = copy_of(tiny(family, initializer_range=0.2), tmp_path / "model")
    edit_json(folder / "tokenizer_config.json", padding_side=side, truncation_side="left")
    fit(config, tmp_path / "run", model_name_or_path=str(folder), max_seq_length=24, **BRIEF)
    exported = cli("export", tmp_path / "run", "--format", "transformers", "--out", tmp_path / "e")
    assert exported.code == 0, exported.err
    for saved in ("run/model", "e"):
        texts = ["card", " ".join(TEXTS), *TEXTS]
        assert_pipeline_agrees(tmp_path / saved, texts, batch_size=8, truncation=True)


PAIRS = list(zip(TEXTS[:3], TEXTS[3:], strict=True))


@pytest.mark.parametrize(
    ("family", "problem_type"), [("bert", None), ("roberta", None), ("bert", "regression")]
)
def test_one_output_is_what_pipeline_gives_on_every_surface(
    tiny, cli, tmp_path, family, problem_type
):
    folder = tiny(family, ("LABEL_0",), problem_type=problem_type, **LOUD)
    pipeline = transformers.pipeline("text-classification", folder)
    inputs = [{"text": text, "text_pair": pair} for text, pair in PAIRS]
    expected = [row["score"] for row in pipeline(inputs)]
    logits = [row["score"] for row in pipeline(inputs, function_to_apply="none")]
    assert (expected == logits) == (problem_type == "regression")

    assert cli("export", folder, "--format", "transformers", "--out", tmp_path / "copy").code == 0
    for model in (folder, tmp_path / "copy"):
        found = nlptrials.load(model).predict(PAIRS, logits=True)
        assert [row["value"] for row in found] == pytest.approx(expected, abs=1e-5)
        assert [row["logits"][0] for row in found] == pytest.approx(logits, abs=1e-5)
    with running(folder) as server:
        for raw, scores in ((False, expected), (True, logits)):
            answers = server.post("/predict", PAIRS, raw_scores=raw).json()
            assert [each["score"] for (each,) in answers] == pytest.approx(scores, abs=1e-5)
    rows = [each | {"label": value} for each, value in zip(inputs, expected, strict=True)]
    file = write_csv(tmp_path / "scored.csv", rows)
    scored = cli("evaluate", folder, "--data", file, "data.text=[text,text_pair]", "--json").json
    assert scored["metrics"]["loss"] == pytest.approx(0, abs=1e-8)


def test_a_regression_trained_from_a_cross_encoder_gives_its_own_units(tiny, config, tmp_path):
    rows = [{"text": row["text"], "label": 500 + n} for n, row in enumerate(sample_rows()[:40])]
    data = {"train": write_csv(tmp_path / "prices.csv", rows), "kind": "regression"}
    fit(config, tmp_path / "run", data, model_name_or_path=tiny("bert", ("LABEL_0",)), **BRIEF)
    (ours,) = nlptrials.load(tmp_path / "run").predict(TEXTS[0])
    (theirs,) = transformers.pipeline("text-classification", str(tmp_path / "run/model"))(TEXTS[0])
    assert 500 < ours["value"] < 540 and theirs["score"] == pytest.approx(ours["value"])
