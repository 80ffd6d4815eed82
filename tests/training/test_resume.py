"""A pause, a crash or a second process loses nothing."""

import errno
import json
import pickle
import signal
from pathlib import Path

import pytest
import torch

import nlptrials
from nlptrials import RunFailed, UserError
from nlptrials.config.experiment import load_experiment
from nlptrials.recipe.plan import prepare
from nlptrials.runs.folder import RunFolder
from nlptrials.training import step as update
from nlptrials.training.trial import TextTrial
from support.tiny import sample_rows, write_csv
from support.training import (
    LSTM,
    assert_same_run,
    changed,
    fit,
    last_checkpoint,
    started,
    write_config,
)

KEPT = ("steps", "best_step", "metrics", "history", "train_loss")


@pytest.fixture
def config(config):
    """Four steps an epoch, with dropout on."""
    return changed(config, {"max_train_rows": 30}, global_batch_size=8, epochs=3)


def stopped(config, out, method="train_batch", call=2, number=signal.SIGINT):
    """Run until a signal arrives during that call of that method."""
    real, calls = getattr(TextTrial, method), []

    def interrupted(self, batch, batch_idx, **arguments):
        calls.append(batch)
        if len(calls) == call:
            signal.raise_signal(number)
        return real(self, batch, batch_idx=batch_idx, **arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TextTrial, method, interrupted)
        fit(config, out)
    return json.loads((out / "result.json").read_text())


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "settings", [{}, LSTM, {"precision": "fp16"}], ids=["bert", "lstm", "fp16"]
)
@pytest.mark.parametrize(
    ("method", "call", "step"),
    [
        ("train_batch", 6, 6),
        ("train_batch", 4, 4),
        ("evaluate_batch", 2, 4),
        ("train_batch", 12, 12),
    ],
    ids=["mid-epoch", "epoch's end", "in a validation", "last step"],
)
def test_a_resumed_run_equals_an_unbroken_one(config, tmp_path, settings, method, call, step):
    config = changed(config, **settings)
    whole = fit(config, tmp_path / "whole")
    paused = stopped(config, tmp_path / "run", method, call, signal.SIGTERM)
    assert (paused["status"], paused["steps"]) == ("stopped", step)
    resumed = fit(config, tmp_path / "run")
    assert [resumed[key] for key in KEPT] == [whole[key] for key in KEPT]
    assert_same_run(tmp_path / "whole", tmp_path / "run")


def test_the_lazy_backend_resumes(config, tmp_path):
    config = changed(config, {"max_train_rows": 8, "max_validation_rows": 4}, max_seq_length=8)
    config = changed(config, backend="lazy", dropout=0, validation_interval=3)
    whole = fit(config, tmp_path / "whole")
    stopped(config, tmp_path / "run")
    assert fit(config, tmp_path / "run")["metrics"] == pytest.approx(whole["metrics"], abs=1e-6)


@pytest.mark.slow
def test_twenty_kills_at_random_moments_lose_nothing(config, tmp_path):
    config = changed(config, epochs=12, checkpoint_interval=2)
    path = write_config(tmp_path / "config.yaml", config)
    script = Path(__file__).parents[1] / "support" / "kill_often.py"
    with started(script, path, tmp_path / "run") as child:
        out, err = child.communicate(timeout=600)
    assert child.returncode == 0, err
    kills = json.loads(out)
    assert len(kills) == 20
    assert any(kill["half_written"] for kill in kills)
    assert len({kill["step"] for kill in kills}) > 5
    whole, resumed = fit(config, tmp_path / "whole"), fit(config, tmp_path / "run")
    assert [resumed[key] for key in KEPT] == [whole[key] for key in KEPT]
    assert_same_run(tmp_path / "whole", tmp_path / "run")


def test_a_full_disk_is_explained_and_the_same_command_goes_on(config, tmp_path):
    save, calls = torch.save, []

    def filling(state, path):
        calls.append(path)
        if len(calls) == 2:
            Path(path).write_bytes(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        save(state, path)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(RunFailed, match="free some space"):
        patch.setattr(torch, "save", filling)
        fit(config, tmp_path / "run")
    assert RunFolder(tmp_path / "run").latest_checkpoint()[1] == 4
    assert "error" not in fit(config, tmp_path / "run")
    fit(config, tmp_path / "whole")
    assert_same_run(tmp_path / "whole", tmp_path / "run")


def test_a_resumed_run_keeps_its_precision(config, tmp_path, monkeypatch):
    config = changed(config, precision="auto")
    monkeypatch.setattr(update, "fastest_precision", lambda device: "bf16")
    stopped(config, tmp_path)
    monkeypatch.setattr(update, "fastest_precision", lambda device: "fp32")
    assert fit(config, tmp_path)["compute"]["precision"] == "bf16"


def test_a_finished_run_is_not_trained_again(config, tmp_path):
    first = nlptrials.run(config, out=tmp_path)
    before = snapshot(tmp_path)
    assert nlptrials.run(config, out=tmp_path) == first
    assert nlptrials.run(tmp_path / "experiment.yaml", out=tmp_path) == first
    assert snapshot(tmp_path) == before


def test_experiment_yaml_repeats_the_run(config, tmp_path):
    nlptrials.run(config, out=tmp_path / "first")
    nlptrials.run(tmp_path / "first/experiment.yaml", out=tmp_path / "second")
    assert_same_run(tmp_path / "first", tmp_path / "second")


def test_another_config_or_changed_data_is_refused_and_nothing_changes(config, tmp_path):
    rows, out = sample_rows()[:40], tmp_path / "run"
    config = changed(config, {"train": write_csv(tmp_path / "rows.csv", rows)})
    stopped(config, out)
    before = snapshot(out)
    with pytest.raises(UserError, match=r"learning_rate was 0.003, and is now 0.1"):
        fit(config, out, learning_rate=0.1)
    write_csv(tmp_path / "rows.csv", [row | {"text": row["text"] + "!"} for row in rows])
    with pytest.raises(UserError, match="rows have changed"):
        fit(config, out)
    write_csv(tmp_path / "rows.csv", [row | {"label": row["label"] + "s"} for row in rows])
    with pytest.raises(UserError, match="labels have changed"):
        fit(config, out)
    assert snapshot(out) == before


def test_a_folder_in_use_is_refused(config, tmp_path):
    plan = prepare(load_experiment(config))
    with (
        RunFolder(tmp_path).claim(plan.identity()),
        pytest.raises(UserError, match="in use by another process"),
    ):
        fit(config, tmp_path)


def test_someone_elses_model_folder_is_not_overwritten(config, tmp_path):
    (tmp_path / "model").mkdir()
    with pytest.raises(UserError, match="its model would be lost"):
        fit(config, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize("name", ["trial_state.pkl", "state_dict.pth"])
def test_a_checkpoint_cannot_run_code(config, tmp_path, name):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    stopped(config, tmp_path / "run")
    (last_checkpoint(tmp_path / "run") / name).write_bytes(pickle.dumps(Trap(), protocol=2))
    with pytest.raises(UserError, match="more than plain data"):
        fit(config, tmp_path / "run")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("pattern", ["result.json", "checkpoints/*/nlptrials.json"])
def test_a_newer_format_is_refused(config, tmp_path, pattern):
    stopped(config, tmp_path)
    (path,) = tmp_path.glob(pattern)
    record = json.loads(path.read_text())
    assert record["format"] == 1
    path.write_text(json.dumps(record | {"format": 2}))
    with pytest.raises(UserError, match="Upgrade nlptrials"):
        fit(config, tmp_path)
