"""Runs on a real Slurm of two nodes with no sacct, which support/with_clusters.sh starts."""

import os
import signal
import subprocess
from pathlib import Path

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

# Never the SLURM_CONF of the machine, which may be that of a cluster in use.
CONF = os.environ.get("NLPTRIALS_TEST_SLURM")
pytestmark = pytest.mark.skipif(not CONF, reason="no Slurm: see tests/support/with_clusters.sh")
gate = clusters.gate


def slurm(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()


def jobs():
    return sorted(slurm("squeue", "--noheader", "--format=%i"))


@pytest.fixture(autouse=True)
def no_job_is_left(monkeypatch):
    monkeypatch.setenv("SLURM_CONF", CONF)
    yield
    if left := jobs():
        slurm("scancel", *left)
        until(lambda: not jobs())
    assert not left


def test_a_grid_survives_a_killed_command_a_cancel_and_a_requeue(gate, tmp_path, cli):
    config, out = gate.config(GRID), tmp_path / "out"
    file = write_config(tmp_path / "grid.yaml", config)
    command = ("run", file, "--engine", "slurm", "--workers", 2, "--out", out, "--json")
    gate.close()
    with started("-m", "nlptrials", *command) as first:
        gate.waiting(2)
        first.kill()
    cancelled, requeued = jobs()
    assert "in use by the workers" in cli("run", file, "--out", out).err
    slurm("scancel", cancelled)
    slurm("scontrol", "requeue", requeued)
    until(lambda: cancelled not in jobs())
    gate.open()
    again = cli(*command)
    assert f"Picking up Slurm job {requeued}" in again.err
    assert again.err.count("is Slurm job") == 1
    assert_as_local(config, again.json, tmp_path / "local")


def test_a_search_grows_and_keeps_to_a_time_limit(gate, tmp_path):
    clusters.assert_grows_and_keeps_to_a_time_limit(gate, tmp_path, engine="slurm")


def test_jobs_that_are_still_queued_when_the_time_is_up_are_cancelled(gate, tmp_path):
    options = {"engine": "slurm", "workers": 2, "sbatch": ["--hold"], "time_limit": "8s"}
    with pytest.raises(nlptrials.RunFailed, match="before any trial had a model"):
        nlptrials.run(gate.config(GRID), out=tmp_path / "out", **options)
    assert not jobs()


def test_asha_has_twelve_trials_after_a_cancel_and_a_preemption(gate, tmp_path, capsys):
    def trouble():
        gate.waiting(2)
        slurm("scancel", jobs()[0])
        urgent = ("--partition=urgent", "--nodes=2", "--exclusive", f"--output={os.devnull}")
        slurm("sbatch", "--wait", *urgent, "--wrap=true")

    with gate.meanwhile(trouble):
        result = nlptrials.run(gate.config(ASHA), out=tmp_path / "out", engine="slurm", workers=2)
    assert_twelve_trials(result)
    assert not any(trial["restarts"] for trial in ledger(tmp_path / "out"))
    assert "worker was stopped. It resumes" in capsys.readouterr().err


def test_ranks_on_two_nodes_outlast_the_time_limit_and_end_at_one_ranks_loss(gate, tmp_path):
    def time_limit():
        assert sorted(note.split()[1] for note in gate.waiting(2)) == ["node1", "node2"]
        [job] = jobs()
        assert slurm("squeue", "--noheader", "--format=%l") == ["20:00"]
        slurm("scancel", "--signal=USR2", job)  # As Slurm does 90 seconds before the limit.
        until(lambda: "Restarts=1" in slurm("scontrol", "show", "job", job))

    section = {"slurm": {"slots_per_node": 1, "sbatch_args": ["-t 20"]}}
    config, out = gate.config(NO_DROPOUT | section), tmp_path / "two"
    with gate.meanwhile(time_limit):
        two = nlptrials.run(config, out=out, engine="slurm", slots=2)
    one = nlptrials.run(config, out=tmp_path / "one")
    assert (two["status"], two["compute"]["ranks"]) == ("completed", 2)
    assert "Resuming from step 6" in (out / "logs" / "worker-0.log").read_text()
    assert two["metrics"]["loss"] == pytest.approx(one["metrics"]["loss"], rel=1e-5)


def test_folds_go_on_while_the_command_is_detached(gate, tmp_path):
    config = gate.config({"data.folds": 2, "data.validation": None})
    out = tmp_path / "out"
    assert nlptrials.run(config, out=out, engine="slurm", detach=True)["status"] == "running"
    until(lambda: not jobs())
    result = nlptrials.run(config, out=out, engine="slurm")
    assert len(list(out.glob(".engine/private-*/*_submission.sh"))) == 1
    assert result["folds"] == nlptrials.run(config, out=tmp_path / "local")["folds"]


def test_ctrl_c_cancels_the_jobs(gate, tmp_path):
    def ctrl_c():
        until(lambda: len(jobs()) == 2)
        signal.raise_signal(signal.SIGINT)

    options = {"engine": "slurm", "workers": 2, "sbatch": ["--hold"]}
    with gate.meanwhile(ctrl_c), pytest.raises(KeyboardInterrupt):
        nlptrials.run(gate.config(GRID), out=tmp_path / "out", **options)
    assert not jobs()


def test_a_shells_defaults_for_slurm_hide_no_job(gate, tmp_path, monkeypatch, capsys):
    options = {"out": tmp_path / "out", "engine": "slurm", "sbatch": ["--hold"], "detach": True}
    with monkeypatch.context() as shell:
        shell.setenv("SBATCH_JOB_NAME", "mine")
        shell.setenv("SQUEUE_PARTITION", "urgent")
        for _ in range(2):
            nlptrials.run(gate.config(GRID), **options)
    [job] = jobs()
    assert f"Picking up Slurm job {job}" in capsys.readouterr().err
    slurm("scancel", job)


def test_a_workers_error_reaches_the_terminal_with_its_log(gate, tmp_path, cli):
    (gate.folder / "mistake").touch()
    command = ("run", write_config(tmp_path / "one.yaml", gate.config()), "--engine", "slurm")
    refused = cli(*command, "--out", tmp_path / "out", "--sbatch", "--partition=nowhere")
    assert refused.code == 2 and "invalid partition specified: nowhere" in refused.err
    failed = cli(*command, "--out", tmp_path / "out")
    assert failed.code == 2 and "error: The plug-in refuses." in failed.err
    assert "Training" in Path(failed.err.split()[-1]).read_text()


def test_a_job_refuses_work_that_others_could_write_while_it_waited(gate, tmp_path, cli):
    file, out = write_config(tmp_path / "one.yaml", gate.config()), tmp_path / "out"

    def open_to_the_group():
        until(lambda: list(out.rglob("*_submitted.pkl")))
        [work] = out.rglob("*_submitted.pkl")
        work.parent.chmod(0o775)
        slurm("scontrol", "release", *jobs())

    with gate.meanwhile(open_to_the_group):
        refused = cli("run", file, "--engine", "slurm", "--out", out, "--sbatch", "--hold")
    assert refused.code == 2 and "is open to other users (drwxrwxr-x)" in refused.err
    assert not (out / "logs" / "worker-0.log").exists()
