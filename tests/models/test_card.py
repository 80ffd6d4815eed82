"""A model's card gives only code that works."""

import ast
import re
import textwrap

import pytest

import nlptrials
from nlptrials.models.card import PAIRS, TEXTS
from support.questions import made_questions
from support.tiny import ROOT, sample_rows, write_csv
from support.training import LSTM, fit

CNN, PARTS = (str(ROOT / "examples" / name) for name in ("text_cnn.py", "parts.py"))
SCORED = [{"text": row["text"], "label": len(row["text"]) / 7} for row in sample_rows()[:40]]
TAGGED = [{"text": row["text"], "label": row["label"] + "|open"} for row in sample_rows()[:40]]
# Its hyperparameters, its rows, its kind of task, and whether transformers can run it.
MODELS = {
    "classification": ({}, None, None, True),
    "regression": ({}, SCORED, "regression", True),
    "multi_label": ({}, TAGGED, "multi_label", True),
    "questions": ({}, made_questions(20), "question_answering", True),
    "lstm": (LSTM, None, None, False),
    "head": ({"plugins": [PARTS], "head": "mean"}, None, None, False),
    "task": ({"plugins": [PARTS]}, SCORED, "rating", False),
    "family": ({**dict.fromkeys(LSTM), "plugins": [CNN], "model_type": "cnn"}, None, None, False),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_cards_code_runs(config, tmp_path, monkeypatch, forget, capsys, name):
    settings, rows, kind, in_transformers = MODELS[name]
    if rows:
        config["data"] = {"train": write_csv(tmp_path / "rows.csv", rows), "kind": kind}
    fit(config, tmp_path / "run", epochs=None, num_training_steps=1, **settings)
    texts = ast.literal_eval(PAIRS if name == "questions" else TEXTS)
    expected = nlptrials.load(tmp_path / "run").predict(texts)
    card = (tmp_path / "run/model/README.md").read_text()
    use = card.split("## Use")[1].split("##")[0]
    forget()
    monkeypatch.chdir(tmp_path / "run/model")
    capsys.readouterr()
    exec(textwrap.dedent("\n".join(re.findall("^    .*", use, re.M))), {})
    assert ast.literal_eval(capsys.readouterr().out) == expected
    assert ("pipeline_tag" in card) == in_transformers
