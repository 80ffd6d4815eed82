"""Trials that go through `det experiment create`, the launch layer and a stand-in master."""

import json
import shutil
from pathlib import Path

import pytest

import nlptrials
from nlptrials.cli.app import main
from nlptrials.config.document import dump_document
from nlptrials.config.experiment import load_experiment
from nlptrials.engines.local import train
from nlptrials.recipe.plan import prepare
from support import cluster_check
from support.made_up import MRPC, write
from support.tiny import ROOT

WEIGHTS = Path("model", "model.safetensors")
STEPS_PER_EPOCH = 6


@pytest.fixture
def submit(tmp_path, capfd, monkeypatch):
    """Returns the stand-in's summary. Each checkpoint in it has a `folder`."""
    monkeypatch.setenv("MKL_NUM_THREADS", "1")

    def run(config, context, *options):
        capfd.readouterr()
        storage = tmp_path / "storage"
        cluster_check.main(
            [str(part) for part in (config, context, "--storage", storage, *options)]
        )
        printed = capfd.readouterr()
        summary = json.loads(printed.out) | {"log": printed.err}
        assert summary["problems"] == []
        for checkpoint in summary["checkpoints"]:
            checkpoint["folder"] = storage / checkpoint["uuid"]
        return summary

    return run


def test_the_shipped_experiment_runs_and_its_checkpoint_predicts(submit, tiny, tmp_path):
    raw = write(tmp_path / "mrpc", MRPC)
    summary = submit(
        ROOT / "experiments" / "mrpc.yaml",
        ROOT / "trials",
        "--startup-hook",
        f"--set=data.path_to_mrpc={raw}",
        f"--set=hyperparameters.model_name_or_path={tiny('bert')}",
    )
    assert [validation["step"] for validation in summary["validations"]] == [1, 2, 3]
    assert not [path for path in summary["uploaded"] if "egg-info" in path or ".pyc" in path]
    [prediction] = nlptrials.load(summary["checkpoints"][-1]["folder"]).predict(["a"], ["b"])
    assert list(prediction["probabilities"]) == ["not_equivalent", "equivalent"]


@pytest.mark.slow
def test_a_plug_in_dropped_into_the_context_travels_with_it(submit, tmp_path):
    context = shutil.copytree(ROOT / "trials", tmp_path / "trials")
    plugin = shutil.copy(ROOT / "examples" / "text_cnn.py", context)
    summary = submit(
        ROOT / "experiments" / "mrpc.yaml",
        context,
        f"--set=data.path_to_mrpc={write(tmp_path / 'mrpc', MRPC)}",
        "--set=hyperparameters.model_name_or_path=null",
        "--set=hyperparameters.plugins=[text_cnn.py]",
        "--set=hyperparameters.model_type=cnn",
    )
    model = nlptrials.load(summary["checkpoints"][-1]["folder"], plugins=[plugin]).model
    assert type(model.features).__name__ == "TextCNN"


@pytest.mark.slow
def test_a_pruned_trial_ends_at_its_rung_on_every_rank(submit, tmp_path):
    summary = submit(
        ROOT / "experiments" / "mrpc_search.yaml",
        ROOT / "trials",
        f"--set=data.path_to_mrpc={write(tmp_path / 'mrpc', MRPC)}",
        "--set=hyperparameters.model_name_or_path=null",
        "--set=hyperparameters.model_type=lstm",
        "--set=searcher.time_metric=epochs",
        "--set=searcher.max_time=16",
        *("--slots", 2, "--stop-after", 4),
    )
    assert summary["steps"] == summary["checkpoints"][-1]["step"] == 4
    assert "does not match" not in summary["log"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "slots", "pause"),
    [("bert", 2, 2), ("lstm", 1, STEPS_PER_EPOCH), ("own", 1, 2)],
)
def test_a_preempted_bundle_ends_with_the_weights_of_an_unbroken_run(
    submit, config, tmp_path, family, slots, pause
):
    config["data"] |= {"max_train_rows": 8 * STEPS_PER_EPOCH - 3, "max_validation_rows": 15}
    config["hyperparameters"] |= {"global_batch_size": 8, "epochs": 2, "dropout": 0.2}
    config["searcher"] = {"metric": "loss"}
    if family == "own":
        plugin = str(ROOT / "examples" / "own_trials.py")
        config["hyperparameters"] |= {"plugins": [plugin], "trial": "smoothed"}
    if family == "lstm":
        config["hyperparameters"] |= {"model_type": "lstm", "model_name_or_path": None}
    (tmp_path / "trial.yaml").write_text(dump_document(config))
    context = tmp_path / "context"
    assert main(["bundle", str(tmp_path / "trial.yaml"), "--out", str(context)]) == 0

    summary = submit(
        context / "experiment.yaml", context, "--slots", slots, "--preempt-after", pause
    )
    resumed_from = summary["runs"][1]["from_step"]
    assert 0 < resumed_from < 2 * STEPS_PER_EPOCH
    assert (resumed_from == STEPS_PER_EPOCH) == (pause == STEPS_PER_EPOCH)

    unbroken = train(
        prepare(load_experiment(config)), tmp_path / "run", device="cpu", slots=slots, extras=False
    ).to_json()
    assert ("confidence" in summary["validations"][-1]["metrics"]) == (family == "own")
    assert [(v["step"], v["metrics"]["loss"]) for v in summary["validations"]] == [
        (v["step"], v["metrics"]["loss"]) for v in unbroken["history"]
    ]
    last = summary["checkpoints"][-1]
    assert last["step"] == unbroken["steps"] == unbroken["best_step"] == 2 * STEPS_PER_EPOCH
    assert (last["folder"] / WEIGHTS).read_bytes() == (tmp_path / "run" / WEIGHTS).read_bytes()


@pytest.mark.slow
def test_a_probe_alone_reports_and_checkpoints_its_step_0(submit, tiny, tmp_path):
    summary = submit(
        ROOT / "experiments" / "demo.yaml",
        ROOT / "trials",
        f"--set=data.train={ROOT / 'data/sample/tickets.csv'}",
        f"--set=hyperparameters.model_name_or_path={tiny('bert')}",
        "--set=hyperparameters.epochs=0",
    )
    assert [validation["step"] for validation in summary["validations"]] == [0]
    [checkpoint] = summary["checkpoints"]
    assert nlptrials.load(checkpoint["folder"]).predict("Where is my parcel?")
