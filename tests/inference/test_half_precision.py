"""`--precision`, and how batches wait for their copy to the host."""

import pickle

import numpy as np
import pytest
import torch

import nlptrials
from nlptrials import RunFailed, UserError
from nlptrials.inference import torch_runner
from nlptrials.models import half
from support.questions import made_questions
from support.tiny import FAMILIES, ROOT, sample_rows, write_csv
from support.training import LSTM, fit

TEXTS = [row["text"] for row in sample_rows()[:12]]
EXPORT = ROOT / "tests/format_1/onnx"
BRIEF = {"epochs": None, "num_training_steps": 2}


def logits(model, texts=TEXTS):
    return np.array([row["logits"] for row in model.predict(texts, logits=True)])


def assert_near_but_not_equal(folder, precision="bf16"):
    exact, rough = (logits(nlptrials.load(folder, precision=p)) for p in ("fp32", precision))
    assert 0 < abs(rough - exact).max() < 0.1 * abs(exact).max()


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("family", [*FAMILIES, "modernbert"])
def test_half_precision_is_near_fp32(tiny, family, precision):
    assert_near_but_not_equal(tiny(family, ("no", "yes"), initializer_range=0.2), precision)


@pytest.mark.parametrize(
    "settings",
    [LSTM, {"pooling": "mean"}, {"plugins": [str(ROOT / "examples/parts.py")], "head": "mean"}],
)
def test_other_networks_and_heads_take_it_too(config, tmp_path, settings):
    fit(config, tmp_path, **BRIEF, **settings)
    assert_near_but_not_equal(tmp_path)


def test_answers_are_found_in_half_precision(config, tmp_path):
    rows = made_questions(20)
    config["data"] = {"train": write_csv(tmp_path / "rows.csv", rows)}
    fit(config, tmp_path / "run", **BRIEF)
    (found,) = nlptrials.load(tmp_path / "run", precision="bf16").predict(rows[0])
    assert found["answer"] in rows[0]["context"]


def test_a_regression_of_years_is_not_rounded_to_eights(config, tmp_path):
    rows = [{"text": r["text"], "label": 1990.5 + i % 20} for i, r in enumerate(sample_rows()[:60])]
    config["data"] = {"train": write_csv(tmp_path / "rows.csv", rows), "kind": "regression"}
    fit(config, tmp_path / "run", **BRIEF)
    exact, rough = (logits(nlptrials.load(tmp_path / "run", precision=p)) for p in ("fp32", "bf16"))
    assert exact.min() > 1900
    assert abs(rough - exact).max() < 0.05


def test_the_commands_take_the_option(cli, tiny, tmp_path):
    model = tiny("bert", ("no", "yes"), initializer_range=0.2)
    file = write_csv(tmp_path / "rows.csv", [{"text": text, "label": "no"} for text in TEXTS])
    for command in (("predict", model, file), ("evaluate", model, "--data", file, "--json")):
        plain, exact, rough = (
            cli(*command, *more) for more in ((), ("--precision", "fp32"), ("--precision", "bf16"))
        )
        assert rough.code == 0
        assert plain.out == exact.out != rough.out


def test_auto_takes_half_precision_only_where_the_hardware_has_it(tiny, monkeypatch, capsys):
    model = tiny("bert", ("no", "yes"), initializer_range=0.2)
    for fastest in ("bf16", "fp32"):
        monkeypatch.setattr(half, "fastest_precision", lambda _, found=fastest: found)
        auto, named = (nlptrials.load(model, precision=name) for name in ("auto", fastest))
        assert (logits(auto) == logits(named)).all()
    assert "emulate" not in capsys.readouterr().err
    nlptrials.load(model, precision="bf16")
    assert "emulate bf16" in capsys.readouterr().err


def test_an_overflow_in_fp16_is_an_error(tiny):
    model = nlptrials.load(tiny("bert", ("no", "yes")), precision="fp16")
    with torch.no_grad():
        model.model.network.bert.embeddings.LayerNorm.weight.fill_(1e7)
    with pytest.raises(RunFailed, match="bf16 or fp32"):
        model.predict(TEXTS)


def test_a_pickle_keeps_its_precision(tiny):
    model = nlptrials.load(tiny("bert", ("no", "yes")), precision="bf16")
    assert pickle.loads(pickle.dumps(model)).predict(TEXTS) == model.predict(TEXTS)


def test_an_export_runs_only_in_its_own_precision():
    expected = nlptrials.load(EXPORT).predict(TEXTS)
    for precision in ("fp32", "auto"):
        assert nlptrials.load(EXPORT, precision=precision).predict(TEXTS) == expected
    with pytest.raises(UserError, match=r"exported in fp32.*Leave out --precision"):
        nlptrials.load(EXPORT, precision="bf16")


def test_an_unknown_precision_is_refused(tiny):
    with pytest.raises(UserError, match=r"--precision half is not supported.*bf16"):
        nlptrials.load(tiny("bert", ("no", "yes")), precision="half")


def test_batches_are_not_copied_to_the_host_one_by_one(tiny, monkeypatch):
    model, events = nlptrials.load(tiny("bert", ("no", "yes"), initializer_range=0.2)), []
    monkeypatch.setattr(torch_runner, "scoring_budget", lambda _: 1)
    model.model.register_forward_hook(lambda *_: events.append("forward"))
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: events.append("copy") or tensor)
    queued = logits(model, TEXTS[:3])
    assert events == ["forward"] * 3 + ["copy"] * 3
    monkeypatch.setattr(torch_runner, "MOST_WAITING", 1)
    assert (logits(model, TEXTS[:3]) == queued).all()
    assert events[6:] == ["forward", "copy"] * 3
