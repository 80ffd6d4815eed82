"""Runs on a real Ray of two nodes, with one CPU each, which support/with_clusters.sh starts."""

import os
import signal

import psutil
import pytest

import nlptrials
from support import clusters
from support.clusters import (
    ASHA,
    GRID,
    NO_DROPOUT,
    assert_as_local,
    assert_twelve_trials,
    ledger,
    until,
)
from support.training import started, write_config

# Never the RAY_ADDRESS of the machine, which may be that of a cluster in use.
ADDRESS = os.environ.get("NLPTRIALS_TEST_RAY")
pytestmark = pytest.mark.skipif(not ADDRESS, reason="no Ray: see tests/support/with_clusters.sh")
gate = clusters.gate


@pytest.fixture(autouse=True)
def no_task_is_left(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", ADDRESS)
    yield
    import ray

    with ray.init(ADDRESS, logging_level="ERROR"):
        until(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"])


def test_a_grid_runs_on_shipped_code_and_survives_a_killed_command(gate, tmp_path, cli):
    config, out = gate.config(GRID), tmp_path / "out"
    file = write_config(tmp_path / "grid.yaml", config)
    command = ("run", file, "--engine", "ray", "--workers", 2, "--out", out, "--json")
    gate.close()
    with started("-m", "nlptrials", *command) as first:
        assert any("submitted to Ray" in line for line in first.stderr)
        hidden = gate.plugin.rename(gate.plugin.with_suffix(".hidden"))
        assert all("py_modules" in note for note in gate.waiting(2))
        first.kill()
    workers = [int(file.name.partition("-")[2]) for file in gate.folder.glob("waiting-*")]
    until(lambda: not any(map(psutil.pid_exists, workers)))
    hidden.rename(gate.plugin)
    gate.open()
    assert_as_local(config, cli(*command).json, tmp_path / "local")


def test_a_search_grows_and_keeps_to_a_time_limit(gate, tmp_path):
    clusters.assert_grows_and_keeps_to_a_time_limit(gate, tmp_path, engine="ray")


def test_two_ranks_go_on_after_a_diverged_trial_and_end_at_one_ranks_loss(gate, tmp_path):
    rates = {"hyperparameters.learning_rate": {"type": "categorical", "vals": [1e38, 0.02]}}
    config = gate.config(GRID | NO_DROPOUT | rates)
    two = nlptrials.run(config, out=tmp_path / "two", engine="ray", slots=2)
    one = nlptrials.run(config, out=tmp_path / "one")
    assert [trial["status"] for trial in two["trials"]] == ["failed", "completed"]
    assert "training stopped" in (error := two["trials"][0]["error"]) and "worker-0.log" in error
    assert not any(trial["restarts"] for trial in ledger(tmp_path / "two"))
    assert two["compute"]["ranks"] == 2
    assert two["metrics"]["loss"] == pytest.approx(one["metrics"]["loss"], rel=1e-5)


def test_ranks_refuse_to_share_their_work_in_a_folder_that_others_can_write(gate, tmp_path):
    (private := tmp_path / f"out/.engine/private-{os.getuid()}").mkdir(parents=True)
    private.chmod(0o770)
    with pytest.raises(nlptrials.UserError, match="is open to other users"):
        nlptrials.run(gate.config(), out=tmp_path / "out", engine="ray", slots=2)


def test_asha_has_twelve_trials_after_the_loss_of_a_node(gate, tmp_path):
    """It comes last, as the node stays lost."""

    def lose_a_node():
        gate.waiting(2)
        os.kill(int(os.environ["NLPTRIALS_TEST_RAY_PID"]), signal.SIGUSR1)
        until(lambda: any(trial["restarts"] for trial in ledger(tmp_path / "out")))

    with gate.meanwhile(lose_a_node):
        result = nlptrials.run(gate.config(ASHA), out=tmp_path / "out", engine="ray", workers=2)
    assert_twelve_trials(result)
    assert sum(trial["restarts"] for trial in ledger(tmp_path / "out")) == 1
