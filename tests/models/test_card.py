"""A model's card gives only code that works."""

import ast
import json
import re
import shutil
import sys
import textwrap
import zipfile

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
    for plugin in settings.get("plugins", ()):
        shutil.copy(plugin, ".")
    capsys.readouterr()
    exec(textwrap.dedent("\n".join(re.findall("^    .*", use, re.M))), {})
    assert ast.literal_eval(capsys.readouterr().out) == expected
    assert ("pipeline_tag" in card) == in_transformers


def assert_private(folder, *secrets):
    for file in folder.iterdir():
        contents = [file.read_bytes()]
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                contents += map(archive.read, archive.namelist())
        for secret in secrets:
            assert not any(str(secret).encode() in each for each in contents), (file.name, secret)


@pytest.mark.parametrize("form", ["transformers", "onnx", "torchscript", "pt2"])
def test_a_model_and_its_exports_hold_no_path_and_no_text(config, tmp_path, cli, form):
    rows = sample_rows()[:40]
    data = {"train": write_csv(tmp_path / "salaries.csv", rows)}
    fit(config, tmp_path / "run", data, epochs=None, num_training_steps=1)
    assert cli("export", tmp_path / "run", "--format", form, "--out", tmp_path / "out").code == 0
    secrets = [tmp_path.parent, ROOT, sys.prefix, "salaries", *(row["text"] for row in rows)]
    assert_private(tmp_path / "run/model", *secrets)
    hashes = json.loads((tmp_path / "run/model/seen_texts.json").read_text())["hashes"]
    assert_private(tmp_path / "out", *secrets, hashes[:24])


def test_a_teacher_a_plug_in_and_adapters_leave_no_path_either(config, tmp_path):
    brief = {"epochs": None, "num_training_steps": 1}
    fit(config, tmp_path / "teacher", lora_rank=2, **brief)
    settings = {"teacher": str(tmp_path / "teacher"), "plugins": [PARTS], "head": "mean"}
    fit(config, tmp_path / "student", **settings, **brief)
    for run in ("teacher", "student"):
        assert_private(tmp_path / run / "model", tmp_path.parent, ROOT)
        assert (tmp_path / run / "model/seen_texts.json").is_file()


def test_an_export_of_a_released_model_drops_its_paths(config, tmp_path, cli):
    fit(config, tmp_path / "run", epochs=None, num_training_steps=1)
    model, file = tmp_path / "run/model", write_csv(tmp_path / "own.csv", sample_rows()[:9])
    (model / "data_files.json").write_text(json.dumps({"format": 1, "sizes": {file: 1}}))
    card = (model / "README.md").read_text()
    (model / "README.md").write_text(card.replace('path": "', f'path": "{tmp_path}/'))
    copy = shutil.copytree(model, tmp_path / "copy")
    assert cli("export", copy, "--format", "transformers", "--out", tmp_path / "out").code == 0
    assert_private(tmp_path / "out", tmp_path.parent)
    assert cli("predict", tmp_path / "out", "--text", "a", "--out", file).code == 2
