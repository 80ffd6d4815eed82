"""The engines' options, checks and supervision, with no cluster."""

import errno
import fcntl
import importlib.util
import os
import stat
from types import SimpleNamespace

import pytest

import nlptrials
from nlptrials import UserError
from nlptrials.config.cluster import Slurm
from nlptrials.config.experiment import load_experiment
from nlptrials.engines import private, remote, slurm, storage
from nlptrials.engines.base import Exit, start_missing, supervise
from nlptrials.errors import RunFailed
from nlptrials.recipe.plan import prepare
from support.tiny import SAMPLE
from support.training import LSTM, changed, write_config


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--engine slrum", "Did you mean slurm?"),
        ("--detach", "Add --engine slurm"),
        ("--engine ray", "needs RAY_ADDRESS"),
        ("--engine slurm --device cuda:1", "auto, cpu or cuda"),
        ("--engine slurm --sbatch -N2", "nlptrials sets -N itself"),
        ("--engine slurm --sbatch partition=gpu", "not an sbatch option"),
        ("--engine slurm --sbatch --time=1\nreboot", "not an sbatch option"),
        ('--engine slurm slurm.gpu_type="a100\\ntrue"', "slurm.gpu_type"),
        ("--engine slurm --sbatch --job=mine", "nlptrials sets --job itself"),
        ("--engine slurm --sbatch --clusters=other", "Set SLURM_CLUSTERS"),
        ("--engine slurm --slots 3 slurm.slots_per_node=2", "a multiple"),
        ("--engine slurm slurm.partition=gpu", "slurm.partition is not a setting"),
        ("--engine slurm --test", "--test runs on this machine"),
    ],
)
def test_a_mistake_in_the_options_writes_nothing(
    cli, config, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(slurm.shutil, "which", str)
    monkeypatch.setattr("nlptrials.engines.single.connect", None)
    file = write_config(tmp_path / "one.yaml", config)
    done = cli("run", file, "--out", tmp_path / "out", *arguments.split(" "))
    assert done.code == 2 and message in done.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("engine", ["slurm", "ray"])
def test_a_missing_extra_is_named(config, monkeypatch, engine):
    experiment = load_experiment(config)
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(UserError, match=rf"pip install 'nlptrials\[{engine}\]'"):
        remote.choose_cluster(experiment, engine, "auto", None, (), False)


@pytest.mark.parametrize(
    ("device", "options", "gres"),
    [
        ("auto", (), None),
        ("auto", ("-p big",), "gpu:a100:4"),
        ("auto", ("-p big", "--account=us --partition=main"), None),
        ("cpu", ("--partition big",), None),
        ("cuda", (), "gpu:a100:4"),
    ],
)
def test_a_job_asks_for_gpus_where_its_partition_has_them(
    config, tmp_path, monkeypatch, device, options, gres
):
    answers = {"sinfo": ["main* (null)", "big gpu:a100:8(S:0-1)"], "squeue": []}
    monkeypatch.setattr(slurm, "_ask", lambda command, *_: answers[command])
    monkeypatch.delenv("SBATCH_PARTITION", raising=False)
    section = Slurm(slots_per_node=4, gpu_type="a100", sbatch_args=options)
    plan = prepare(load_experiment(changed(config, **LSTM)))
    engine = slurm.SlurmEngine(remote.Cluster("slurm", device, 8, section, False), tmp_path, plan)
    with engine.connected():
        asked = engine._parameters()
    assert (asked["gres"], asked["nodes"], asked["ntasks_per_node"]) == (gres, 2, 4)
    monkeypatch.setenv("SBATCH_PARTITION", "big")  # sbatch prefers it to the options.
    assert engine._partition_has_gpus()


def test_ray_is_sent_no_secret(config, tmp_path, monkeypatch):
    ray = pytest.importorskip("ray")
    sent = {}

    def refuse(_, runtime_env, **__):
        sent.update(runtime_env["env_vars"])
        raise ConnectionError

    monkeypatch.setattr(ray, "init", refuse)
    for name in ("RAY_ADDRESS", "NLPTRIALS_MIRROR", "NLPTRIALS_API_KEY", "HF_TOKEN"):
        monkeypatch.setenv(name, "127.0.0.1:1")
    with pytest.raises(UserError, match="Check RAY_ADDRESS"):
        nlptrials.run(changed(config, **LSTM), out=tmp_path / "out", engine="ray")
    assert "NLPTRIALS_MIRROR" in sent and not {"NLPTRIALS_API_KEY", "HF_TOKEN"} & sent.keys()


@pytest.fixture
def out(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "SECONDS_BETWEEN_BEATS", 0.05)
    monkeypatch.setattr(storage, "BEATS_TO_WATCH", 10)
    storage.mark_folder(tmp_path)
    return tmp_path


def test_a_folder_of_the_same_path_that_is_not_shared_is_refused(out):
    storage.check_folder(out, storage.mark_folder(out))
    with pytest.raises(UserError, match="every node mounts at the same path"):
        storage.check_folder(out, "the submitting node's own")


def test_a_lock_that_holds_only_on_its_own_node_is_noticed(out, monkeypatch):
    with storage.present(out):
        with storage.present(out):
            assert storage.holders(out) == 2
        monkeypatch.setattr(fcntl, "flock", lambda *_: None)
        with pytest.raises(UserError, match="granted while another node holds it"):
            storage.holders(out)


def test_a_file_system_with_no_locks_is_refused(out, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with pytest.raises(UserError, match="Lustre with flock"), storage.present(out):
        pass


def test_a_killed_workers_lock_is_not_taken_for_a_broken_one(out):
    (out / storage.ENGINE / "killed.beat").write_text("17")
    assert storage.holders(out) == 0
    assert [file.name for file in (out / storage.ENGINE).iterdir()] == ["name"]


@pytest.mark.parametrize("umask", [0o002, 0o000])
def test_a_jobs_pickle_and_script_lie_where_only_the_owner_can_reach(
    config, tmp_path, monkeypatch, request, umask
):
    (commands := tmp_path / "bin").mkdir()
    for name in ("sbatch", "srun", "squeue", "sinfo", "scancel", "sacct"):
        answer = "Submitted batch job 7" if name == "sbatch" else ""
        (commands / name).write_text(f"#!/bin/sh\necho {answer}\n")
        (commands / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(commands))
    before, out = os.umask(umask), tmp_path / "out"
    request.addfinalizer(lambda: os.umask(before))
    nlptrials.run(changed(config, **LSTM), out=out, engine="slurm", device="cpu", detach=True)
    [work], [script] = out.rglob("7_*.pkl"), out.rglob("7_*.sh")
    assert out.stat().st_mode & stat.S_IWGRP
    assert {stat.filemode(file.parent.stat().st_mode) for file in (work, script)} == {"drwx------"}


@pytest.mark.parametrize("fault", ["open to other users", "another user", "a link"])
def test_a_private_folder_that_is_not_private_is_refused(out, monkeypatch, fault):
    folder = private.private_folder(out)
    if fault == "open to other users":
        folder.chmod(0o750)  # The group may be able to write the files in it.
    elif fault == "another user":
        monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    else:
        folder.symlink_to(folder.rename(out / "elsewhere"))
    with pytest.raises(UserError, match=fault), private.entering(folder):
        pass


def test_a_worker_keeps_to_the_folder_that_it_checked(out):
    folder = private.private_folder(out)
    (folder / "work").write_text("the owner's")
    with private.entering(folder) as checked:
        folder.rename(out / "aside")
        folder.mkdir()
        (folder / "work").write_text("another's")
        assert (checked / "work").read_text() == "the owner's"


def test_a_node_must_read_the_rows_that_were_submitted(config, tmp_path):
    rows = tmp_path / "rows.csv"
    rows.write_text(SAMPLE.read_text())
    plan = prepare(load_experiment(changed(config, {"train": str(rows)}, **LSTM)))
    remote._check_inputs(plan.experiment, digests := plan.digests())
    rows.write_text(SAMPLE.read_text().replace(" the ", " a "))
    with pytest.raises(UserError, match="is not what was submitted"):
        remote._check_inputs(plan.experiment, digests)
    rows.unlink()
    with pytest.raises(UserError, match=r"On the node .*rows\.csv.*at the same path"):
        remote._check_inputs(plan.experiment, digests)


def scripted(*exits):
    """An engine whose one worker ends in each of these ways in turn."""
    running, script = set(), list(exits)
    return SimpleNamespace(
        script=script,
        running=lambda: running,
        start=lambda worker, _: running.add(worker),
        wait=lambda: {running.pop(): script.pop(0)},
        cancel=running.clear,
    )


def test_preemptions_are_never_given_up_on_and_the_third_death_is(tmp_path):
    preempted, died = Exit(death="was stopped", asked=True), Exit(death="died", log=tmp_path)
    engine = scripted(*[preempted] * 5, died, died, died, Exit())
    with pytest.raises(RunFailed, match=f"died, 3 times.*{tmp_path}"):
        supervise(engine, 1, lambda _: print, lambda *_: False, lambda: False)
    assert engine.script == [Exit()]


def test_a_refused_worker_takes_the_others_with_it():
    def work_of(worker):
        if worker:
            raise UserError("Too many jobs.")

    engine = scripted()
    with pytest.raises(UserError, match="Too many"):
        start_missing(engine, 2, work_of)
    assert not engine.running()
