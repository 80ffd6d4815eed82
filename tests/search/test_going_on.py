"""A search that is given more trials, or that a time limit has ended."""

import datetime
import json
import shutil
import signal
import types

import pytest

import nlptrials
from nlptrials.config.duration import seconds_in
from nlptrials.engines import local
from nlptrials.search import clock
from nlptrials.search.job import Job
from nlptrials.search.ledger import read_ledger
from nlptrials.training.step import Updater
from support.searches import RATES, WEIGHTS, at_random, choices, grid, outcomes, searching
from support.training import changed, write_config

FOLDS = {"folds": 2, "validation": None}


@pytest.fixture
def trained(monkeypatch):
    """The folder of each training, as it begins."""
    names, train = [], local.train

    def noting(plan, folder, **options):
        names.append(str(folder).rpartition("/trials/")[2])
        return train(plan, folder, **options)

    monkeypatch.setattr(local, "train", noting)
    return names


@pytest.fixture
def time_runs_out(monkeypatch):
    """`time_runs_out(n)` moves the search's clock on by a day in the nth step from now."""
    begin, now = Updater.begin_step, clock.time.time
    state = types.SimpleNamespace(steps=-1, ahead=0)

    def counting(updater, done):
        state.steps -= 1
        state.ahead += 86400 * (state.steps == 0)
        return begin(updater, done)

    def after(steps):
        state.steps, state.ahead = steps, 0

    monkeypatch.setattr(Updater, "begin_step", counting)
    monkeypatch.setattr(clock, "time", types.SimpleNamespace(time=lambda: now() + state.ahead))
    return after


def assert_same_search(out, other):
    one, two = (json.loads((folder / "result.json").read_text()) for folder in (out, other))
    assert outcomes(one) == outcomes(two) and one["warnings"] == two["warnings"]
    for name in (WEIGHTS, "predictions.jsonl", "best.yaml", "experiment.yaml"):
        assert (out / name).read_bytes() == (other / name).read_bytes()
    assert list(out.rglob("*.safetensors")) == [out / WEIGHTS]


def test_three_random_trials_grown_to_eight_are_eight_from_the_start(config, tmp_path, trained):
    whole = nlptrials.run(at_random(config, 8), out=tmp_path / "whole")
    best, out = whole["search"]["best_trial"], tmp_path / "grown"
    assert 1 < best <= 3  # So the winner changes once, and stays once.
    trained.clear()
    for trials in (1, 3, 8, 8):
        assert len(nlptrials.run(at_random(config, trials), out=out)["trials"]) == trials
    assert trained == list("12345678")
    assert_same_search(out, tmp_path / "whole")
    with pytest.raises(nlptrials.UserError, match="max_trials was 8, and is now 3"):
        nlptrials.run(at_random(config, 3), out=out)


def test_a_grid_gains_values_anywhere_and_loses_none(config, tmp_path, trained):
    def run(count, decays):
        space = {"learning_rate": RATES | {"count": count}, "weight_decay": choices(*decays)}
        return nlptrials.run(grid(config, **space, num_training_steps=2), out=tmp_path)

    first, grown = run(2, [0.1]), run(4, [0, 0.1])
    assert trained == list("12345678") and outcomes(grown)[:2] == outcomes(first)
    points = [trial["hyperparameters"] for trial in grown["trials"]]
    assert len({(round(p["learning_rate"], 8), p["weight_decay"]) for p in points}) == 8
    for count, decays in [(4, [0, 0.2, 0.3]), (5, [0, 0.1])]:
        with pytest.raises(nlptrials.UserError, match="different config"):
            run(count, decays)


def test_a_list_of_models_gains_one_at_its_start(config, tiny, tmp_path, trained):
    for models in ([tiny("bert")], [tiny("distilbert"), tiny("bert")]):
        search = grid(config, model_name_or_path=choices(*models), num_training_steps=2)
        result = nlptrials.run(search, out=tmp_path)
    assert [t["hyperparameters"]["model_type"] for t in result["trials"]] == ["bert", "distilbert"]
    assert nlptrials.run(search, out=tmp_path) == result and trained == ["1", "2"]


@pytest.mark.parametrize("is_late", [False, True])
def test_a_setting_that_wins_with_more_seeds_gets_its_model_again(
    config, tmp_path, monkeypatch, is_late
):
    def run(seeds, out):
        search = grid(config, learning_rate=choices(3e-3, 1e-3), seed=choices(*seeds))
        return nlptrials.run(search, out=tmp_path / out)

    begin = Updater.begin_step

    def failing(updater, done):
        settings = updater.plan.settings
        if (
            settings.seed == 1
            and settings.learning_rate == first["hyperparameters"]["learning_rate"]
        ):
            raise nlptrials.RunFailed("It diverged.")
        return begin(updater, done) if settings.seed == 0 else learning_nothing(updater, done)

    def learning_nothing(updater, done):
        rate = begin(updater, done)
        for group in updater.optimizer.param_groups:
            group["lr"] = 0.0
        return rate

    first = run([0], "grown")
    monkeypatch.setattr(Updater, "begin_step", failing)
    if is_late:  # The time is up as the last trial ends, so a trial that has a model is published.
        with monkeypatch.context() as patch:
            patch.setattr(
                Job, "is_time_up", lambda job, *_: not job.has_trials_left(read_ledger(job.out))
            )
            cut = run([0, 1], "grown")
        assert cut["search"]["ended_by"] == "time_limit" and cut["metrics"] == first["metrics"]
    grown, whole = run([0, 1], "grown"), run([0, 1], "whole")
    assert grown["search"]["best_trial"] == 3 - first["search"]["best_trial"]
    assert grown["metrics"] == whole["metrics"]
    weights = [(tmp_path / name / WEIGHTS).read_bytes() for name in ("grown", "whole")]
    assert weights[0] == weights[1]


def test_asha_grows_on_the_rungs_that_it_began_with(config, tmp_path, trained):
    def run(trials):
        asha = {"name": "adaptive_asha", "mode": "aggressive", "divisor": 2, "max_trials": trials}
        asha |= {"time_metric": "batches", "max_time": 8}
        return nlptrials.run(searching(config, asha, learning_rate=RATES), out=tmp_path)

    first, grown = run(3), run(8)  # From the start, eight would have rungs at 1, 2 and 4.
    assert outcomes(grown)[:3] == outcomes(first) and run(8) == grown
    assert {trial["steps"] for trial in grown["trials"]} == {4, 8} and trained == list("12345678")


def test_a_search_whose_trials_are_deleted_keeps_its_model(config, tmp_path):
    first = nlptrials.run(at_random(config, 2), out=tmp_path)
    shutil.rmtree(tmp_path / "trials")
    with pytest.raises(nlptrials.UserError, match="trials is gone"):
        nlptrials.run(at_random(config, 3), out=tmp_path)
    assert nlptrials.run(at_random(config, 2), out=tmp_path) == first


def test_a_time_limit_publishes_the_best_so_far_and_goes_on(config, tmp_path, time_runs_out, cli):
    search = changed(at_random(config, 4, validation_interval=3), {"test": 0.1})
    file, out = write_config(tmp_path / "search.yaml", search), tmp_path / "out"
    whole = nlptrials.run(file, out=tmp_path / "whole")
    command = ("run", file, "--out", out, "--time-limit", "2h", "--json")

    time_runs_out(2)
    assert "before any trial had a model" in cli(*command).err and not (out / "model").exists()

    time_runs_out(2)
    assert "Trial 1 is kept" in cli(*command[:-1]).out
    early = json.loads((out / "result.json").read_text())
    assert [(t["status"], t["steps"], t["best_step"]) for t in early["trials"]] == [
        ("paused", 4, 3)
    ]
    assert early["metrics"] == whole_history(tmp_path / "whole", 1)[3]
    assert "The model is trial 1's so far" in early["warnings"][-1]

    time_runs_out(2 + 6 + 1)
    cut = cli(*command).json
    assert [trial["status"] for trial in cut["trials"]] == ["completed", "completed", "paused"]
    assert (cut["status"], cut["search"]["ended_by"]) == ("completed", "time_limit")
    assert cut["metrics"]["loss"] == min(t["metrics"]["loss"] for t in whole["trials"][:2])
    assert "loss" in cut["test_metrics"] and nlptrials.load(out).predict(["Hello."])

    time_runs_out(-1)
    assert "ended_by" not in cli(*command).json["search"]
    assert_same_search(out, tmp_path / "whole")


def test_a_trial_that_is_told_to_stop_at_its_last_step_has_ended(config, tmp_path):
    class Parent(nlptrials.Callback):
        def on_validation(self, run, step, metrics):
            if step == run.steps:
                (tmp_path / clock.TIME_IS_UP).touch()
                signal.raise_signal(signal.SIGTERM)

    cut = nlptrials.run(at_random(config, 2), out=tmp_path, time_limit="2h", callbacks=[Parent()])
    assert [trial["status"] for trial in cut["trials"]] == ["completed"]


def whole_history(out, number):
    history = json.loads((out / f"trials/{number}/result.json").read_text())["history"]
    return {entry["step"]: entry["metrics"] for entry in history}


def test_with_folds_the_leader_gets_its_final_model_in_time(
    config, tmp_path, time_runs_out, trained
):
    search = changed(at_random(config, 3, num_training_steps=3), FOLDS)
    nlptrials.run(search, out=tmp_path / "whole")
    trained.clear()
    time_runs_out(2 * 3 + 1)
    cut = nlptrials.run(search, {"searcher.max_trials": 2}, tmp_path / "out", time_limit=3600)
    assert trained == ["1/folds/1", "1/folds/2", "2/folds/1", "final"]
    assert cut["search"]["best_trial"] == 1 and (tmp_path / "out" / WEIGHTS).exists()
    time_runs_out(-1)
    nlptrials.run(search, out=tmp_path / "out")
    assert_same_search(tmp_path / "out", tmp_path / "whole")


def test_the_time_that_the_end_needs_is_kept_for_it():
    limit = clock.TimeLimit(3600, clock.time.time() + 400, train_rows=1000, scored_rows=500)
    outcome = {"steps": 100, "train_seconds": 600.0, "hyperparameters": {"global_batch_size": 32}}
    ended = [clock.Trial(1, {}, {}, status="completed", score=0.5, outcome=outcome)]
    assert not limit.is_up(ended, folds=0)  # 180 s of margin, and 94 to score.
    assert limit.is_up(ended, folds=3)  # The final model takes 200 s and more.
    assert limit.is_up([], folds=0, seconds_per_row=0.5)
    assert not clock.TimeLimit(3600, clock.time.time() + 3000, 1, 500).is_up([], 0, 100.0)


def test_a_slow_first_step_is_not_taken_for_the_pace(config, tmp_path, monkeypatch):
    paces, begin, late = [], Updater.begin_step, []
    monkeypatch.setattr(Updater, "begin_step", lambda *a: late.append(1000) or begin(*a))
    slow = types.SimpleNamespace(monotonic=lambda: clock.time.monotonic() + sum(late[:1]))
    monkeypatch.setattr("nlptrials.training.loop.time", slow)
    monkeypatch.setattr(clock.TimeLimit, "is_up", lambda *arguments: paces.append(arguments[-1]))
    nlptrials.run(at_random(config, 1), out=tmp_path, time_limit="2h")
    assert 0 < max(paces) < 1000 / 6 / 32


@pytest.mark.parametrize(
    ("given", "seconds"),
    [("90s", 90), ("1h30m", 5400), ("1.5H", 5400), (60, 60), (datetime.timedelta(days=1), 86400)],
)
def test_a_time_limit_is_read_with_its_units(given, seconds):
    assert seconds_in(given) == seconds


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *((["--time-limit", text], "with its unit") for text in ("90", "1:30", "0s", "-2h", "")),
        (["--time-limit", "2h"], "applies to a search"),
        (["--time-limit", "2h", "--engine", "slurm", "--detach"], "Leave out --detach"),
    ],
)
def test_a_time_limit_that_cannot_hold_is_refused(config, tmp_path, cli, arguments, message):
    refused = cli(
        "run", write_config(tmp_path / "a.yaml", config), *arguments, "--out", tmp_path / "out"
    )
    assert refused.code == 2 and message in refused.err and not (tmp_path / "out").exists()
