import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import nlptrials
from nlptrials import UserError
from nlptrials.inference.export import formats
from nlptrials.models import traceable
from support.tiny import FAMILIES, SAMPLE, sample_rows, write_csv
from support.training import LSTM, fit, last_checkpoint

SST2_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS = [row["text"] for row in sample_rows()]
FORMS = ("torchscript", "onnx", "pt2")
LOUD = {"initializer_range": 0.2}
LABELS = ("account", "billing", "delivery", "product")

# Runs each folder's README code, with every library but the runtime's out of reach.
README_RUNNER = """
import contextlib, io, json, os, re, sys
sys.modules.update(dict.fromkeys(["nlptrials", "transformers", "determined", sys.argv[1]]))
printed = []
for folder in sys.argv[2:]:
    os.chdir(folder)
    with contextlib.redirect_stdout(io.StringIO()) as out:
        exec(re.search("```python(.*)```", open("README.md").read(), re.S)[1], {})
    printed.append(out.getvalue().splitlines())
print(json.dumps(printed))
"""


@pytest.fixture
def export(cli, tmp_path):
    def run(model, form, *options):
        out = tmp_path / f"export-{len(list(tmp_path.glob('export-*')))}"
        return out, cli("export", model, "--format", form, "--out", out, *options, "--json").json

    return run


def logits_of(model, texts, pairs=None):
    found = nlptrials.load(model, trust=True).predict(texts, pairs, logits=True)
    return np.array([row["logits"] for row in found])


def assert_same_at_every_shape(model, out, pairs=False, atol=1e-4):
    for texts in (["my card"], [" ".join(TEXTS[:2])], ["", "a b c", *TEXTS[:5]]):
        others = TEXTS[-len(texts) :] if pairs else None
        np.testing.assert_allclose(
            logits_of(out, texts, others), logits_of(model, texts, others), atol=atol
        )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("family", [*FAMILIES, "electra"])
def test_each_family_exports_with_free_shapes(tiny, export, family, form):
    model = tiny(family, LABELS, **LOUD)
    out, found = export(model, form)
    assert found["largest_difference"] < 1e-4
    assert found["equal_predictions"] == 1
    assert_same_at_every_shape(model, out, pairs=True)
    inputs = json.loads((out / "export.json").read_text())["inputs"]
    assert set(inputs) == set(transformers.AutoTokenizer.from_pretrained(model)("a", "b"))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("family", "head"), [("bert", {"answers": True}), ("roberta", {"labels": LABELS})]
)
def test_the_padding_free_encoder_exports_behind_padded_inputs(tiny, export, family, head, form):
    model = tiny(family, **head, **LOUD)
    assert_same_at_every_shape(model, export(model, form, "--remove-padding")[0], pairs=True)


@pytest.mark.parametrize("pairs", [False, True])
def test_the_bilstm_exports(config, export, tmp_path, pairs):
    rows = [row | {"other": TEXTS[-n]} for n, row in enumerate(sample_rows())]
    data = {"train": write_csv(tmp_path / "a.csv", rows), "text": ["text", "other"][: 1 + pairs]}
    fit(config, tmp_path / "run", data, **LSTM)
    for form in ("torchscript", "onnx"):
        assert_same_at_every_shape(tmp_path / "run", export(tmp_path / "run", form)[0], pairs)
    for form, precision in (("onnx", "int8"), ("torchscript", "bf16"), ("torchscript", "fp16")):
        out, _ = export(tmp_path / "run", form, "--precision", precision)
        assert_same_at_every_shape(tmp_path / "run", out, pairs, atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "precision", "share"),
    [
        ("onnx", "int8", 0.6),
        ("torchscript", "bf16", 0.7),
        ("pt2", "fp16", 0.8),
        ("transformers", "fp16", 0.7),
    ],
)
@pytest.mark.parametrize("family", ["bert", "xlnet"])
def test_a_lower_precision_is_smaller_and_close(tiny, export, family, form, precision, share):
    model = tiny(family, LABELS, vocab_size=20_000)
    whole, lower = (export(model, form, "--precision", p)[1] for p in ("fp32", precision))
    assert lower["bytes"] < share * whole["bytes"]
    assert whole["largest_difference"] < lower["largest_difference"] < 0.05


@pytest.mark.slow
@pytest.mark.parametrize(
    ("forms", "banned"), [(["onnx"], "torch"), (["torchscript", "pt2"], "onnxruntime")]
)
def test_each_readme_runs_without_nlptrials(tiny, export, forms, banned):
    models = [
        tiny("bert", LABELS, **LOUD),
        tiny("distilbert", LABELS, problem_type="multi_label_classification", **LOUD),
        tiny("roberta", ("value",), **LOUD),
        tiny("roberta", answers=True, **LOUD),
        tiny("xlnet", answers=True, **LOUD),
    ]
    folders = [(model, export(model, form)[0]) for form in forms for model in models]
    command = [sys.executable, "-c", README_RUNNER, banned, *(out for _, out in folders)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for (model, out), lines in zip(folders, json.loads(done.stdout), strict=True):
        texts = eval(re.search("^texts = (.*)", (out / "README.md").read_text(), re.M)[1])
        expected = [next(iter(row.values())) for row in nlptrials.load(model).predict(texts)]
        if isinstance(expected[0], float):
            assert list(map(float, lines)) == pytest.approx(expected, abs=1e-4)
        else:
            assert lines == list(map(str, expected[: 1 if isinstance(texts[0], tuple) else 2]))


def test_a_checkpoint_becomes_a_plain_model_folder(config, export, tmp_path):
    fit(config, tmp_path / "run")
    out, _ = export(last_checkpoint(tmp_path / "run"), "transformers")
    assert {file.suffix for file in out.iterdir()} == {".json", ".safetensors", ".md"}
    found = transformers.pipeline("text-classification", str(out))(TEXTS[:5])
    ours = nlptrials.load(tmp_path / "run").predict(TEXTS[:5])
    assert [row["score"] for row in found] == pytest.approx(
        [max(row["probabilities"].values()) for row in ours]
    )


def test_an_export_keeps_its_score_its_columns_and_its_windows(cli, config, export, tmp_path):
    fit(config, tmp_path / "run", max_seq_length=8, truncation="windows")
    out, found = export(tmp_path / "run", "onnx", "--data", SAMPLE, "--include-seen")
    assert found["rows"] == 480
    assert found["metrics"]["after"] == pytest.approx(found["metrics"]["before"], abs=1e-5)
    assert (
        cli("evaluate", out, "--data", SAMPLE, "--include-seen", "--json").json["metrics"]
        == found["metrics"]["after"]
    )
    assert len(cli("predict", out, SAMPLE, "--json").json) == 480
    distilled = fit(
        config,
        tmp_path / "student",
        {"include_seen": True},
        teacher=str(out),
        num_training_steps=2,
        **LSTM,
    )
    assert distilled["steps"] == 2


def test_an_export_and_its_readme_say_which_texts_are_truncated(tiny, export, capsys, monkeypatch):
    out, _ = export(tiny("bert", LABELS), "onnx")
    texts = ["my " * 510, "my " * 511]
    assert ["truncated" in row for row in nlptrials.load(out).predict(texts)] == [False, True]
    code = (out / "README.md").read_text().split("```python")[1].split("```")[0]
    monkeypatch.chdir(out)
    exec(code.replace("texts = ", "unused = "), {"texts": texts})
    assert capsys.readouterr().err == "Text 1 is truncated: part of it is not read.\n"


def test_a_wrong_export_fails_and_leaves_nothing(cli, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(traceable, "NEVER", 0.0)  # Attention now reads the padding.
    model = tiny("bert", LABELS, **LOUD)
    output = cli("export", model, "--format", "onnx", "--out", tmp_path / "new" / "export")
    assert output.code == 1
    assert "fp32 allows" in output.err
    assert not list(tmp_path.iterdir())


def test_an_export_that_has_fixed_its_length_fails(cli, tiny, tmp_path, monkeypatch):
    def fixed(module, inputs, _, file):
        torch.export.save(torch.export.export(module, inputs), file)

    monkeypatch.setattr(formats, "_pt2", fixed)
    output = cli("export", tiny("bert", LABELS), "--format", "pt2", "--out", tmp_path / "export")
    assert output.code == 1
    assert "The export fails on 1 rows" in output.err
    assert not list(tmp_path.iterdir())


def test_a_program_needs_trust_and_its_own_device(cli, tiny, export, config, tmp_path, monkeypatch):
    out, _ = export(tiny("bert", LABELS), "torchscript")
    refusal = cli("predict", out, "--text", "a")
    assert (refusal.code, "--trust" in refusal.err) == (2, True)
    assert cli("predict", out, "--text", "a", "--trust").code == 0
    with pytest.raises(UserError, match="Anything else takes the run"):
        fit(config, tmp_path / "run", model_name_or_path=str(out))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(UserError, match="was exported for the cpu"):
        nlptrials.load(out, "cuda", trust=True)


def test_what_cannot_work_is_refused_by_name(cli, tiny, config, tmp_path):
    fit(config, tmp_path / "lstm", num_training_steps=1, **LSTM)
    lstm, bert, xlnet = tmp_path / "lstm", tiny("bert", LABELS), tiny("xlnet", LABELS)
    for model, options, message in [
        (lstm, "--format pt2", "fixes the length of an LSTM"),
        (lstm, "--format transformers", "transformers cannot run it"),
        (xlnet, "--format onnx --remove-padding", "no padding-free encoder"),
        (bert, "--format onnx --precision fp16", "Choose from: fp32, int8"),
        (bert, "--format pt2 --precision int8", "Choose from: fp32, fp16, bf16"),
        (bert, "--format transformers --remove-padding", "weights alone"),
        (bert, "--format onxx", "Did you mean onnx"),
        (tiny("bert"), "--format onnx", "no trained head"),
    ]:
        output = cli("export", model, *options.split(), "--out", tmp_path / "export")
        assert (output.code, message in output.err) == (2, True), output.err
    assert not (tmp_path / "export").exists()
    assert "overwrites nothing" in cli("export", bert, "--format", "onnx", "--out", lstm).err


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["torchscript", "pt2"])
def test_an_export_made_on_a_gpu_runs_there(tiny, export, form):
    model = tiny("bert", LABELS, **LOUD)
    assert_same_at_every_shape(model, export(model, form, "--device", "cuda")[0], atol=1e-3)


@pytest.mark.real_data
@pytest.mark.hub(SST2_MODEL)
def test_int8_loses_at_most_a_point_on_sst2(cli, export):
    out, _ = export(SST2_MODEL, "onnx", "--precision", "int8", "--remove-padding")
    scored = cli("evaluate", out, "--task", "sst2", "--json").json
    assert scored["metrics"]["accuracy"] >= 794 / 872 - 0.01


def test_half_precision_fails_for_years(cli, config, tmp_path):
    rows = [row | {"label": 1990.5 + n % 30} for n, row in enumerate(sample_rows())]
    fit(config, tmp_path / "run", {"train": write_csv(tmp_path / "years.csv", rows)})
    options = ("export", tmp_path / "run", "--format", "torchscript", "--out", tmp_path / "out")
    assert "bf16 allows" in cli(*options, "--precision", "bf16").err
    assert cli(*options, "--json").json["equal_predictions"] is None


@pytest.mark.parametrize("family", ["roberta", "xlnet"])
def test_a_readme_reads_every_window_of_a_long_context(tiny, export, monkeypatch, capsys, family):
    model = tiny(family, answers=True, **LOUD)
    monkeypatch.chdir(export(model, "onnx")[0])
    code = re.search("```python(.*)```", Path("README.md").read_text(), re.S)[1]
    texts = [("What is it?", " ".join(TEXTS[start : start + 50])) for start in (0, 50, 100)]
    expected = nlptrials.load(model).predict(texts)
    assert max(row["start"] for row in expected) > 1500
    for pair, row in zip(texts, expected, strict=True):
        exec(code.replace("= texts[0]", "= pair_given"), {"pair_given": pair})
        assert capsys.readouterr().out == row["answer"] + "\n"
