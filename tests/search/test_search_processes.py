"""Searches in several processes, some of which are killed. The BiLSTM is the quickest to start."""

import concurrent.futures
import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import nlptrials
from nlptrials.engines import processes
from nlptrials.engines.child import Child
from nlptrials.search.ledger import read_ledger
from nlptrials.search.queue import take
from support.searches import outcomes
from support.tiny import SAMPLE

TRIALS, PATIENCE = 4, 600
SEARCH = {
    "data": {"train": str(SAMPLE), "text": "text", "label": "label", "validation": 0.2},
    "hyperparameters": {
        "model_type": "lstm",
        "embedding_size": 8,
        "hidden_size": 8,
        "precision": "fp32",
        "num_training_steps": 24,
        "checkpoint_interval": 4,
        "global_batch_size": 8,
        "learning_rate": {"type": "log", "base": 10, "minval": -3, "maxval": -1},
    },
    "searcher": {"name": "random", "max_trials": TRIALS, "metric": "loss"},
}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    result = nlptrials.run(SEARCH, out=tmp_path_factory.mktemp("unbroken"))
    assert len(result["trials"]) == TRIALS
    return outcomes(result)


def freeze_mid_trial(parent, out):
    """Suspend a worker whose trial has a checkpoint and steps to go. Return both."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        time.sleep(0.02)
        for worker in parent.children() if any(out.glob("trials/*/result.json")) else ():
            with contextlib.suppress(psutil.Error):
                worker.suspend()
                for path in (Path(file.path) for file in worker.open_files()):
                    record = path.with_name("result.json")
                    held = path.name == ".lock" and path.parent.parent.name == "trials"
                    if (
                        held
                        and record.exists()
                        and 0 < json.loads(record.read_text())["steps"] < 20
                    ):
                        return worker, int(path.parent.name)
                worker.resume()
    pytest.fail("no worker was seen in the middle of a trial")


@pytest.mark.slow
def test_a_killed_worker_is_replaced_and_its_trial_resumes(tmp_path, unbroken):
    def kill():
        worker, number = freeze_mid_trial(psutil.Process(), tmp_path)
        worker.kill()
        return number

    with concurrent.futures.ThreadPoolExecutor() as pool:
        killed = pool.submit(kill)
        result = nlptrials.run(SEARCH, out=tmp_path, workers=2)
    restarted = [trial.number for trial in read_ledger(tmp_path) if trial.restarts]
    assert restarted == [killed.result()]
    assert outcomes(result) == unbroken


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_search_takes_its_workers_along_and_resumes(tmp_path, unbroken, number, capsys):
    # The script has no __main__ guard, and must not be run again by each worker.
    script, out = tmp_path / "script.py", tmp_path / "out"
    script.write_text(
        "import nlptrials, signal\nprint('started', flush=True)\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"nlptrials.run({SEARCH!r}, out={str(out)!r}, workers=2)"
    )
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as parent:
        try:
            frozen, _ = freeze_mid_trial(psutil.Process(parent.pid), out)
            children = psutil.Process(parent.pid).children()
            parent.send_signal(number)
            frozen.resume()
            # The workers share this pipe, so it ends only when they have all gone.
            assert parent.communicate(timeout=PATIENCE)[0].split() == [b"started"]
        finally:
            parent.kill()
    assert len(children) == 2
    status = json.loads((out / "result.json").read_text())["status"]
    assert status == ("running" if number == signal.SIGKILL else "stopped")
    done = sum(trial.status != "running" for trial in read_ledger(out))
    assert done < TRIALS

    capsys.readouterr()
    assert outcomes(nlptrials.run(SEARCH, out=out)) == unbroken
    assert capsys.readouterr().err.count("learning_rate=") == TRIALS - done


def test_a_trial_that_kills_every_worker_is_given_up(tmp_path, monkeypatch):
    def dying(work, threads):
        job, worker = work.args
        if (trial := take(job, worker)) and trial.number == 1:
            return Child(functools.partial(os._exit, 9), threads)
        if trial:
            work()
        return Child(functools.partial(os._exit, 0), threads)

    monkeypatch.setattr(processes, "Child", dying)
    result = nlptrials.run(SEARCH, {"searcher.max_trials": 2}, tmp_path, workers=2)
    assert [trial["status"] for trial in result["trials"]] == ["failed", "completed"]
    assert "exited with 9, 3 times" in result["trials"][0]["error"]


@pytest.mark.slow
def test_the_ranks_of_a_trial_share_one_draw_and_one_verdict(tmp_path):
    asha = {"name": "adaptive_asha", "metric": "loss", "mode": "aggressive", "divisor": 2}
    asha |= {"max_trials": 2, "time_metric": "batches", "max_time": 8}
    changes = {"searcher": asha, "hyperparameters.dropout": 0}
    # The second trial draws the higher rate, and has overshot at the rung.
    changes["reproducibility.experiment_seed"] = 0
    changes["hyperparameters.learning_rate"] = {
        "type": "log",
        "base": 10,
        "minval": -2,
        "maxval": 0.5,
    }
    one = nlptrials.run(SEARCH, changes, tmp_path / "one")
    two = nlptrials.run(SEARCH, changes, tmp_path / "two", slots=2)
    assert two["compute"]["ranks"] == 2
    assert [(t["status"], t["steps"]) for t in two["trials"]] == [("completed", 8), ("stopped", 4)]
    for alone, shared in zip(one["trials"], two["trials"], strict=True):
        assert shared["hyperparameters"] == alone["hyperparameters"]
        assert shared["metrics"]["loss"] == pytest.approx(alone["metrics"]["loss"], rel=1e-3)
