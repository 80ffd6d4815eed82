"""Training goes on while a checkpoint is written, which counts only once it is whole."""

import errno
import json
import threading

import pytest
import torch
from determined import pytorch

from nlptrials import RunFailed
from nlptrials.runs.folder import RunFolder
from nlptrials.training import background, loop, recorder
from nlptrials.training.trial import TextTrial
from support.training import assert_same_run, changed, fit

KEPT = ("steps", "best_step", "metrics", "history", "train_loss")


@pytest.fixture
def config(config, monkeypatch):
    """Four steps an epoch. The state is copied, as it is on a GPU."""
    monkeypatch.setattr(recorder, "COPIES_STATE", ("cpu",))
    return changed(config, {"max_train_rows": 30}, global_batch_size=8, epochs=3)


def test_a_slow_write_holds_its_own_step_and_a_failed_one_is_reported(config, tmp_path):
    out, trained_on, seen = tmp_path / "run", threading.Event(), []
    step, save = TextTrial.train_batch, torch.save

    def train_batch(self, batch, epoch_idx, batch_idx):
        if batch_idx == 6:
            seen.append(RunFolder(out).latest_checkpoint())
            trained_on.set()
        return step(self, batch, epoch_idx, batch_idx)

    def slow_and_then_full(state, path):
        if state:
            assert trained_on.wait(60)
            if RunFolder(out).latest_checkpoint()[0]:
                raise OSError(errno.ENOSPC, "No space left on device")
        save(state, path)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(RunFailed, match="free some space"):
        patch.setattr(TextTrial, "train_batch", train_batch)
        patch.setattr(torch, "save", slow_and_then_full)
        fit(config, out)
    assert seen == [(None, 0)]
    failed = json.loads((out / "result.json").read_text())
    assert (failed["status"], failed["steps"], len(failed["history"])) == ("failed", 4, 1)
    assert len(list((out / "checkpoints").iterdir())) == 1
    resumed, whole = fit(config, out), fit(config, tmp_path / "whole")
    assert [resumed[key] for key in KEPT] == [whole[key] for key in KEPT]
    assert_same_run(tmp_path / "whole", out)


def test_a_failure_of_the_last_write_is_reported(config, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(RunFolder, "commit_checkpoint", full)
    with pytest.raises(OSError, match="No space"):
        fit(config, tmp_path, epochs=1)
    assert json.loads((tmp_path / "result.json").read_text())["status"] == "failed"


def test_a_subclass_callback_finds_the_checkpoint_whole(config, tmp_path, monkeypatch):
    seen = []

    class Reader(pytorch.PyTorchCallback):
        def on_checkpoint_save_start(self, checkpoint):
            assert checkpoint["models_state_dict"]

        def on_checkpoint_upload_end(self, uuid):
            seen.append(RunFolder(tmp_path).latest_checkpoint()[0] == uuid)

    class Reading(TextTrial):
        def build_callbacks(self):
            return {"reader": Reader()}

    monkeypatch.setattr(loop, "trial_class", lambda _: Reading)
    fit(config, tmp_path)
    assert seen == [True] * 3


def test_ctrl_c_does_not_leave_a_write_running(monkeypatch):
    release, done, wait = threading.Event(), [], background.futures.wait

    def interrupted(jobs):
        monkeypatch.setattr(background.futures, "wait", lambda jobs: (release.set(), wait(jobs)))
        raise KeyboardInterrupt

    monkeypatch.setattr(background.futures, "wait", interrupted)
    writer = background.Background()
    writer.start(lambda: done.append(release.wait(60)))
    writer.wait()
    assert done == [True]
