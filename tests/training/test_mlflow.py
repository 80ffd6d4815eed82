"""The real MLflow client, on a SQLite store, and on loopback ports that give no answer."""

import signal
import socket
import sys
import threading

import pytest

import nlptrials
from nlptrials.training.callbacks import Run
from nlptrials.training.tracking import outbox
from support.training import changed, losses
from support.watching import GRID, STEPS, Watcher, small

pytestmark = pytest.mark.usefixtures("loopback_only")


@pytest.fixture(scope="module", autouse=True)
def no_telemetry():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("DO_NOT_TRACK", "true")
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        yield


@pytest.fixture
def config(config, tmp_path):
    return changed(small(config, tmp_path), callbacks=["mlflow"]) | {"name": "tickets"}


@pytest.fixture
def client(tmp_path_factory, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path_factory.getbasetemp()}/ml.db")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", tmp_path.name)
    client = MlflowClient()
    client.runs = lambda: client.search_runs(
        [client.get_experiment_by_name(tmp_path.name).experiment_id]
    )
    return client


def curve(client, run, name):
    points = client.get_metric_history(run.info.run_id, name)
    return sorted((point.step, point.value) for point in points)


def test_a_resumed_run_goes_on_in_the_same_mlflow_run(config, client, tmp_path):
    ctrl_c = Watcher(lambda event, *_: event == "validation" and signal.raise_signal(signal.SIGINT))
    config = changed(config, {"test": 0.2}, global_batch_size=12)
    with pytest.raises(KeyboardInterrupt):
        nlptrials.run(config, out=tmp_path / "run", callbacks=[ctrl_c])
    assert [run.info.status for run in client.runs()] == ["KILLED"]
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    result = nlptrials.run(config, {"hyperparameters.checkpoint_interval": 5}, moved)
    [run] = client.runs()
    assert (run.info.run_name, run.info.status) == ("tickets", "FINISHED")
    assert curve(client, run, "train/loss") == list(enumerate(losses(result), 1))
    scores = [(each["step"], each["metrics"]["loss"]) for each in result["history"]]
    assert curve(client, run, "validation/loss") == scores
    assert run.data.metrics["test/loss"] == result["test_metrics"]["loss"]
    assert run.data.params["learning_rate"] == "0.003"


def test_trials_are_nested_in_their_search_and_folds_in_their_trial(config, client, tmp_path):
    folds = {"data.folds": 2, "data.validation": None, "hyperparameters.epochs": 0.5}
    result = nlptrials.run(config, GRID | folds, tmp_path / "run")
    runs = {run.info.run_id: run for run in client.runs()}

    def path(run):
        parent = run.data.tags.get("mlflow.parentRunId")
        return f"{path(runs[parent])}/{run.info.run_name}" if parent else ""

    named = {path(run): run for run in runs.values()}
    trials = [f"/trial {n}{fold}" for n in (1, 2) for fold in ("", "/fold 1", "/fold 2")]
    assert sorted(map(path, runs.values())) == ["", "/final model", *trials]
    assert {run.info.status for run in runs.values()} == {"FINISHED"}
    for trial in result["trials"]:
        logged = named[f"/trial {trial['number']}"].data
        assert logged.params["seed"] == str(trial["hyperparameters"]["seed"])
        assert logged.metrics["best/loss"] == trial["metrics"]["loss"]
    assert named[""].data.tags["nlptrials.best_trial"] == str(result["search"]["best_trial"])


def test_an_interrupted_search_leaves_no_run_running(config, client, tmp_path):
    ctrl_c = Watcher(lambda event, *_: event == "step" and signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        nlptrials.run(config, GRID, tmp_path / "run", callbacks=[ctrl_c])
    assert [run.info.status for run in client.runs()] == ["KILLED", "KILLED"]


@pytest.mark.parametrize("hangs", [False, True])
def test_a_tracker_that_is_down_neither_ends_nor_holds_up_a_run(
    config, tmp_path, monkeypatch, capsys, hangs
):
    monkeypatch.setattr(outbox, "SECONDS_TO_WAIT", 0.2)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if hangs:  # It accepts, and MLflow would wait two minutes for each answer.
            port.listen()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port.getsockname()[1]}")
        result = nlptrials.run(config, out=tmp_path / "run")
        senders = [thread for thread in threading.enumerate() if thread.name == "mlflow"]
        assert senders or not hangs  # The run is over, and its first request is not.
    for thread in senders:
        thread.join()
    assert (result["status"], result["steps"]) == ("completed", STEPS)
    assert "warning: MLflow has not logged all of this run" in capsys.readouterr().err


def test_what_a_tracker_missed_is_sent_once_it_is_back(client, monkeypatch):
    from nlptrials.training.tracking.callback import MLflow

    log_batch, failed = type(client).log_batch, threading.Event()

    def flaky(self, run_id, metrics=(), **rest):
        if metrics and not failed.is_set():
            failed.set()
            raise ConnectionError("down")
        return log_batch(self, run_id, metrics=metrics, **rest)

    monkeypatch.setattr(type(client), "log_batch", flaky)
    monkeypatch.setattr(outbox, "SECONDS_BETWEEN_SENDS", 0.01)
    callback, run = MLflow(), Run("id", "name", None, "f1", {})
    callback.on_validation(run, 1, {"f1_Q&A": 0.25})
    assert failed.wait(60)
    callback.on_validation(run, 2, {"f1_Q&A": 0.5})
    callback.close()
    assert curve(client, *client.runs(), "validation/f1_Q_A") == [(1, 0.25), (2, 0.5)]


def test_without_mlflow_the_error_names_the_extra(config, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    monkeypatch.delitem(sys.modules, "nlptrials.training.tracking.client", raising=False)
    with pytest.raises(nlptrials.UserError, match=r"pip install 'nlptrials\[mlflow\]'"):
        nlptrials.run(config, out=tmp_path / "run")
