"""What a release saved keeps opening. Never rewrite a format's folder: add the next one."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import nlptrials
from nlptrials.config.data import DataConfig
from nlptrials.config.experiment import load_experiment
from nlptrials.data.corpus import load_corpus
from nlptrials.files import FORMAT
from nlptrials.io.cache import Cache
from nlptrials.runs.naming import default_folder
from nlptrials.runs.upgrade import upgrade_experiment
from support.tiny import ROOT

FOLDERS = [ROOT / "tests" / f"format_{number}" for number in range(1, FORMAT + 1)]


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def expected(request, tmp_path, monkeypatch):
    """What the release that wrote the folder predicted, and its unbroken runs' losses."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "saved"))
    return json.loads((request.param / "expected.json").read_text())


def test_models_checkpoints_and_exports_predict_as_they_did(expected):
    assert len(expected["logits"]) >= 5
    for model, logits in expected["logits"].items():
        found = nlptrials.load(model, "cpu").predict(expected["texts"], logits=True)
        np.testing.assert_allclose([row["logits"] for row in found], logits, atol=1e-4)


def test_a_run_paused_under_numpy_1_resumes(cli, expected):
    (file,) = Path("lstm").glob("checkpoints/*/state_dict.pth")
    with zipfile.ZipFile(file) as archive:
        saved = {name: archive.read(name) for name in archive.namelist()}
    assert any(b"numpy._core." in content for content in saved.values())
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in saved.items():
            archive.writestr(name, content.replace(b"numpy._core.", b"numpy.core."))
    assert cli("run", "lstm.yaml", "--out", "lstm", "--json").json["status"] == "completed"


@pytest.mark.parametrize("family", ["bert", "lstm"])
def test_a_paused_run_resumes(cli, expected, family):
    output = cli("run", f"{family}.yaml", "--out", family, "--device", "cpu", "--json")
    assert "Resuming from step 3" in output.err
    losses = [point["loss"] for point in output.json["train_loss"]]
    assert losses == pytest.approx(expected["losses"][family], abs=1e-4)


@pytest.fixture
def extended(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "format_1_extended", tmp_path / "saved"))
    return json.loads(Path("expected.json").read_text())


@pytest.mark.parametrize("model", ["pooled", "lora", "tagger", "calibrated", "onnx"])
def test_pooled_adapted_tagging_and_calibrated_models_predict_as_they_did(extended, model):
    found = nlptrials.load(model, "cpu").predict(extended["texts"], logits=True)
    for row, saved in zip(found, extended["predictions"][model], strict=True):
        np.testing.assert_allclose(row["logits"], saved["logits"], atol=1e-3)
        assert [row.get(key) for key in ("label", "accepted")] == [
            saved.get(key) for key in ("label", "accepted")
        ]


@pytest.mark.parametrize("run", ["pooled", "lora", "tagger"])
def test_paused_probes_adapters_and_taggers_resume(cli, extended, run):
    output = cli("run", f"{run}.yaml", "--out", run, "--device", "cpu", "--json")
    assert "Resuming from step 3" in output.err
    losses = [point["loss"] for point in output.json["train_loss"]]
    assert losses == pytest.approx(extended["losses"][run], abs=1e-3)


@pytest.fixture
def before_the_recipe(tmp_path, monkeypatch):
    """The arguments of each paused run, and how its release ended it when it was not paused."""
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "format_1_defaults", tmp_path / "saved"))
    return json.loads(Path("expected.json").read_text())


@pytest.mark.parametrize("run", ["probe", "folds", "bare", "pooled", "grid", "models", "poolings"])
def test_a_run_that_was_paused_under_other_defaults_keeps_them(cli, before_the_recipe, run):
    unbroken = before_the_recipe[run]
    result = cli("run", *unbroken["arguments"], "--out", run, "--device", "cpu", "--json").json
    assert (result["status"], result["steps"]) == ("completed", unbroken["steps"])
    assert result["metrics"]["loss"] == pytest.approx(unbroken["loss"], abs=1e-3)
    from_init = unbroken["arguments"][0] == "init.yaml"
    for key in ("probe", "calibrate", "prefix"):
        assert bool(result["hyperparameters"].get(key)) == from_init, key
    assert [trial["steps"] for trial in result.get("trials", ())] == unbroken["trial_steps"]
    (found,) = nlptrials.load(run).predict("a refund", logits=True)
    assert found["logits"] == pytest.approx(unbroken["logits"], abs=1e-3)


def test_the_config_that_an_earlier_run_saved_repeats_it(cli, before_the_recipe):
    result = cli("run", "bare/experiment.yaml", "--out", "again", "--device", "cpu", "--json").json
    assert result["metrics"]["loss"] == pytest.approx(before_the_recipe["bare"]["loss"], abs=1e-4)
    assert not result["hyperparameters"]["probe"] and "folds" not in result


def test_a_paused_run_still_refuses_another_value_for_a_key_that_it_left_unset(
    cli, before_the_recipe
):
    refused = cli("run", "bare.yaml", "hyperparameters.calibrate=true", "--out", "bare")
    assert refused.code == 2 and "calibrate was False, and is now True. Restore" in refused.err


ENCODER = {"model_name_or_path": "intfloat/e5-small-v2", "probe": "auto", "pooling": "mean"}


@pytest.mark.parametrize(
    ("config", "override", "folder"),
    [
        ({"data": {"task": "mrpc"}}, "data.task=rte", "runs/run-f1b870"),
        (
            {"data": {"train": "none.csv", "folds": "auto"}, "hyperparameters": ENCODER},
            "hyperparameters.seed=1",
            "runs/run-c04e75",
        ),
    ],
)
def test_a_run_without_out_is_found_where_its_release_put_it(
    tmp_path, monkeypatch, config, override, folder
):
    monkeypatch.chdir(tmp_path)
    experiment = load_experiment(config, [override])
    assert default_folder("run", experiment, True) != Path(folder)
    shutil.copytree(ROOT / "tests/format_1/bert", folder)
    assert default_folder("run", experiment, True) == Path(folder)


READINGS = json.loads((ROOT / "tests/format_1_readings/expected.json").read_text())


@pytest.mark.parametrize("file", READINGS)
def test_a_paused_run_reads_its_file_as_its_release_did(file):
    saved = {"data": {"train": str(ROOT / "tests" / file)}}
    data = DataConfig.parse("data", upgrade_experiment(saved, READINGS[file]["schema"])["data"])
    assert load_corpus(data, Cache.open()).digests() == READINGS[file]["digests"]
