"""Whole runs of a tagger, and what can be done with one."""

import csv
import json
import re
import signal
from pathlib import Path

import pytest
import torch
import transformers

import nlptrials
from nlptrials import UserError
from nlptrials.cli.app import main
from nlptrials.runs.predictions import read_predictions
from nlptrials.training.trial import TextTrial
from support.tagged import json_lines, made_sentences, text_and_spans, write_conll
from support.tiny import FAMILIES, ROOT
from support.training import LSTM, assert_same_run, changed, fit, write_config

SENTENCES = made_sentences(200)
TEXT = "my gift card was for the email"
FOUND = [("product", "gift card", 3, 12), ("location", "email", 25, 30)]


def entities(prediction):
    return [(e["label"], e["text"], e["start"], e["end"]) for e in prediction["entities"]]


@pytest.fixture(scope="module")
def tagging(tiny, tmp_path_factory):
    train = write_conll(tmp_path_factory.mktemp("tags") / "train.conll", SENTENCES)
    settings = {"learning_rate": 1e-2, "epochs": 4, "global_batch_size": 16, "precision": "fp32"}
    return {
        "data": {"train": train, "validation": 0.2},
        "hyperparameters": {"model_name_or_path": tiny("bert"), **settings},
    }


@pytest.fixture(scope="module")
def run(tagging, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    path = write_config(folder / "tags.yaml", changed(tagging, max_seq_length=32))
    assert main(["run", str(path), "--out", str(folder / "run"), "--device", "cpu"]) == 0
    return folder / "run"


@pytest.mark.parametrize("family", [*FAMILIES, "lstm"])
def test_each_family_learns_to_tag_in_windows(tiny, tagging, tmp_path, family):
    model = LSTM | {"epochs": 8} if family == "lstm" else {"model_name_or_path": tiny(family)}
    assert fit(tagging, tmp_path, max_seq_length=14, **model)["metrics"]["f1"] > 0.9


@pytest.mark.parametrize("family", [*FAMILIES, "lstm"])
def test_a_text_gets_the_same_logits_alone_in_a_batch_and_exported(
    cli, tiny, tagging, tmp_path, family
):
    model = LSTM if family == "lstm" else {"model_name_or_path": tiny(family)}
    fit(tagging, tmp_path / "run", epochs=0.2, max_seq_length=32, **model)
    assert cli(
        "export", tmp_path / "run", "--format", "onnx", "--out", tmp_path / "x", "--json"
    ).json
    (alone,) = nlptrials.load(tmp_path / "run").predict([TEXT], logits=True)
    for folder in ("run", "x"):
        found = nlptrials.load(tmp_path / folder).predict(["", TEXT, TEXT * 9], logits=True)
        assert found[0]["entities"] == []
        ours, expected = torch.tensor(found[1]["logits"]), torch.tensor(alone["logits"])
        torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", [*FAMILIES, "electra", "modernbert"])
def test_token_logits_equal_transformers(tiny, tagging, tmp_path, family):
    fit(tagging, tmp_path, epochs=0.1, model_name_or_path=tiny(family, initializer_range=0.2))
    network = transformers.AutoModelForTokenClassification.from_pretrained(tmp_path / "model")
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")(
        TEXT, return_tensors="pt"
    )
    found = torch.tensor(
        nlptrials.load(tmp_path).predict([TEXT, TEXT * 2], logits=True)[0]["logits"]
    )
    firsts = [inputs.char_to_token(int(start)) for start in found[:, 0]]
    torch.testing.assert_close(found[:, 2:], network(**inputs).logits[0, firsts], atol=1e-4, rtol=0)


def test_the_bilstm_reads_both_sides_of_each_word(tagging, tmp_path):
    fit(tagging, tmp_path, epochs=0.1, **LSTM)
    predictor = nlptrials.load(tmp_path)
    model, ids = predictor.model, predictor.encoder.tokenizer.encode(TEXT).ids
    both = torch.nn.LSTM(16, 16, bidirectional=True)
    reverse = {f"{name}_reverse": weight for name, weight in model.leftward.state_dict().items()}
    both.load_state_dict(model.rightward.state_dict() | reverse)
    expected = model.output(model.hidden(both(model.words(torch.tensor(ids)))[0]).relu())
    found = predictor.predict([TEXT, TEXT * 2], logits=True)[0]["logits"]
    torch.testing.assert_close(torch.tensor(found)[:, 2:], expected[1:])


def test_a_step_has_the_loss_of_transformers_own_model(tiny, tagging, tmp_path):
    settings = {"global_batch_size": 200, "epochs": 1, "dropout": 0, "learning_rate": 1e-12}
    starts = [sentence[:3] for sentence in SENTENCES if len(sentence) > 2][:20]
    sentences = [start + [("it", "O")] * (n % 2 * 2) for n, start in enumerate(starts)]
    path = write_conll(tmp_path / "four.conll", sentences)
    result = fit(
        tagging,
        tmp_path / "run",
        {"train": path, "validation": path, "include_seen": True},
        **settings,
    )
    network = transformers.AutoModelForTokenClassification.from_pretrained(tmp_path / "run/model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "run/model")
    words = [[word for word, _ in s] for s in sentences]
    inputs = tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")
    labels = [
        [-100 if at is None else network.config.label2id[s[at][1]] for at in inputs.word_ids(row)]
        for row, s in enumerate(sentences)
    ]
    expected = network(**inputs, labels=torch.tensor(labels)).loss.item()
    assert result["train_loss"][0]["loss"] == pytest.approx(expected, rel=1e-4)


def test_init_and_check_know_a_conll_file(cli, tiny, tagging, tmp_path):
    model = f"hyperparameters.model_name_or_path={tiny('bert')}"
    written = cli("init", tagging["data"]["train"], model, "--out", tmp_path / "a.yaml", "--json")
    assert written.json["data"]["kind"] == "token_classification"
    assert written.json["searcher"]["metric"] == "f1"
    found = cli("check", tmp_path / "a.yaml", "--json").json
    tags = [tag for sentence in SENTENCES for _, tag in sentence]
    assert found["labels"] == {name: tags.count(f"B-{name}") for name in ("location", "product")}
    assert "(product)" in cli("check", tmp_path / "a.yaml").out


def test_plain_tags_are_scored_by_accuracy(cli, tagging, tiny, tmp_path):
    plain = [[(word, "DET" if tag == "O" else "NOUN") for word, tag in s] for s in SENTENCES]
    model = f"hyperparameters.model_name_or_path={tiny('bert')}"
    cli("init", write_conll(tmp_path / "pos", plain), model, "--out", tmp_path / "a.yaml")
    changes = ("hyperparameters.learning_rate=0.01", "hyperparameters.epochs=2")
    result = cli("run", tmp_path / "a.yaml", *changes, "--out", tmp_path / "run", "--json").json
    assert (result["metric"], result["test_metrics"]) == ("accuracy", {"accuracy": 1.0})


def test_the_model_opens_in_a_pipeline(run):
    (ours,) = nlptrials.load(run).predict(TEXT)
    pipeline = transformers.pipeline("ner", str(run / "model"), aggregation_strategy="simple")
    theirs = pipeline(TEXT)
    assert entities(ours) == [(e["entity_group"], e["word"], e["start"], e["end"]) for e in theirs]
    assert entities(ours) == FOUND
    scores = [entity["score"] for entity in ours["entities"]]
    assert scores == pytest.approx([entity["score"] for entity in theirs], abs=1e-5)


def test_predictions_count_the_characters_of_the_raw_text(cli, run, tmp_path):
    text = "the\u0301  my\r\nparcel"
    (tmp_path / "new.jsonl").write_text(json_lines([{"text": text}]))
    (row,) = cli("predict", run, tmp_path / "new.jsonl", "--json").json
    assert (row["text"], entities(row)) == (text, [("product", "parcel", 10, 16)])


def test_files_of_words_can_be_predicted_on_and_scored(cli, run, tmp_path):
    words = TEXT.split()
    tags = ["O", "B-product", "I-product", "O", "O", "O", "B-product"]
    path = write_conll(tmp_path / "new.conll", [zip(words, tags, strict=True)])
    assert cli("predict", run, path, "--out", tmp_path / "out.csv").code == 0
    (row,) = csv.DictReader((tmp_path / "out.csv").open(encoding="utf-8-sig"))
    assert (row["tokens"], row["prediction"]) == (TEXT, "gift card (product)|email (location)")
    assert entities(nlptrials.load(run).predict({"tokens": [words]})[0]) == FOUND
    text, spans = text_and_spans(zip(words, tags, strict=True))
    (tmp_path / "new.jsonl").write_text(json_lines([{"text": text, "label": spans}]))
    for file in (path, tmp_path / "new.jsonl"):
        metrics = cli("evaluate", run, "--data", file, "--json").json["metrics"]
        assert (metrics["f1"], metrics["precision_product"]) == (0.5, 1.0)


def test_the_report_marks_mistakes_in_their_sentences(tagging, tmp_path):
    sentence = [
        ("<b>", "O"),
        ("my", "O"),
        ("zzz", "B-person"),
        ("is", "O"),
        ("parcel", "B-product"),
    ]
    data = {"validation": write_conll(tmp_path / "dev.conll", [sentence])}
    nlptrials.run(changed(tagging, data), out=tmp_path / "run", device="cpu")
    page = (tmp_path / "run/report.html").read_text()
    assert re.search(r'my <mark class="wrong"[^>]*>zzz</mark> is parcel</p>', page)
    assert "<dt>true</dt><dd><bdi>zzz (person)</bdi>" in page
    assert "<b> my" not in page and "&lt;" in page
    assert "not among the training labels (person)" in page
    assert json.loads((tmp_path / "run/result.json").read_text())["metrics"]["recall"] == 0.5


def test_compare_gives_back_each_runs_score(cli, run, tagging, tmp_path):
    weak = fit(tagging, tmp_path, epochs=0.1)["metrics"]["f1"]
    first, second = cli("compare", tmp_path, run, "--json").json["runs"]
    strong = json.loads((run / "result.json").read_text())["metrics"]["f1"]
    assert (first["mean"], second["mean"], second["verdict"]) == (weak, strong, "better")
    on_file = ("--data", tagging["data"]["train"], "--include-seen", "--json")
    first, second = cli("compare", run, tmp_path, *on_file).json["runs"]
    assert first["mean"] == cli("evaluate", run, *on_file).json["metrics"]["f1"]
    assert second["worse_classes"][0]["verdict"] == "worse"


def test_folds_score_every_sentence_once(cli, tagging, tmp_path):
    path = write_config(tmp_path / "a.yaml", changed(tagging, {"validation": None, "folds": 2}))
    result = cli("run", path, "--out", tmp_path / "run", "--json").json
    texts = [row["text"] for row in read_predictions(tmp_path / "run")]
    assert sorted(texts) == sorted(text_and_spans(sentence)[0] for sentence in SENTENCES)
    assert result["metrics"]["f1"] > 0.8
    assert result["baselines"]["majority"]["metrics"]["f1"] == 1  # No word has two tags.


def test_a_search_keeps_the_trial_that_learns(cli, tagging, tmp_path):
    config = changed(tagging, learning_rate={"type": "categorical", "vals": [1e-6, 1e-2]})
    config["searcher"] = {"name": "grid", "metric": "f1", "smaller_is_better": False}
    path = write_config(tmp_path / "a.yaml", config)
    result = cli("run", path, "--out", tmp_path / "run", "--workers", 1, "--json").json
    assert result["hyperparameters"]["learning_rate"] == 1e-2


def test_a_resumed_run_equals_an_unbroken_one(tagging, tmp_path, monkeypatch):
    real = TextTrial.train_batch

    def interrupted(self, batch, batch_idx, **arguments):
        if batch_idx == 12:
            signal.raise_signal(signal.SIGTERM)
        return real(self, batch, batch_idx=batch_idx, **arguments)

    fit(tagging, tmp_path / "whole", epochs=2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TextTrial, "train_batch", interrupted)
        fit(tagging, tmp_path / "run", epochs=2)
    fit(tagging, tmp_path / "run", epochs=2)
    assert_same_run(tmp_path / "whole", tmp_path / "run")


def test_an_exports_readme_tags_every_word(cli, run, tmp_path, monkeypatch, capsys):
    assert cli("export", run, "--format", "onnx", "--out", tmp_path / "x", "--json").json
    monkeypatch.chdir(tmp_path / "x")
    code = re.search("```python(.*)```", Path("README.md").read_text(), re.S)[1]
    exec(re.sub("(?m)^texts = .*", "", code), {"texts": ["the parcel " * 40]})
    assert capsys.readouterr().out == f"{[('the', 'O'), ('parcel', 'B-product')] * 40}\n"


def test_wnut17_scores_its_test_set_once(cli, tiny, benchmarks, tmp_path):
    model = f"hyperparameters.model_name_or_path={tiny('roberta')}"
    result = cli("run", ROOT / "experiments/wnut17.yaml", model, "--out", tmp_path, "--json").json
    assert result["rows"] == {"train": 40, "validation": 39, "test": 38}
    assert "f1_creative-work" in result["test_metrics"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"teacher": "any"}, "token_classification cannot be distilled"),
        ({"pooling": "mean"}, "token_classification reads each token"),
        ({"plugins": str(ROOT / "examples/parts.py"), "loss": "focal"}, "takes no other loss"),
        ({"plugins": str(ROOT / "examples/parts.py"), "head": "mean"}, "takes no other head"),
    ],
)
def test_what_cannot_tag_is_refused_by_name(tagging, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        fit(tagging, tmp_path, **settings)


@pytest.mark.parametrize("family", ["bert", "roberta", "xlnet"])
def test_a_probe_tags_words_with_the_frozen_model(tiny, tagging, tmp_path, family):
    probe = {"probe": True, "epochs": 0, "max_seq_length": 32, "model_name_or_path": tiny(family)}
    result = nlptrials.run(changed(tagging, {"validation": None}, **probe), out=tmp_path)
    assert (result["steps"], len(result["folds"])) == (0, 5) and result["metrics"]["f1"] > 0.7
    before, after = (
        transformers.AutoModel.from_pretrained(folder).get_input_embeddings().weight
        for folder in (tiny(family), tmp_path / "model")
    )
    assert torch.equal(before, after)
    found = entities(nlptrials.load(tmp_path).predict(TEXT)[0])
    assert set(found) & set(FOUND)


def test_a_taggers_fine_tuning_starts_from_its_probe(tagging, tmp_path, monkeypatch):
    monkeypatch.setattr("nlptrials.probe.words.MOST_WORDS", 600)
    alone = fit(tagging, tmp_path / "alone", probe=True, epochs=0)
    tuned = fit(tagging, tmp_path / "tuned", probe=True, epochs=1)
    assert tuned["history"][0] == {"step": 0, "metrics": alone["metrics"]}
    assert alone["metrics"]["f1"] > 0.5
