"""The real MLflow client, on a SQLite store, and on a loopback server that is slow or down."""

import builtins
import contextlib
import json
import os
import signal
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import pytest

import nlptrials
from nlptrials.training.callbacks import Run
from nlptrials.training.tracking.callback import MLflow
from support.tiny import ROOT
from support.training import changed, losses
from support.watching import GRID, STEPS, Watcher, small

pytestmark = pytest.mark.usefixtures("loopback_only")


@pytest.fixture(autouse=True)
def environment():
    """The callback sets defaults in the environment, which must not reach other tests."""
    variables = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
    with mock.patch.dict(os.environ, variables):
        os.environ.pop("MLFLOW_EXPERIMENT_ID", None)
        yield


class Server(ThreadingHTTPServer):
    """As much of MLflow's REST API as one run needs."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.awake = threading.Event()  # No request is answered until it is set.
        self.failures = {}  # How many times each endpoint is still to answer 503.
        self.requests = []  # The endpoint and body of each that succeeded.

    def points(self, name):
        sent = [point for _, body in self.requests for point in body.get("metrics", [])]
        return sorted((int(p["step"]), p["value"]) for p in sent if p["key"] == name)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        endpoint = self.path.partition("?")[0].rpartition("/")[2]
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.server.awake.wait()
        if self.server.failures.get(endpoint):
            self.server.failures[endpoint] -= 1
            return self.send_error(503)
        self.server.requests.append((endpoint, body))
        answers = {
            "get-by-name": {"experiment": {"experiment_id": "1"}},
            "create": {"run": {"info": {"run_id": "a" * 32, "run_name": "name"}}},
        }
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answers.get(endpoint, {})).encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.awake.set()
        server.shutdown()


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


@pytest.mark.parametrize("fails", [False, True])
def test_no_absolute_path_is_sent(config, client, tmp_path, fails):
    def fail(event, *_):
        if fails and event == "step":
            raise nlptrials.UserError(f"{tmp_path}/rows.csv, line 2: 'a row of text' is wrong.")

    model = Path(config["hyperparameters"]["model_name_or_path"])
    config = changed(config, plugins=[str(ROOT / "examples" / "parts.py")])
    with pytest.raises(nlptrials.UserError) if fails else contextlib.nullcontext():
        nlptrials.run(config, out=tmp_path / "run", callbacks=[Watcher(fail)])
    [run] = client.runs()
    values = {**run.data.params, **run.data.tags}
    assert not {key: value for key, value in values.items() if "/" in value}
    assert (values["model_name_or_path"], values["nlptrials.out"]) == (model.name, "run")
    assert run.info.status == ("FAILED" if fails else "FINISHED")


def test_a_resumed_run_keeps_the_parameters_that_it_has(client, capsys):
    for model in ("a name", "another spelling"):
        callback = MLflow()
        callback.on_end(Run("id", "name", None, "f1", {"model": model}), {"status": "completed"})
        callback.close()
    assert [run.data.params for run in client.runs()] == [{"model": "a name"}]
    assert "has not logged" not in capsys.readouterr().err


@pytest.mark.parametrize(("given", "expected"), [(None, "true"), ("false", "false")])
def test_telemetry_is_off_before_mlflow_is_imported_unless_asked_for(monkeypatch, given, expected):
    real_import, at_import = builtins.__import__, []

    def watched(name, *arguments, **options):
        if name == "mlflow":
            at_import.append(os.environ.get("MLFLOW_DISABLE_TELEMETRY"))
            raise ImportError(name)  # So that nothing is sent, whatever the setting.
        return real_import(name, *arguments, **options)

    del os.environ["MLFLOW_DISABLE_TELEMETRY"]
    if given:
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = given
    monkeypatch.delitem(sys.modules, "nlptrials.training.tracking.mlflow_client", raising=False)
    monkeypatch.setattr(builtins, "__import__", watched)
    with pytest.raises(nlptrials.UserError):
        MLflow()
    assert at_import == [expected]


@pytest.mark.parametrize("named", [False, True])
def test_an_experiments_id_chooses_it(config, client, tmp_path, monkeypatch, named):
    chosen = client.create_experiment(f"chosen in {tmp_path.name}")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", chosen)
    if not named:
        monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    nlptrials.run(config, out=tmp_path / "run")
    assert [run.info.run_name for run in client.search_runs([chosen])] == ["tickets"]


def test_an_interrupted_search_leaves_no_run_running(config, client, tmp_path):
    ctrl_c = Watcher(lambda event, *_: event == "step" and signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        nlptrials.run(config, GRID, tmp_path / "run", callbacks=[ctrl_c])
    assert [run.info.status for run in client.runs()] == ["KILLED", "KILLED"]


def test_training_goes_on_while_the_server_is_slow_and_nothing_is_lost(
    config, server, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "120")
    answered = []

    def wake_after_the_last_step(event, *_):
        if event == "step":
            answered.append(len(server.requests))
        if len(answered) == STEPS:
            server.awake.set()

    watcher = Watcher(wake_after_the_last_step)
    result = nlptrials.run(config, out=tmp_path / "run", callbacks=[watcher])
    assert answered == [0] * STEPS
    assert server.points("train/loss") == list(enumerate(losses(result), 1))
    assert server.requests[-1][1]["status"] == "FINISHED"


@pytest.mark.parametrize("hangs", [False, True])
def test_a_server_that_is_down_does_not_end_a_run(config, tmp_path, monkeypatch, capsys, hangs):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if hangs:
            port.listen()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port.getsockname()[1]}")
        result = nlptrials.run(config, out=tmp_path / "run")
    assert (result["status"], result["steps"]) == ("completed", STEPS)
    assert "warning: MLflow has not logged all of this run" in capsys.readouterr().err


def test_the_exit_waits_for_one_failure_and_not_for_one_a_step(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    server.failures["get-by-name"] = 100
    callback, run = MLflow(), Run("id", "name", None, "f1", {})
    for step in range(1, 101):
        callback.on_step(run, step, {"loss": 0.5})
    server.awake.set()
    callback.close()
    assert server.failures["get-by-name"] == 99


@pytest.mark.parametrize(("failures", "lost"), [(1, False), (3, True)])
def test_a_failed_batch_is_retried_or_reported(server, monkeypatch, capsys, failures, lost):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "0")
    server.failures["log-batch"] = failures
    server.awake.set()
    callback, run = MLflow(), Run("id", "name", None, "f1", {})
    callback.on_validation(run, 1, {"f1_Q&A": 0.25})
    callback.on_end(run, {"status": "completed"})
    callback.close()
    assert server.points("validation/f1_Q_A") == ([] if lost else [(1, 0.25)])
    assert ("has not logged all of this run" in capsys.readouterr().err) == lost
    assert server.requests[-1][1]["status"] == "FINISHED"


def test_without_mlflow_the_error_names_the_extra(config, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    monkeypatch.delitem(sys.modules, "nlptrials.training.tracking.mlflow_client", raising=False)
    with pytest.raises(nlptrials.UserError, match=r"pip install 'nlptrials\[mlflow\]'"):
        nlptrials.run(config, out=tmp_path / "run")
