import json
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge

import nlptrials
from nlptrials import UserError
from nlptrials.config.experiment import load_experiment
from nlptrials.data import corpus
from nlptrials.data.examples import Examples
from nlptrials.inference.predictor import Predictor
from nlptrials.inference.torch_runner import TorchRunner
from nlptrials.models.pooled import PooledModel
from nlptrials.models.transformer import TransformerSource as Source
from nlptrials.probe.model import Probe
from nlptrials.recipe.plan import prepare
from nlptrials.runs.predictions import read_predictions
from nlptrials.training.trial import TextTrial
from support.tiny import ROOT, as_sentence_encoder, sample_rows, write_csv
from support.training import LSTM, assert_same_run, changed, fit, make_trial, write_config

FEW = {"max_train_rows": 96, "max_validation_rows": 32}
ALONE = {"probe": True, "learning_rate": None, "epochs": None}
PLAIN = {"names_as_rows": False, "class_weights": False}


def probe_of(config, data=FEW, **settings):
    plan = prepare(load_experiment(changed(config, data, **ALONE | PLAIN | settings)))
    train, cpu = plan.corpus.train, torch.device("cpu")
    probe = Probe(plan.source, plan.task, plan.settings, plan.corpus, plan.cache, cpu)
    probe.plan, probe.targets = plan, train.gold
    return probe


def fitted(probe):
    """The standardised embeddings of the training rows, and the probe's logits for them."""
    centred = probe.embeddings - probe.embeddings.mean(0)
    return centred / np.sqrt(centred.var(0).sum()), probe.fit().logits(probe.embeddings)


def relabelled(folder, label):
    rows = [{"text": row["text"], "label": label(row)} for row in sample_rows()[:120]]
    return {"train": write_csv(folder / "rows.csv", rows)}


def test_a_probe_of_classes_is_scikit_learns_logistic_regression(config):
    probe = probe_of(config, class_weights={"billing": 3})
    features, logits = fitted(probe)
    theirs = LogisticRegression(C=1.6, class_weight={1: 3}, tol=1e-8).fit(features, probe.targets)
    ours = torch.tensor(logits).softmax(1)
    np.testing.assert_allclose(ours, theirs.predict_proba(features), atol=0.01)


def test_a_probe_of_prices_is_scikit_learns_ridge(config, tmp_path):
    probe = probe_of(config, relabelled(tmp_path, lambda row: 1000.5 * len(row["text"])))
    features, values = fitted(probe)
    expected = Ridge(1.25).fit(features, probe.targets).predict(features)
    np.testing.assert_allclose(values[:, 0], expected, atol=0.01 * expected.std())


def test_a_probe_of_several_labels_is_a_logistic_regression_for_each(config, tmp_path):
    data = relabelled(tmp_path, lambda row: row["label"] + ";long" * (len(row["text"]) > 80))
    probe = probe_of(config, data | {"kind": "multi_label"})
    features, logits = fitted(probe)
    for column, gold in zip(logits.T, probe.targets.T, strict=True):
        theirs = LogisticRegression(C=0.4, tol=1e-8).fit(features, gold)
        np.testing.assert_allclose(column, theirs.decision_function(features), atol=0.03)


@pytest.fixture
def embedded(monkeypatch, cold_cache):
    """How many rows each batch that is embedded has."""
    sizes, embeddings = [], PooledModel.embeddings

    def counting(model, batch):
        sizes.append(len(batch.rows))
        return embeddings(model, batch)

    monkeypatch.setattr(PooledModel, "embeddings", counting)
    return sizes


def test_rows_are_embedded_once_and_again_for_another_prefix_or_pooling(config, embedded):
    first = probe_of(config).embeddings
    for other in ({"prefix": "my "}, {"pooling": "max"}):
        assert not np.allclose(probe_of(config, **other).embeddings, first, atol=1e-3)
    embedded.clear()
    np.testing.assert_array_equal(probe_of(config, seed=1).embeddings, first)
    assert not embedded


def test_audit_run_and_a_longer_file_share_their_embeddings(cli, tiny, tmp_path, embedded):
    model, rows = as_sentence_encoder(tiny("bert"), tmp_path / "encoder"), sample_rows()
    data = {"train": write_csv(tmp_path / "rows.csv", rows[:80]), "test": 0.2}
    config = {"data": data, "hyperparameters": {"model_name_or_path": model, "epochs": 0}}
    assert cli("audit", write_config(tmp_path / "a.yaml", config)).code == 0
    assert sum(embedded) == 80 + 4  # The labels' names are rows too.
    assert len(nlptrials.run(config, out=tmp_path / "first")["folds"]) == 5
    assert sum(embedded) == 84
    write_csv(tmp_path / "rows.csv", rows[:90][::-1])
    nlptrials.run(config, out=tmp_path / "longer")
    assert sum(embedded) == 94
    saved = read_predictions(tmp_path / "longer", "test_predictions.jsonl")
    fresh = nlptrials.load(tmp_path / "longer").predict([row["text"] for row in saved], logits=True)
    np.testing.assert_allclose(*([row["logits"] for row in r] for r in (saved, fresh)), atol=1e-3)


@pytest.mark.parametrize("file", ["keys.npy", "vectors.npy"])
def test_damaged_embeddings_are_made_again(config, cold_cache, file):
    first = probe_of(config).embeddings
    (saved,) = cold_cache.root.glob(f"embeddings/*/*/{file}")
    saved.write_bytes(saved.read_bytes()[:-500] + bytes(500))
    np.testing.assert_allclose(probe_of(config).embeddings, first, atol=1e-5)


def test_a_probe_with_folds_reads_its_data_and_loads_its_model_once(config, tmp_path, monkeypatch):
    reads = mock.Mock(wraps=corpus.read_train)
    monkeypatch.setattr(corpus, "read_train", reads)
    folded = changed(config, {"validation": None, "folds": 5, "test": 0.1}, **ALONE)
    with mock.patch.object(Source, "build", autospec=True, side_effect=Source.build) as builds:
        result = nlptrials.run(folded, out=tmp_path)
    for_the_report = 1  # It opens the published model, to shade the words of the mistakes.
    assert (reads.call_count, builds.call_count - for_the_report, len(result["folds"])) == (1, 1, 5)


def test_a_long_rows_embedding_gives_the_logits_of_its_windows(config):
    probe = probe_of(config, max_seq_length=12, truncation="windows")
    rows, (_, logits) = probe.plan.corpus.train, fitted(probe)
    predictor = Predictor(
        TorchRunner(probe.model_with(probe.fit())),
        probe.plan.source.tokenizer,
        probe.plan.corpus.schema,
        probe.plan.settings,
    )
    np.testing.assert_allclose(predictor.logits(rows), logits, atol=1e-4)


def test_a_labels_name_counts_as_one_of_its_rows(config, tmp_path):
    def name(row):
        return {"billing": "myInvoice", "delivery": "the_parcel"}.get(row["label"], row["label"])

    data = relabelled(tmp_path, name)
    named = probe_of(config, data, names_as_rows=True)
    plain, names = probe_of(config, data), ["account", "my Invoice", "product", "the parcel"]
    plain.embeddings = np.concatenate([plain.embeddings, named.embed(Examples.of(names))])
    plain.train = Examples((), np.concatenate([plain.targets, range(4)]))
    torch.testing.assert_close(vars(named.fit()), vars(plain.fit()))


def test_the_probe_alone_is_a_whole_run(config, tmp_path):
    alone = changed(config, FEW | {"test": 0.1}, **ALONE)
    result = nlptrials.run(alone, out=tmp_path)
    assert (result["status"], result["steps"], result["best_step"]) == ("completed", 0, 0)
    assert "probe" not in result["baselines"] and (tmp_path / "report.html").exists()
    assert nlptrials.run(alone, out=tmp_path) == result
    assert nlptrials.run(tmp_path / "experiment.yaml", out=tmp_path) == result
    shutil.rmtree(tmp_path / "model")
    assert nlptrials.run(alone, out=tmp_path)["test_metrics"] == result["test_metrics"]
    assert nlptrials.load(tmp_path).predict("a refund")[0]["label"]


def test_the_probe_alone_says_that_nothing_is_fine_tuned(config, tmp_path, capfd):
    for name, settings in {"alone": ALONE, "tuned": {"probe": True}}.items():
        fit(config, tmp_path / name, FEW, **settings)
        assert ("Fitting a head on the frozen" in capfd.readouterr().err) == (name == "alone")


def test_the_probe_keeps_its_class_weights_beside_a_plug_ins_loss(config):
    focal = {"plugins": [str(ROOT / "examples/parts.py")], "loss": "focal"}
    plain, plugged = (probe_of(config, class_weights={"billing": 3}, **s) for s in ({}, focal))
    torch.testing.assert_close(vars(plugged.fit()), vars(plain.fit()))
    with pytest.raises(UserError, match="takes no class_weights"):
        probe_of(config, class_weights="balanced", **focal, probe=False)


@pytest.mark.parametrize(("epochs", "steps"), [(None, 30), (2, 6)])
def test_a_head_that_replaces_the_probe_trains_long_enough_for_few_rows(config, epochs, steps):
    head = {"plugins": [str(ROOT / "examples/parts.py")], "head": "mean", "epochs": epochs}
    assert prepare(load_experiment(changed(config, FEW, **ALONE | head))).schedule.steps == steps


def test_names_are_left_out_where_there_are_none(config, tmp_path):
    data = relabelled(tmp_path, lambda row: len(row["text"]) + 0.5)
    named, plain = probe_of(config, data, names_as_rows=True), probe_of(config, data)
    torch.testing.assert_close(vars(named.fit()), vars(plain.fit()))


def test_the_probe_is_kept_when_fine_tuning_is_worse(config, tmp_path):
    config["searcher"] = {"metric": "loss"}
    fit(config, tmp_path / "alone", FEW, **ALONE)
    result = fit(config, tmp_path / "tuned", FEW, probe=True, learning_rate=1.0)
    assert (result["steps"], result["best_step"]) == (3, 0)
    one, other = (read_predictions(tmp_path / run) for run in ("alone", "tuned"))
    np.testing.assert_allclose(*([row["logits"] for row in r] for r in (one, other)), atol=1e-4)


def test_the_probe_is_shown_beside_the_fine_tuned_model(config, tmp_path):
    config["searcher"], data = {"metric": "loss"}, {"test": 0.1}
    alone = nlptrials.run(changed(config, data, **ALONE), out=tmp_path / "alone")
    tuned = nlptrials.run(changed(config, data, probe=True, epochs=2), out=tmp_path / "tuned")
    assert tuned["best_step"] > 0
    for split in ("metrics", "test_metrics"):
        assert tuned["baselines"]["probe"][split] == pytest.approx(alone[split], abs=1e-4)


def test_fine_tuning_starts_from_the_shrunk_probe_and_step_0_is_the_whole_one(config, tmp_path):
    still = {"probe": True, "learning_rate": 1e-12, "calibrate": False, "dropout": 0} | PLAIN
    one_step = still | {"global_batch_size": FEW["max_train_rows"], "epochs": 1}
    whole = fit(config, tmp_path / "whole", FEW, **one_step)
    shrunk = fit(config, tmp_path / "shrunk", FEW, **one_step, probe_scale=0.3)
    assert shrunk["history"][0] == whole["history"][0]
    probe = probe_of(config)
    logits, gold = torch.tensor(fitted(probe)[1]), torch.tensor(probe.targets)
    for result, scale in ((whole, 1), (shrunk, 0.3)):
        expected = float(torch.nn.functional.cross_entropy(logits * scale, gold))
        assert result["train_loss"][0]["loss"] == pytest.approx(expected, abs=0.01)
    assert shrunk["train_loss"][0]["loss"] > whole["train_loss"][0]["loss"] + 0.1


def test_a_regressions_probe_is_never_shrunk(config, tmp_path):
    prices = relabelled(tmp_path, lambda row: 1000.5 * len(row["text"]))
    plan = prepare(load_experiment(changed(config, prices, probe=True, probe_scale=0.3)))
    assert plan.settings.probe_scale == 1
    assert any("probe_scale needs" in note for note in plan.notes)


def test_a_run_that_stops_after_its_probe_resumes_exactly(config, tmp_path, monkeypatch):
    config = changed(config, probe_scale=0.3)
    fit(config, tmp_path / "whole", FEW, probe=True)

    def stop(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TextTrial, "train_batch", stop)
        fit(config, tmp_path / "cut", FEW, probe=True)
    assert json.loads((tmp_path / "cut/result.json").read_text())["best_step"] == 0
    resumed = fit(config, tmp_path / "cut", FEW, probe=True)
    assert [entry["step"] for entry in resumed["history"]] == [0, 3]
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


@pytest.mark.slow
def test_two_ranks_start_from_the_same_probe(config, tmp_path):
    one, two = (fit(config, tmp_path / str(n), FEW, n, probe=True, dropout=0) for n in (1, 2))
    for ours, theirs in zip(one["history"], two["history"], strict=True):
        assert ours["metrics"]["loss"] == pytest.approx(theirs["metrics"]["loss"], abs=1e-3)


def test_a_search_of_the_rate_fine_tunes_and_a_bilstm_learns_from_it(config, tmp_path):
    written = changed(config, FEW, **ALONE, pooling="mean", names_as_rows=True, prefix="my ")
    rates = {"type": "categorical", "vals": [1e-4, 1e-3]}
    searched = {"searcher.name": "grid", "hyperparameters.learning_rate": rates}
    search = nlptrials.run(written, searched, tmp_path / "tuned")
    assert [trial["steps"] for trial in search["trials"]] == [30, 30]
    student = fit(written, tmp_path / "small", teacher=str(tmp_path / "tuned"), **LSTM)
    assert student["steps"] == 30
    assert not student["hyperparameters"]["probe"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epochs": 0, "probe": False}, "there is no probe"),
        ({"probe": True, "pooling": "first"}, "Set pooling: mean"),
        ({"probe": True, "epochs": 0, **LSTM}, "there is no probe"),
    ],
)
def test_settings_that_contradict_are_refused(config, settings, message):
    with pytest.raises(UserError, match=message):
        prepare(load_experiment(changed(config, **settings)))


@pytest.mark.parametrize("settings", [{}, {"pooling": "mean"}, LSTM], ids=["first", "mean", "lstm"])
def test_a_new_label_keeps_the_output_rows_of_those_that_remain(config, tmp_path, settings):
    fit(config, tmp_path / "old", FEW, **settings)
    old = nlptrials.load(tmp_path / "old").model.output_layer
    data = relabelled(tmp_path, lambda row: row["label"].replace("account", "returns"))
    for more in (False, True):
        if more:
            data = relabelled(tmp_path, lambda r: "returns" if "?" in r["text"] else r["label"])
        start = {"model_name_or_path": str(tmp_path / "old"), "probe": False}
        trial = make_trial(config, tmp_path, data=data, **start)
        new, kept = trial.updater.model.output_layer, slice(0 if more else 1, 4)
        torch.testing.assert_close(
            (new.weight[:-1], new.bias[:-1]), (old.weight[kept], old.bias[kept])
        )


def test_numbered_labels_are_not_taken_for_the_same_ones(config, tiny, tmp_path):
    old = tiny("bert", ["LABEL_0", "LABEL_1"])
    data = relabelled(tmp_path, lambda row: len(row["text"]) % 3) | {"kind": "classification"}
    new = make_trial(config, tmp_path, data=data, model_name_or_path=old).updater.model
    assert not torch.equal(
        new.output_layer.weight[:2], nlptrials.load(old).model.output_layer.weight
    )


def test_a_head_that_pooled_otherwise_is_not_said_to_have_other_labels(config, tmp_path, capfd):
    fit(config, tmp_path / "old", FEW)
    make_trial(config, tmp_path, model_name_or_path=str(tmp_path / "old"), pooling="mean")
    assert "was trained with another head or pooling" in capfd.readouterr().err


@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_the_recipe_shrinks_only_a_calibrated_probe_and_saves_the_models_own_dropout(
    config, tiny, tmp_path, family
):
    encoder = as_sentence_encoder(tiny(family), tmp_path / "encoder")
    config = changed(config, FEW | {"folds": False}, model_name_or_path=str(encoder))
    config = changed(config, calibrate=None)
    raw = prepare(load_experiment(changed(config, calibrate=False))).settings
    assert (raw.probe, raw.probe_scale, raw.dropout) == (True, None, None)

    used = nlptrials.run(config, out=tmp_path / "run")["hyperparameters"]
    assert (used["probe_scale"], used["dropout"]) == (0.3, 0)
    own, saved = (
        json.loads((folder / "config.json").read_text())
        for folder in (tmp_path / "encoder", tmp_path / "run/model")
    )
    rates = {key: value for key, value in own.items() if "dropout" in key and value}
    assert rates and rates.items() <= saved.items()
