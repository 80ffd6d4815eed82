"""Several ranks. Each costs a Python start-up, so a test checks several things in one launch."""

import json
import signal
import socket
from pathlib import Path

import psutil
import pytest

from nlptrials.runs.folder import RunFolder
from support.questions import made_questions
from support.tagged import made_sentences, write_conll
from support.tiny import ROOT, write_csv
from support.training import (
    LSTM,
    assert_same_run,
    changed,
    fit,
    losses,
    started,
    wait_for,
    write_config,
)

JOBS = Path(__file__).parents[1] / "support" / "rank_jobs.py"
LABELS = ("account", "billing", "delivery", "product")


def result(out):
    return json.loads((out / "result.json").read_text())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_on_ranks(ranks, jobs, tmp_path):
    """Run each job's config on the same ranks, under torchrun's variables. See rank_jobs.py."""
    (tmp_path / "jobs.json").write_text(json.dumps(jobs))
    with started(JOBS, ranks, tmp_path) as child:
        _, err = child.communicate(timeout=900)
    assert child.returncode == 0, err


@pytest.fixture
def exact(tiny, config):
    model = tiny("bert", initializer_range=0.2)
    steps = {"num_training_steps": 20, "validation_interval": 10, "global_batch_size": 8}
    return changed(config, {"max_train_rows": 17}, model_name_or_path=model, dropout=0, **steps)


def assert_agree(out, config, tmp_path):
    alone, together = fit(config, tmp_path / f"{out.name}-alone"), result(out)
    assert losses(together) == pytest.approx(losses(alone), abs=1e-4)
    assert together["metrics"] == pytest.approx(alone["metrics"], abs=1e-4)
    rows = [json.loads(line)["row"] for line in (out / "predictions.jsonl").open()]
    assert len(rows) == len(set(rows)) == alone["rows"]["validation"]


def test_two_ranks_agree_with_one_and_resume_exactly(tiny, exact, config, tmp_path):
    questions = {"train": write_csv(tmp_path / "q.csv", made_questions(24, 0.3)), "validation": 0.3}
    tags = {"train": write_conll(tmp_path / "t.conll", made_sentences(24)), "validation": 0.3}
    agreeing = {  # The last batch of an epoch has one row, so one rank has none.
        "bert": exact,
        "micro-batches": changed(exact, {"max_validation_rows": 1}, gradient_accumulation_steps=4),
        "xlnet": changed(exact, {"max_validation_rows": 5}, model_name_or_path=tiny("xlnet")),
        "lstm": changed(exact, **LSTM),
        "distilled": changed(exact, teacher=tiny("bert", LABELS), augment=1.5, alpha=0.5),
        "questions": changed(exact | {"data": questions}, max_seq_length=24),
        "tags": changed(exact | {"data": tags}, max_seq_length=8),
        "plugged": changed(
            exact, plugins=str(ROOT / "examples/parts.py"), head="mean", loss="focal"
        ),
        "own": changed(exact, plugins=str(ROOT / "examples/own_trials.py"), trial="smoothed"),
    }
    noisy = changed(config, {"max_train_rows": 30}, global_batch_size=8, epochs=3)
    jobs = [{"out": name, "config": each} for name, each in agreeing.items()]
    for name, each in {"bert": noisy, "lstm": changed(noisy, **LSTM)}.items():
        jobs.append({"out": f"{name}-whole", "config": each})
        jobs += [{"out": f"{name}-paused", "config": each, "stop": step} for step in (4, 6, None)]
    run_on_ranks(2, jobs, tmp_path)
    for name, each in agreeing.items():
        assert_agree(tmp_path / name, each, tmp_path)
    for name in ("bert", "lstm"):
        assert_same_run(tmp_path / f"{name}-whole", tmp_path / f"{name}-paused")


@pytest.mark.slow
def test_four_ranks_train_on_three_rows_and_resume_exactly(exact, config, tmp_path):
    three = changed(exact, {"max_train_rows": 3, "max_validation_rows": 5}, checkpoint_interval=10)
    noisy = changed(config, {"max_train_rows": 30}, global_batch_size=8)
    jobs = [{"out": "three", "config": three}, {"out": "whole", "config": noisy}]
    jobs += [{"out": "paused", "config": noisy, "stop": step} for step in (2, None)]
    run_on_ranks(4, jobs, tmp_path)
    assert_agree(tmp_path / "three", three, tmp_path)
    assert_same_run(tmp_path / "whole", tmp_path / "paused")


@pytest.mark.slow
def test_slots_listen_on_loopback_pause_on_ctrl_c_and_end_when_a_rank_dies(config, tmp_path):
    path = write_config(tmp_path / "long.yaml", changed(config, epochs=10_000))
    paused, failed = tmp_path / "paused", tmp_path / "failed"
    command = ("-m", "nlptrials", "run", path, "--slots", 2, "--device", "cpu", "--out")
    with started(*command, paused) as one, started(*command, failed) as other:
        for child, out in ((one, paused), (other, failed)):  # Side by side, they do not collide.
            wait_for((out / "model").exists, child)
        ranks = [psutil.Process(child.pid).children() for child in (one, other)]
        sockets = [c for rank in ranks[0] for c in rank.net_connections() if c.status == "LISTEN"]
        assert {connection.laddr.ip for connection in sockets} == {"127.0.0.1"}
        one.send_signal(signal.SIGINT)
        ranks[1][1].kill()
        said = [child.communicate(timeout=120)[1] for child in (one, other)]
    assert (one.returncode, other.returncode) == (130, 1)
    assert said[0].count("Training /") == 1
    assert result(paused)["status"] == "stopped"
    assert result(paused)["steps"] == RunFolder(paused).latest_checkpoint()[1] > 0
    assert "was killed by SIGKILL" in said[1]
    assert result(failed)["status"] == "failed"
    assert not any(rank.is_running() for rank in ranks[0] + ranks[1])


@pytest.mark.slow
def test_two_torchrun_nodes_with_their_own_caches_finish_a_run(exact, tmp_path):
    path, port = write_config(tmp_path / "config.yaml", exact), free_port()

    def node(number):
        return started(
            *("-m", "torch.distributed.run", "--nnodes", 2, "--node-rank", number),
            *("--master-addr", "127.0.0.1", "--master-port", port),
            *("-m", "nlptrials", "run", path, "--device", "cpu", "--json"),
            *("--out", tmp_path / f"node-{number}"),
            environment={"NLPTRIALS_CACHE": str(tmp_path / f"cache-{number}")},
        )

    with node(0) as chief, node(1) as worker:
        printed = [child.communicate(timeout=600) for child in (chief, worker)]
    assert (chief.returncode, worker.returncode) == (0, 0), printed
    assert json.loads(printed[0][0])["compute"]["ranks"] == 2
    assert printed[1][0] == ""
    assert not (tmp_path / "node-1").exists()
    assert (tmp_path / "cache-1" / "tokens").is_dir()
    assert_agree(tmp_path / "node-0", exact, tmp_path)
