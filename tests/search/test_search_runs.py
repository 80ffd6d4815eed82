"""Whole searches of a tiny model, in this process."""

import errno
import json
import math
import pickle
import shutil
import signal
import statistics
from pathlib import Path

import pytest
import torch
import yaml

import nlptrials
from nlptrials.analysis import outcome
from nlptrials.config.experiment import load_experiment
from nlptrials.engines import local
from nlptrials.search import record, start
from nlptrials.search.job import Job
from nlptrials.search.trials import work
from nlptrials.search.workers import share_devices
from nlptrials.training import publishing
from support.full_disk import no_file_over
from support.searches import WEIGHTS, choices, grid, outcomes, searching
from support.tiny import as_sentence_encoder


def saved(tmp_path, config):
    path = tmp_path / "search.yaml"
    path.write_text(yaml.safe_dump(config, sort_keys=False))
    return path


def test_the_winner_is_the_best_trial_at_its_best_step(config, tmp_path, monkeypatch, cli):
    tests_scored, score_test = [], outcome.score_test
    monkeypatch.setattr(outcome, "score_test", lambda *a: tests_scored.append(1) or score_test(*a))
    # The first trial overfits its 16 rows, so its best step is not its last. The second is worse.
    config["data"] |= {"test": 0.1, "max_train_rows": 16}
    search = grid(
        config, learning_rate=choices(1e-2, 5.0), num_training_steps=40, validation_interval=8
    )
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    out = tmp_path / "out"
    result = nlptrials.run(search, out=out)

    first, last = (trial["metrics"]["loss"] for trial in result["trials"])
    assert first < last and result["search"]["best_trial"] == 1
    assert result["best_step"] < result["steps"] == 40
    assert (
        result["metrics"]["loss"] == first == min(v["metrics"]["loss"] for v in result["history"])
    )
    rows = [json.loads(line) for line in (out / "predictions.jsonl").read_text().splitlines()]
    answers = nlptrials.load(out).predict([row["text"] for row in rows], logits=True)
    logits = torch.tensor([answer["logits"] for answer in answers])
    gold = torch.tensor([result["schema"]["labels"].index(row["gold"]) for row in rows])
    assert torch.nn.functional.cross_entropy(logits, gold).item() == pytest.approx(first, abs=1e-4)
    assert list(out.rglob("*.safetensors")) == [out / WEIGHTS]
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]

    assert nlptrials.run(search, out=out) == result
    assert len(tests_scored) == 1 and "loss" in result["test_metrics"]
    changed = cli("run", saved(tmp_path, search), "hyperparameters.dropout=0.3", "--out", out)
    assert changed.code == 2 and "different config" in changed.err


def test_asha_stops_at_rungs_and_best_yaml_repeats_its_winner(config, tmp_path, monkeypatch):
    out, train, models = tmp_path / "out", local.train, []

    def counting(*arguments, **options):
        models.append(len(list(out.rglob("model.safetensors"))))
        return train(*arguments, **options)

    asha = {"name": "adaptive_asha", "mode": "aggressive", "divisor": 2, "max_trials": 6}
    asha |= {"time_metric": "batches", "max_time": 14}
    rates = {"type": "log", "base": 10, "minval": -4, "maxval": -2}
    with monkeypatch.context() as patch:
        patch.setattr(local, "train", counting)
        result = nlptrials.run(searching(config, asha, learning_rate=rates), out=out)
    assert models == [0, 1, 1, 1, 1, 1]

    seen = {3: [], 7: []}  # Determined's rule again, from each trial's own history.
    for trial in result["trials"]:
        history = json.loads((out / f"trials/{trial['number']}/result.json").read_text())["history"]
        losses, end = {entry["step"]: entry["metrics"]["loss"] for entry in history}, 14
        for rung, scores in seen.items():
            scores.append(losses[rung])
            if sorted(scores).index(losses[rung]) >= max(len(scores) // 2, 1):
                end = rung
                break
        assert (trial["steps"], trial["status"]) == (end, "completed" if end == 14 else "stopped")
    assert result["search"]["steps"] == sum(trial["steps"] for trial in result["trials"]) < 6 * 14

    again = nlptrials.run(out / "best.yaml", out=tmp_path / "again")
    assert again["history"] == result["history"] and "trials" not in again
    assert (tmp_path / "again" / WEIGHTS).read_bytes() == (out / WEIGHTS).read_bytes()
    page = (out / "report.html").read_text()
    for trial in result["trials"]:
        assert f"trial {trial['number']}: {trial['status']} at step {trial['steps']}" in page
    assert "Best loss by learning_rate" in page


def test_best_yaml_keeps_the_schedule_of_a_trial_that_was_cut_short(config, tmp_path):
    search = grid(config, learning_rate=choices(1e-3, 3e-3), epochs=2, num_training_steps=None)
    search["searcher"]["max_length"] = {"batches": 4}
    result = nlptrials.run(search, out=tmp_path / "out")
    again = nlptrials.run(tmp_path / "out/best.yaml", out=tmp_path / "again")
    assert again["steps"] == 4 and again["train_loss"] == result["train_loss"]


def test_seeds_are_headlined_as_mean_and_spread(config, tmp_path, cli):
    out = tmp_path / "out"
    printed = cli("run", saved(tmp_path, grid(config, seed=choices(0, 1, 2))), "--out", out)
    result = json.loads((out / "result.json").read_text())
    losses = [trial["metrics"]["loss"] for trial in result["trials"]]
    assert len(set(losses)) == 3
    spread = f"{statistics.mean(losses):.4f} ± {statistics.stdev(losses):.4f}"
    assert spread in printed.out.partition("grid search")[0]
    assert spread in (out / "report.html").read_text()
    kept = {(out / f"trials/{number}/predictions.jsonl").read_text() for number in (1, 2, 3)}
    assert len(kept) == 3
    whole, single = cli("compare", out, out / "trials/2", "--json").json["runs"]
    assert (whole["seeds"], whole["mean"]) == (3, pytest.approx(statistics.mean(losses)))
    assert (single["seeds"], single["mean"]) == (1, pytest.approx(losses[1]))


def test_a_failed_or_diverged_trial_is_recorded_and_the_search_goes_on(config, tmp_path):
    search = grid(config, max_seq_length=choices(9999, 32), learning_rate=choices(1e30, 1e-3))
    result = nlptrials.run(search, out=tmp_path)
    assert [trial["status"] for trial in result["trials"]] == [*["failed"] * 3, "completed"]
    assert "at most 512" in result["trials"][0]["error"]
    assert "Lower hyperparameters.learning_rate" in result["trials"][1]["error"]
    assert result["status"] == "completed" and result["search"]["best_trial"] == 4
    assert "at most 512" in (tmp_path / "report.html").read_text()


def test_a_search_whose_trials_all_fail_says_so(config, tmp_path):
    with pytest.raises(nlptrials.RunFailed, match="All 2 trials failed"):
        nlptrials.run(grid(config, learning_rate=choices(1e30, 1e31)), out=tmp_path)
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["status"] == "failed" and len(result["trials"]) == 2
    assert "All 2 trials failed" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["data.label=missing"], "missing"),
        (["hyperparameters.max_seq_length=9999"], "at most 512"),
        (["searcher.metric=pearson"], "does not report"),
        (["--sampler", "tpe"], "grid search visits every point"),
        (["--device", "abacus"], "--device abacus"),
    ],
)
def test_a_mistake_in_every_trial_starts_none(config, tmp_path, cli, arguments, message):
    path = saved(tmp_path, grid(config, seed=choices(0, 1)))
    refused = cli("run", path, *arguments, "--out", tmp_path / "out")
    assert refused.code == 2 and message in refused.err
    assert not (tmp_path / "out").exists()


def test_damaged_weights_stop_the_search_at_its_first_trial(config, tmp_path, cli, tiny):
    model = Path(shutil.copytree(tiny("bert"), tmp_path / "model"))
    (model / "model.safetensors").write_bytes(b"not weights")
    path = saved(tmp_path, grid(config, seed=choices(0, 1), model_name_or_path=str(model)))
    refused = cli("run", path, "--out", tmp_path / "out")
    assert refused.code == 2 and "Trial 2" not in refused.err
    fix = f"hyperparameters.model_name_or_path={tiny('bert')}"
    assert cli("run", path, fix, "--out", tmp_path / "out").code == 0


@pytest.mark.parametrize("trouble", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space")])
def test_a_search_that_stops_before_it_records_a_trial_does_not_train_it_again(
    config, tmp_path, monkeypatch, trouble
):
    train = local.train

    def failing(experiment, folder, **options):
        result = train(experiment, folder, **options)
        if folder.name == "2":
            raise trouble
        return result

    search = grid(config, seed=choices(0, 1, 2))
    with monkeypatch.context() as patch, pytest.raises(type(trouble)):
        patch.setattr(local, "train", failing)
        nlptrials.run(search, out=tmp_path)
    before = [(tmp_path / f"trials/{number}/result.json").read_text() for number in (1, 2)]
    result = nlptrials.run(search, out=tmp_path)
    assert [trial["status"] for trial in result["trials"]] == ["completed"] * 3
    assert before == [(tmp_path / f"trials/{number}/result.json").read_text() for number in (1, 2)]


def test_a_disk_that_is_full_for_one_trial_costs_the_search_no_trial(
    config, tmp_path, monkeypatch, cli
):
    train = local.train

    def full_for_the_second(plan, folder, **options):
        with no_file_over(50_000 if folder.name == "2" else 10**9):
            return train(plan, folder, **options)

    search = saved(tmp_path, grid(config, seed=choices(1, 0), num_training_steps=2))
    with monkeypatch.context() as patch:
        patch.setattr(local, "train", full_for_the_second)
        full = cli("run", search, "--out", tmp_path / "out")
    assert full.code == 1 and "If the disk is full, free some space" in full.err
    result = cli("run", search, "--out", tmp_path / "out", "--json").json
    assert [trial["status"] for trial in result["trials"]] == ["completed"] * 2


def test_a_worker_reads_the_data_once_and_the_next_notices_a_change(config, tmp_path, monkeypatch):
    data, train = Path(shutil.copy(config["data"]["train"], tmp_path)), local.train
    original, config["data"]["train"] = data.read_bytes(), str(data)

    def editing(*arguments, **options):
        result = train(*arguments, **options)
        data.write_bytes(original.replace(b" the ", b" a "))
        return result

    search = grid(config, seed=choices(0, 1))
    untouched = nlptrials.run(search, out=tmp_path / "untouched")
    monkeypatch.setattr(local, "train", editing)
    assert outcomes(nlptrials.run(search, out=tmp_path / "out")) == outcomes(untouched)

    data.write_bytes(original)
    monkeypatch.setattr(start, "run_here", lambda jobs: editing_then_work(jobs[0]))

    def editing_then_work(job):
        data.write_bytes(original.replace(b" the ", b" a "))
        work(pickle.loads(pickle.dumps(job)), 0)  # As another process is sent it.

    with pytest.raises(nlptrials.UserError, match="data changed"):
        nlptrials.run(search, out=tmp_path / "apart")


@pytest.mark.parametrize("probe", [False, True])
def test_a_trial_that_cannot_win_writes_no_model(config, tmp_path, monkeypatch, probe):
    written, save = [], publishing.save_model
    monkeypatch.setattr(publishing, "save_model", lambda *a: written.append(a[0]) or save(*a))
    search = grid(config, learning_rate=choices(1e-6, 3e-3, 1e-5, 1e-4), validation_interval=3)
    if probe:
        settings = {"probe": True, "epochs": 0, "max_seq_length": choices(6, 64, 4, 5)}
        search = searching(config, {"name": "grid"}, **settings, learning_rate=None)
        search["data"]["folds"] = False
    result = nlptrials.run(search, out=tmp_path)
    losses = [trial["metrics"]["loss"] for trial in result["trials"]]
    leaders = [str(n) for n, loss in enumerate(losses, 1) if loss == min(losses[:n])]
    assert len(leaders) < 4
    assert sorted({path.relative_to(tmp_path).parts[1] for path in written}) == leaders
    for trial in result["trials"]:  # Each still has the predictions of its best step.
        lines = (tmp_path / f"trials/{trial['number']}/predictions.jsonl").read_text().splitlines()
        rows = list(map(json.loads, lines))
        loss = statistics.fmean(-math.log(row["probabilities"][row["gold"]]) for row in rows)
        assert loss == pytest.approx(trial["metrics"]["loss"], abs=1e-4)


def test_each_model_of_a_search_gets_the_recipe_of_its_own_run(config, tiny, tmp_path):
    models = [tiny("bert"), as_sentence_encoder(tiny("bert"), tmp_path / "encoder")]
    plain = {"data": config["data"] | {"max_train_rows": 40}, "searcher": {"metric": "loss"}}
    overrides = {"hyperparameters.model_name_or_path": choices(*models), "searcher.name": "grid"}
    result = nlptrials.run(plain, overrides, tmp_path / "out")
    for trial, model in zip(result["trials"], models, strict=True):
        own = {"hyperparameters.model_name_or_path": model}
        alone = nlptrials.run(plain, own, tmp_path / str(trial["number"]))
        assert trial["hyperparameters"] == alone["hyperparameters"]
        assert trial["metrics"] == alone["metrics"]
    assert [trial["hyperparameters"]["probe"] for trial in result["trials"]] == [False, True]


def test_a_running_search_shows_its_standing_and_ends_with_what_mattered(
    config, tmp_path, monkeypatch, cli
):
    out, train, pages = tmp_path / "out", local.train, []

    def looking(*arguments, **options):
        pages.append((out / "report.html").read_text())
        return train(*arguments, **options)

    monkeypatch.setattr(local, "train", looking)
    monkeypatch.setattr(record, "SECONDS_BETWEEN_REPORTS", -1)
    space = {"learning_rate": choices(1e-6, 1e-5, 1e-3, 3e-3), "weight_decay": choices(0, 0.01)}
    printed = cli("run", saved(tmp_path, grid(config, **space)), "--out", out)
    result = json.loads((out / "result.json").read_text())

    losses = [trial["metrics"]["loss"] for trial in result["trials"][:5]]
    best = losses.index(min(losses)) + 1
    line = (
        f"5 of 8 trials have ended. The best so far is trial {best}, with loss {min(losses):.4f}."
    )
    assert f"{line} About " in printed.err
    assert "5 of 8 trials" in pages[5] and f"Trial {best} leads so far" in pages[5]
    assert " s left." in pages[5] and 'http-equiv="refresh"' in pages[5]

    shares = result["search"]["importance"]
    assert shares["learning_rate"] > 0.9 and sum(shares.values()) == pytest.approx(1, abs=1e-3)
    assert f"What mattered: learning_rate {shares['learning_rate']:.0%}" in printed.out
    page = (out / "report.html").read_text()
    assert "Which settings mattered" in page and "refresh" not in page
    assert "seconds_left" not in result["search"]


def test_each_family_in_a_search_keeps_its_own_defaults(config, tmp_path):
    search = grid(config, model_type=choices("bert", "lstm"), learning_rate=None)
    result = nlptrials.run(search, out=tmp_path)
    bert, lstm = (trial["hyperparameters"]["learning_rate"] for trial in result["trials"])
    assert bert < lstm
    assert "learning_rate" not in (tmp_path / "experiment.yaml").read_text()
    assert nlptrials.run(tmp_path / "experiment.yaml", out=tmp_path) == result


@pytest.mark.parametrize(
    ("device", "slots", "workers", "expected"),
    [
        ("auto", 2, 2, [("cuda:0", 2), ("cuda:2", 2)]),
        ("cuda:1", 1, 3, [("cuda:1", 1), ("cuda:2", 1), ("cuda:3", 1)]),
        ("cuda", None, 2, [("cuda:0", 2), ("cuda:2", 2)]),
        ("cpu", None, 9, [("cpu", 1)] * 3),
        ("cuda", 2, 3, [("cuda:0", 2), ("cuda:2", 2), ("cuda:0", 2)]),
        ("cuda:3", None, 3, [("cuda:3", 1)] * 3),
        ("cuda:2", None, 3, [("cuda:2", 1), ("cuda:3", 1), ("cuda:2", 1)]),
        ("cuda", 5, 1, None),
    ],
)
def test_workers_share_gpus_only_when_there_are_too_few(
    config, monkeypatch, device, slots, workers, expected
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    search = grid(config, seed=choices(0, 1, 2)) | {"resources": {"slots_per_trial": 8}}
    job = Job(load_experiment(search), Path(), "loss", "random", device, slots, {}, {})
    if expected is None:
        with pytest.raises(nlptrials.UserError, match="needs 5 GPUs"):
            share_devices(job, workers)
    else:
        assert [(share.device, share.slots) for share in share_devices(job, workers)] == expected
