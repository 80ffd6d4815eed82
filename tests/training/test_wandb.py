"""The real client, offline. Its files hold the records that `wandb sync` would send."""

import json
import socket
import sys

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

import nlptrials
from support.tiny import sample_rows
from support.training import changed


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    with socket.socket() as closed:  # Nothing listens there, should the client try to connect.
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("WANDB_MODE", "offline")
        for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "NETRC"):
            monkeypatch.setenv(name, str(tmp_path / name))
        for name in ("WANDB_API_KEY", "WANDB_DIR", "WANDB_PROJECT"):
            monkeypatch.delenv(name, raising=False)
        yield
        wandb.teardown()


def records(file):
    """LevelDB's log format: blocks of 32 KiB, in which a record may be in pieces."""
    content, at, pieces = file.read_bytes(), 7, b""
    while at + 7 <= len(content):
        if (left := -at % 32768) and left < 7:
            at += left
            continue
        size, kind = int.from_bytes(content[at + 4 : at + 6], "little"), content[at + 6]
        pieces += content[at + 7 : at + 7 + size]
        at += 7 + size
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def logged(out):
    runs = {}
    for file in sorted(out.glob("wandb/offline-run-*/*.wandb")):
        own = list(records(file))
        run = next(each.run for each in own if each.HasField("run"))
        runs[run.display_name] = {
            "run": run,
            "config": values(run.config.update),
            "history": [values(each.history.item) for each in own if each.HasField("history")],
            "summary": values(item for each in own for item in each.summary.update),
            "exit": [each.exit.exit_code for each in own if each.HasField("exit")],
            "bytes": file.read_bytes(),
        }
    return runs


def test_a_search_is_a_group_with_a_run_for_each_trial(config, tmp_path):
    rates = {"type": "categorical", "vals": [1e30, 1e-3]}
    search = changed(config, callbacks=["wandb"], learning_rate=rates, num_training_steps=4)
    search |= {"name": "rates", "searcher": {"name": "grid"}}
    result = nlptrials.run(search, out=tmp_path / "out")

    runs = logged(tmp_path / "out")
    assert set(runs) == {"rates", "rates, trial 1", "rates, trial 2"}
    assert len({(each["run"].project, each["run"].run_group) for each in runs.values()}) == 1
    assert (runs["rates, trial 1"]["exit"], runs["rates, trial 2"]["exit"]) == ([1], [0])
    second = runs["rates, trial 2"]
    assert second["config"]["learning_rate"] == 1e-3
    steps = [
        (each["step"], each["train/loss"]) for each in second["history"] if "train/loss" in each
    ]
    assert steps == [(point["step"], point["loss"]) for point in result["train_loss"]]
    assert second["history"][-1]["validation/accuracy"] == result["metrics"]["accuracy"]
    assert runs["rates"]["summary"]["best/accuracy"] == result["metrics"]["accuracy"]
    assert runs["rates"]["summary"]["nlptrials.best_trial"] == "2"
    private = (config["hyperparameters"]["model_name_or_path"], sample_rows()[0]["text"])
    assert not any(text.encode() in each["bytes"] for each in runs.values() for text in private)


def test_a_client_that_fails_costs_one_warning_and_no_model(config, tmp_path, monkeypatch, capsys):
    def refusing(**_):
        raise wandb.errors.UsageError("No API key configured.")

    monkeypatch.setattr(wandb, "init", refusing)
    result = nlptrials.run(changed(config, callbacks=["wandb"], num_training_steps=2), out=tmp_path)
    assert result["status"] == "completed"
    assert capsys.readouterr().err.count("Logging to Weights & Biases failed (No API key") == 1


def test_without_the_client_the_extra_is_named(config, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "nlptrials.training.tracking.wandb_client", raising=False)
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(nlptrials.UserError, match=r"pip install 'nlptrials\[wandb\]'"):
        nlptrials.run(changed(config, callbacks=["wandb"]), out=tmp_path)
