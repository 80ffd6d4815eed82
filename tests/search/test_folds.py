"""Whole cross-validations of tiny models."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.dummy import DummyRegressor
from sklearn.metrics import log_loss

import nlptrials
from nlptrials import UserError
from nlptrials.config.experiment import load_experiment
from nlptrials.engines import local
from nlptrials.errors import RunFailed
from nlptrials.runs.predictions import read_predictions
from nlptrials.training.loop import Loop
from support.questions import made_questions, write_squad
from support.training import LSTM, changed, fit, last_checkpoint, make_trial, write_config

LOSS = {"metric": "loss", "smaller_is_better": True}
WORDS = {"refund": "billing", "parcel": "shipping", "password": "account"}
STEPS = {"epochs": None, "num_training_steps": 6, "validation_interval": 2}


def write_rows(path, rows):
    path.write_text("".join(json.dumps({"text": t, "label": label}) + "\n" for t, label in rows))
    return str(path)


def texts(count=36):
    """Each text with its key word."""
    words = list(WORDS) * (count // len(WORDS))
    return [(f"my {word} {'is ' * (n % 4)}{n}", word) for n, word in enumerate(words)]


@pytest.fixture
def folded(config, tmp_path):
    train = write_rows(tmp_path / "rows.jsonl", [(t, WORDS[word]) for t, word in texts()])
    data = {"train": train, "validation": None, "folds": 3}
    return changed(config, data, global_batch_size=8, **STEPS) | {"searcher": LOSS}


def weights(folder):
    return load_file(folder / "model/model.safetensors")


def assert_same(one, other):
    torch.testing.assert_close(weights(one), weights(other), rtol=0, atol=0)
    assert read_predictions(one) == read_predictions(other)


def test_each_row_is_scored_by_a_model_of_the_other_folds_at_one_shared_step(folded, tmp_path):
    # The labels are noise, so the models overfit and the best step is not the last.
    labels = np.random.default_rng(0).choice(["a", "b"], 36).tolist()
    noise = [(text, label) for (text, _), label in zip(texts(), labels, strict=True)]
    long = {"num_training_steps": 24, "validation_interval": 4, "learning_rate": 2e-2}
    folded = changed(folded, {"train": write_rows(tmp_path / "noise.jsonl", noise)}, **long)
    result = nlptrials.run(folded, out=(out := tmp_path / "out"))
    rows, step = read_predictions(out), result["best_step"]
    assert [(row["text"], row["gold"]) for row in rows] == noise
    assert step < result["steps"] == 24
    assert result["metrics"]["loss"] == min(v["metrics"]["loss"] for v in result["history"])

    def loss(some):
        chances = [[row["probabilities"][label] for label in "ab"] for row in some]
        return pytest.approx(log_loss([row["gold"] for row in some], chances), abs=1e-5)

    def plain_run(name, train, scored):
        """An ordinary run that is stopped at the chosen step."""
        data = {"folds": None, "include_seen": True}
        for key, some in (("train", train), ("validation", scored)):
            pairs = [(row["text"], row["gold"]) for row in some]
            data[key] = write_rows(tmp_path / f"{name}-{key}.jsonl", pairs)
        stopped = folded | {"searcher": LOSS | {"max_length": {"batches": step}}}
        fit(stopped, tmp_path / name, data)
        return last_checkpoint(tmp_path / name)

    assert result["metrics"]["loss"] == loss(rows)
    for fold in result["folds"]:
        own = [row for row in rows if row["fold"] == fold["fold"]]
        assert fold["metrics"]["loss"] == loss(own)
        assert fold["rows"] == {"train": 24, "validation": 12}
    alone = nlptrials.load(plain_run("last", [row for row in rows if row not in own], own))
    for row, again in zip(own, alone.predict([r["text"] for r in own], logits=True), strict=True):
        assert again["logits"] == pytest.approx(row["logits"], abs=1e-5)
    torch.testing.assert_close(weights(out), weights(plain_run("all", rows, own)), rtol=0, atol=0)
    assert list(out.rglob("*.safetensors")) == [out / "model/model.safetensors"]
    assert not list(out.rglob("*.pth")) and "search" not in result


def test_the_commands_work_on_the_folder_and_say_out_of_fold(folded, tmp_path, cli):
    path, out = write_config(tmp_path / "folds.yaml", folded), tmp_path / "out"
    assert "Rows that each fold scores: 12, 12, 12" in cli("check", path).out
    assert cli("check", path, "--json").json["overlap"] == 0
    assert "The test run passed" in cli("run", path, "--test").out
    ran = cli("run", path, "--out", out, "data.test=0.25")
    assert ran.code == 0 and "on 9 test rows" in ran.out and "out of fold" in ran.out
    assert "final model, of all 27 rows" in ran.out
    assert "finished already" in cli("run", path, "--out", out, "data.test=0.25").err
    report = (out / "report.html").read_text()
    assert "out of fold" in report and "fold 3: 9 rows" in report
    card = (out / "model/README.md").read_text()
    assert "were not validated" in card and "These are the out-of-fold scores" in card
    assert "9 test rows" in cli("compare", out, out).out
    assert "27 rows, out of fold" in cli("compare", out, out, "--split", "validation").out
    assert cli("predict", out, "--text", "my parcel").code == 0


def test_an_interrupted_run_resumes_to_the_same_model(folded, tmp_path, monkeypatch):
    nlptrials.run(folded, out=tmp_path / "whole")
    monkeypatch.setattr("nlptrials.training.loop.SECONDS_WORTH_A_CHECKPOINT", 0)
    train, steps = Loop._train, []

    def dying(loop):
        steps.append((loop.events.run.fold, loop.history.steps))
        if steps[-1] in ((2, 5), ("final", 1)) and steps.count(steps[-1]) == 1:
            raise KeyboardInterrupt  # With no checkpoint, as after a kill.
        train(loop)

    monkeypatch.setattr(Loop, "_train", dying)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            nlptrials.run(folded, out=tmp_path / "broken")
    assert nlptrials.run(folded, out=tmp_path / "broken")["status"] == "completed"
    assert_same(tmp_path / "whole", tmp_path / "broken")
    assert steps.count((1, 0)) == steps.count((2, 0)) == steps.count((3, 0)) == 1


def test_a_failed_fold_fails_the_run_and_is_tried_again(folded, tmp_path, monkeypatch):
    train, folds = local.train, []

    def failing_once(*arguments, events, **options):
        folds.append(events.run.fold)
        if folds == [1, 2]:
            raise RunFailed("No memory.")
        return train(*arguments, events=events, **options)

    monkeypatch.setattr(local, "train", failing_once)
    with pytest.raises(RunFailed, match="In fold 2: No memory"):
        nlptrials.run(folded, out=tmp_path / "out")
    assert nlptrials.run(folded, out=tmp_path / "out")["status"] == "completed"
    assert folds == [1, 2, 2, 3, "final"]


def test_a_search_ranks_settings_out_of_fold_and_trains_one_final_model(folded, tmp_path):
    rates = {"type": "categorical", "vals": [1e-7, 3e-3, 1e30]}
    folded = changed(folded, num_training_steps=40, validation_interval=20)
    search = changed(folded, learning_rate=rates) | {"searcher": LOSS | {"name": "grid"}}
    result = nlptrials.run(search, out=(out := tmp_path / "out"))
    assert [trial["status"] for trial in result["trials"]] == ["completed", "completed", "failed"]
    assert result["search"]["best_trial"] == 2 and len(result["folds"]) == 3
    assert list(out.rglob("*.safetensors")) == [out / "model/model.safetensors"]
    again = nlptrials.run(out / "best.yaml", out=tmp_path / "again")
    assert again["metrics"] == result["metrics"] == result["trials"][1]["metrics"]
    assert_same(out, tmp_path / "again")


def test_two_workers_give_the_result_of_one(folded, tmp_path):
    folded = changed(folded, **LSTM)
    for workers in (1, 2):
        nlptrials.run(folded, out=tmp_path / str(workers), workers=workers)
    assert_same(tmp_path / "1", tmp_path / "2")


def test_the_final_model_has_the_thresholds_that_were_tuned_out_of_fold(folded, tmp_path):
    rows = [(text, [WORDS[word], *["urgent"] * ("is" in text)]) for text, word in texts()]
    folded = changed(folded, {"train": write_rows(tmp_path / "many.jsonl", rows)})
    nlptrials.run(folded, out=tmp_path / "out")
    task, saved = nlptrials.load(tmp_path / "out").task, read_predictions(tmp_path / "out")
    tuned = task.tuned(task.saved_logits(saved), task.targets(saved)).schema.decision.thresholds
    assert list(task.schema.decision.thresholds) == tuned and set(tuned) != {0.5}


def test_baselines_are_scored_out_of_fold(folded, tmp_path):
    values = np.random.default_rng(0).normal(size=36)
    rows = [(f"word{n}", value) for n, value in enumerate(values.tolist())]
    folded = changed(folded, {"train": write_rows(tmp_path / "values.jsonl", rows)})
    baselines = nlptrials.run(folded, out=tmp_path / "out")["baselines"]
    folds = np.array([row["fold"] for row in read_predictions(tmp_path / "out")])
    means = [DummyRegressor().fit(folds[folds != n], values[folds != n]).constant_ for n in folds]
    # No word is in two rows, so TF-IDF could beat the mean only by having seen a row.
    for name in ("majority", "tfidf"):
        error = np.mean((values - np.ravel(means)) ** 2)
        assert baselines[name]["metrics"]["loss"] == pytest.approx(error, rel=0.01)


def test_questions_on_one_context_share_a_fold(folded, tmp_path):
    asked = made_questions(12)
    asked += [row | {"question": "What was it?"} for row in asked]
    data = {"train": write_squad(tmp_path / "squad.json", asked), "text": None, "label": None}
    nlptrials.run(changed(folded, data) | {"searcher": None}, out=tmp_path / "out")
    rows = read_predictions(tmp_path / "out")
    assert len(rows) == 24 and len({(row["pair"], row["fold"]) for row in rows}) == 12
    assert all("answer" in row for row in rows)


def test_the_probe_alone_scores_the_folds_as_step_zero_of_fine_tuning_does(folded, tmp_path):
    # Fine-tuning at this rate only does harm, so the final model is the probe in both runs.
    tuned = nlptrials.run(changed(folded, probe=True, learning_rate=0.3), out=tmp_path / "tuned")
    frozen = changed(folded, probe=True, epochs=0, num_training_steps=None)
    alone = nlptrials.run(frozen, out=tmp_path / "alone")
    assert (tuned["best_step"], tuned["steps"], alone["steps"]) == (0, 6, 0)
    assert alone["metrics"] == pytest.approx(tuned["baselines"]["probe"]["metrics"], abs=0.01)
    assert alone["metrics"]["accuracy"] > 0.9
    torch.testing.assert_close(weights(tmp_path / "alone"), weights(tmp_path / "tuned"))


ASHA = {"name": "adaptive_asha", "max_trials": 4, "max_time": 8, "time_metric": "batches"}
SEEDS = {"type": "int", "minval": 0, "maxval": 9}


def test_asha_a_bundle_and_a_lone_trial_refuse_folds_by_name(folded, tmp_path, cli):
    with pytest.raises(UserError, match=r"data\.folds cannot be used with adaptive_asha"):
        load_experiment(changed(folded, seed=SEEDS) | {"searcher": ASHA})
    with pytest.raises(UserError, match=r"data\.folds trains a model for each fold"):
        make_trial(folded, tmp_path)
    bundled = cli("bundle", write_config(tmp_path / "f.yaml", folded), "--out", tmp_path / "b")
    assert bundled.code == 2 and "data.folds" in bundled.err and not (tmp_path / "b").exists()


def test_auto_gives_folds_only_where_they_can_be_used(folded, tmp_path, cli):
    auto = changed(folded, {"folds": "auto"})
    asha = changed(auto, seed=SEEDS, num_training_steps=8) | {"searcher": ASHA}
    for config, folds in (
        (auto, 3),
        (changed(auto, probe=True, epochs=0, num_training_steps=None), 5),
        (changed(auto, {"validation": 0.2}), 0),
        (asha, 0),
    ):
        checked = cli("check", write_config(tmp_path / "f.yaml", config), "--json").json
        assert len(checked.get("folds", ())) == folds
    assert cli("bundle", write_config(tmp_path / "f.yaml", auto), "--out", tmp_path / "b").code == 0


@pytest.mark.parametrize("last_write", ["predictions.jsonl", "report.html"])
def test_no_draft_stays_once_a_killed_run_has_gone_on(folded, tmp_path, monkeypatch, last_write):
    replace, out = Path.replace, tmp_path / "out"

    def killed_at_each_write(draft, target):
        draft.with_name(f".{target.name}.0123abcd.partial").touch()
        if target.name == last_write:
            raise KeyboardInterrupt
        return replace(draft, target)

    folded = changed(folded, {"folds": 2}, num_training_steps=2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", killed_at_each_write)
        nlptrials.run(folded, out=out)
    assert list(out.rglob(".*.partial"))
    assert nlptrials.run(folded, out=out)["status"] == "completed"
    assert not list(out.rglob(".*.partial"))
