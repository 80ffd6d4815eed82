"""Experiments and checks that the tests of Slurm and of Ray share. See with_clusters.sh."""

import concurrent.futures
import contextlib
import json
import shutil
import threading
import time
import types
from pathlib import Path
from unittest import mock

import pytest

import nlptrials
from nlptrials.config.document import override
from support.searches import outcomes
from support.tiny import SAMPLE

PATIENCE = 300
_given_up = threading.Event()  # The run has failed, so what a thread waits for will not come.
SINGLE = {
    "name": "gated",
    "data": {"train": str(SAMPLE), "text": "text", "label": "label", "validation": 0.1},
    "hyperparameters": {
        "model_type": "lstm",
        "trial": "gated",
        "embedding_size": 8,
        "hidden_size": 8,
        "precision": "fp32",
        "num_training_steps": 16,
        "checkpoint_interval": 4,
        "global_batch_size": 8,
        "learning_rate": 0.02,
    },
    "searcher": {"metric": "loss"},
}
RATES = {"type": "log", "base": 10, "minval": -3, "maxval": -1}
GRID = {"searcher.name": "grid", "hyperparameters.learning_rate": RATES | {"count": 4}}
ASHA = {
    "searcher": {"name": "adaptive_asha", "metric": "loss", "mode": "aggressive", "divisor": 2}
    | {"max_trials": 12, "max_rungs": 2, "time_metric": "batches", "max_time": 16},
    "hyperparameters.learning_rate": RATES,
}
NO_DROPOUT = {"hyperparameters.dropout": 0}


class Gate:
    """Holds trials in their sixth step, so that a test can fail them there."""

    def __init__(self, folder):
        self.folder = folder
        self.plugin = Path(shutil.copy(Path(__file__).with_name("gated.py"), folder))

    def config(self, changes=()):
        return override(SINGLE, {"hyperparameters.plugins": [str(self.plugin)], **dict(changes)})

    def close(self):
        (self.folder / "closed").touch()

    def open(self):
        (self.folder / "closed").unlink(missing_ok=True)

    def waiting(self, count):
        """What each of that many processes wrote on coming to the gate."""

        def notes():
            return [note for file in self.folder.glob("waiting-*") if (note := file.read_text())]

        until(lambda: len(notes()) >= count)
        return notes()

    @contextlib.contextmanager
    def meanwhile(self, trouble):
        """Close the gate, and open it once `trouble` has run beside the block."""

        def run():
            try:
                trouble()
            finally:
                self.open()

        self.close()
        with concurrent.futures.ThreadPoolExecutor() as pool:
            future = pool.submit(run)
            try:
                yield
            except Exception:
                _given_up.set()
                raise
            finally:
                concurrent.futures.wait([future])
                _given_up.clear()
        future.result()


@pytest.fixture
def gate(tmp_path, monkeypatch):
    (folder := tmp_path / "gate").mkdir()
    monkeypatch.setenv("NLPTRIALS_TEST_GATE", str(folder))
    yield (made := Gate(folder))
    made.open()


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline and not _given_up.is_set(), "waited too long"
        time.sleep(0.2)


def assert_as_local(config, result, folder):
    """Each trial's weights, which are among its metrics, and the run folder are a local run's."""
    local = nlptrials.run(config, out=folder)
    assert outcomes(result) == outcomes(local)
    assert len({trial["metrics"]["weights"] for trial in local["trials"]}) == len(local["trials"])
    for name in ("model/model.safetensors", "predictions.jsonl", "best.yaml"):
        assert Path(result["out"], name).read_bytes() == (folder / name).read_bytes()


def assert_twelve_trials(result):
    steps = {"completed": 16, "stopped": 8}
    assert [trial["number"] for trial in result["trials"]] == list(range(1, 13))
    assert {(trial["status"], trial["steps"]) for trial in result["trials"]} == set(steps.items())
    assert len(list(Path(result["out"]).glob("trials/*/result.json"))) == 12


def ledger(out):
    return json.loads((out / "trials" / "ledger.json").read_text())["trials"]


def assert_grows_and_keeps_to_a_time_limit(gate, folder, **options):
    """Two trials, grown to four under a limit that runs out while two are held, and then ended."""
    search = {"searcher.name": "random", "hyperparameters.learning_rate": RATES}
    few, more = (gate.config(search | {"searcher.max_trials": count}) for count in (2, 4))
    out, options = folder / "out", options | {"workers": 2}
    first = nlptrials.run(few, out=out, **options)
    is_late = threading.Event()

    def run_out():
        gate.waiting(2)
        is_late.set()
        until((out / "trials" / "time-is-up").exists)

    # Only this command's clock moves on, so it is the command that has to stop the workers.
    clock = types.SimpleNamespace(time=lambda: time.time() + 86400 * is_late.is_set())
    with gate.meanwhile(run_out), mock.patch("nlptrials.search.clock.time", clock):
        cut = nlptrials.run(more, out=out, time_limit="2h", **options)
    assert [trial["status"] for trial in cut["trials"]] == [*["completed"] * 2, *["paused"] * 2]
    assert cut["metrics"] == first["metrics"] and (out / "model" / "model.safetensors").exists()
    assert_as_local(more, nlptrials.run(more, out=out, **options), folder / "local")
