"""`init --search`, whose first trial is the recipe."""

import json

import pytest
import yaml

import nlptrials
from support.searches import WEIGHTS, at_random, choices, grid, searching
from support.tiny import as_sentence_encoder, sample_rows, write_csv
from support.training import changed

SLOW = {"type": "log", "base": 10, "minval": -8, "maxval": -7}
FAST = {"type": "log", "base": 10, "minval": -2.6, "maxval": -2.4}


@pytest.mark.parametrize("kind", ["plain", "encoder", "probe alone"])
def test_the_first_trial_is_what_a_plain_run_trains(tiny, tmp_path, cli, kind):
    model = tiny("bert") if kind == "plain" else as_sentence_encoder(tiny("bert"), tmp_path / "e")
    rows = sample_rows()[:80]
    if kind == "probe alone":  # As for a few long texts.
        rows = [row | {"text": " ".join([row["text"]] * 6)} for row in rows]
    data = write_csv(tmp_path / "rows.csv", rows)
    given = (data, f"hyperparameters.model_name_or_path={model}", "searcher.metric=loss")
    written = cli("init", *given, "--search", "--out", tmp_path / "search.yaml", "--json").json
    assert yaml.safe_load((tmp_path / "search.yaml").read_text()) == written
    assert written["searcher"]["name"] == "random" and written["data"]["test"]
    result = nlptrials.run(tmp_path / "search.yaml", {"searcher.max_trials": 2}, tmp_path / "out")

    folds = f"data.folds={len(result['folds']) if 'folds' in result else 'false'}"
    plain = cli("init", *given, f"data.test={written['data']['test']}", folds, "--json").json
    alone = nlptrials.run(plain, out=tmp_path / "alone")
    first, second = result["trials"]
    recipes = result["search"]["against_recipe"].get("test_metrics", result["test_metrics"])
    if kind == "probe alone":  # Its folds are trainings here, each with its own class weights.
        assert first["steps"] == alone["steps"] == 0 < second["steps"]
        assert recipes["accuracy"] == alone["test_metrics"]["accuracy"]
        return
    assert first["hyperparameters"] == alone["hyperparameters"] != second["hyperparameters"]
    assert first["metrics"] == alone["metrics"] and recipes == alone["test_metrics"]


def test_a_benchmarks_winner_is_tested_on_its_dev_set_and_given_settings_stay(tiny, cli):
    model = f"hyperparameters.model_name_or_path={tiny('bert')}"
    written = cli("init", "mrpc", model, "hyperparameters.epochs=2", "--search", "--json").json
    settings = written["hyperparameters"]
    assert written["data"]["holdout"] == 0.1 and settings["epochs"] == 2
    assert settings["learning_rate"]["minval"] < -4.3 < settings["learning_rate"]["maxval"]


@pytest.mark.parametrize("data", [{}, {"folds": 2, "validation": None}])
def test_the_winner_is_tested_against_the_recipe(config, tmp_path, cli, data):
    words = ("refund", "password")
    rows = [{"text": f"{words[n % 2]} {n}", "label": words[n % 2]} for n in range(100)]
    config = changed(config, {"train": write_csv(tmp_path / "rows.csv", rows), "test": 0.2} | data)
    settings = {"first_trial": "recipe", "learning_rate": FAST, "num_training_steps": 40}
    nlptrials.run(at_random(config, 1, **settings), out=tmp_path / "out")
    result = nlptrials.run(at_random(config, 2, **settings), out=tmp_path / "out")
    alone = changed(config, learning_rate=None, epochs=None, num_training_steps=40)
    nlptrials.run(alone | {"searcher": {"metric": "loss"}}, out=tmp_path / "alone")

    compared = cli("compare", tmp_path / "alone", tmp_path / "out", "--json").json["runs"]
    found = result["search"]["against_recipe"]
    assert found["verdict"] == compared[1]["verdict"] == "better"
    assert found["difference"] == pytest.approx(compared[1]["difference"], abs=1e-6)
    assert (
        "the winner beats the recipe by more than noise"
        in (tmp_path / "out/report.html").read_text()
    )
    kept = tmp_path / "out" / found["model"] / "model.safetensors"
    assert kept.read_bytes() == (tmp_path / "alone" / WEIGHTS).read_bytes()


@pytest.mark.parametrize(("rates", "verdict"), [(SLOW, "same"), (FAST, "untested")])
def test_without_test_rows_no_gain_is_claimed(config, tmp_path, rates, verdict):
    search = at_random(config, 2, first_trial="recipe", learning_rate=rates, num_training_steps=20)
    result = nlptrials.run(search, out=tmp_path)
    assert result["search"]["against_recipe"] == {"verdict": verdict}
    assert list(tmp_path.rglob("*.safetensors")) == [tmp_path / WEIGHTS]
    assert "first_trial" not in (tmp_path / "best.yaml").read_text()


def test_asha_never_stops_the_recipe_and_tpe_learns_beside_it(config, tmp_path):
    asha = {"name": "adaptive_asha", "mode": "aggressive", "divisor": 2, "max_trials": 3}
    asha |= {"time_metric": "batches", "max_time": 4}
    dropout = {"type": "double", "minval": 0, "maxval": 0.3}
    settings = {"first_trial": "recipe", "learning_rate": FAST, "dropout": dropout}
    search = changed(searching(config, asha, **settings), {"max_train_rows": 16})
    nlptrials.run(search, out=tmp_path, sampler="tpe")
    first = json.loads((tmp_path / "trials/1/result.json").read_text())
    assert (first["status"], first["steps"]) == ("completed", first["hyperparameters"]["epochs"])


def test_a_grid_has_no_room_for_the_recipe(config, tmp_path):
    with pytest.raises(nlptrials.UserError, match=r"Remove hyperparameters\.first_trial"):
        nlptrials.run(grid(config, first_trial="recipe", seed=choices(0, 1)), out=tmp_path)
