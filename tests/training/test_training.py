"""What a run computes, through Determined's trainer."""

import gc
import json
import math
import weakref
from unittest import mock

import numpy as np
import pytest
import torch
import transformers
from determined import pytorch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import nlptrials
from nlptrials import RunFailed, UserError
from nlptrials.config.experiment import load_experiment
from nlptrials.data.batching import StepOrder
from nlptrials.models import used_rows
from nlptrials.recipe.plan import prepare
from nlptrials.training import trial as trial_module
from nlptrials.training.step import Updater
from support.gpu_stand_in import as_on_a_gpu
from support.tiny import FAMILIES, sample_rows, write_csv
from support.training import LSTM, changed, fit, losses, make_trial

LOUD = {"initializer_range": 0.2}


def named(tiny, family):
    return LSTM if family == "lstm" else {"model_name_or_path": tiny(family, **LOUD)}


def few_rows(tmp_path, labels, **columns):
    texts = [row["text"] for row in sample_rows()[: len(labels)]]
    rows = zip(texts, labels, *columns.values(), strict=True)
    table = [dict(zip(["text", "label", *columns], row, strict=True)) for row in rows]
    path = write_csv(tmp_path / "rows.csv", table)
    return {"train": path, "validation": path, "include_seen": True}


def predictions(out):
    return [json.loads(line) for line in (out / "predictions.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("family", [*FAMILIES, "electra", "lstm"])
def test_each_family_overfits_a_few_pairs_and_reloads(tiny, config, tmp_path, family):
    labels, others = list("abcabcab"), [row["text"] for row in sample_rows()[:8]][::-1]
    data = few_rows(tmp_path, labels, other=others) | {"text": ["text", "other"]}
    steps = {"num_training_steps": 50, "validation_interval": 50, "learning_rate": 0.01}
    result = fit(config, tmp_path / "run", data, dropout=0, **steps, **named(tiny, family))
    assert result["metrics"]["accuracy"] == 1
    saved = predictions(tmp_path / "run")
    texts, pairs = ([row[key] for row in saved] for key in ("text", "pair"))
    again = nlptrials.load(tmp_path / "run").predict(texts, pairs, logits=True)
    assert [row["label"] for row in again] == labels
    np.testing.assert_allclose(
        [r["logits"] for r in again], [r["logits"] for r in saved], atol=1e-5
    )
    if family != "lstm":
        classify = transformers.pipeline("text-classification", str(tmp_path / "run/model"))
        theirs = classify([{"text": t, "text_pair": p} for t, p in zip(texts, pairs, strict=True)])
        assert [row["label"] for row in theirs] == labels
        best = [max(row["probabilities"].values()) for row in saved]
        assert [row["score"] for row in theirs] == pytest.approx(best, abs=1e-4)


def reference_losses(trial, steps):
    """The same steps, by transformers' model, schedule and parameter groups, and torch's AdamW."""
    network, plan = trial.model.network.train(), trial.plan
    tokenizer = transformers.AutoTokenizer.from_pretrained(plan.source.name)
    if plan.source.model_type == "xlnet":  # transformers 5 leaves its segments out.
        tokenizer.model_input_names = [*tokenizer.model_input_names, "token_type_ids"]
    exempt = [
        w for name, w in network.named_parameters() if "bias" in name or "norm" in name.lower()
    ]
    decayed = [w for w in network.parameters() if not any(w is other for other in exempt)]
    groups = [{"params": decayed, "weight_decay": 0.5}, {"params": exempt, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, plan.settings.learning_rate)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 2, steps)
    order = StepOrder(trial.tokens.sizes, plan.settings.global_batch_size, seed=0)
    for step in range(steps):
        rows = plan.corpus.train.take(order.rows(step))
        inputs = tokenizer(rows.texts[0].to_pylist(), padding=True, return_tensors="pt")
        loss = network(**inputs, labels=torch.tensor(rows.gold)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        yield loss.item()


def assert_follows_transformers(config, tmp_path, **settings):
    settings |= {"dropout": 0, "weight_decay": 0.5, "num_training_steps": 20}
    config = changed(config, {"max_validation_rows": 4}, validation_interval=20, **settings)
    with mock.patch.object(used_rows, "LARGEST_SHARE", 0):  # transformers' own embedding table.
        expected = list(reference_losses(make_trial(config, tmp_path), 20))
    assert losses(fit(config, tmp_path / "run")) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_twenty_steps_give_transformers_losses(tiny, config, tmp_path, family):
    assert_follows_transformers(config, tmp_path, learning_rate=1e-3, **named(tiny, family))


@pytest.mark.hub("google/bert_uncased_L-2_H-128_A-2")
def test_twenty_steps_give_transformers_losses_on_a_real_checkpoint(config, tmp_path):
    name = "google/bert_uncased_L-2_H-128_A-2"
    assert_follows_transformers(config, tmp_path, model_name_or_path=name, learning_rate=1e-4)


@pytest.mark.parametrize("family", ["bert", "lstm"])
def test_four_micro_batches_give_the_losses_and_rates_of_one(tiny, config, tmp_path, family):
    config = changed(config, {"max_train_rows": 19}, **named(tiny, family))  # The last batch has 3.
    config = changed(config, dropout=0, num_training_steps=20, global_batch_size=8)
    one, four = (
        fit(config, tmp_path / str(n), gradient_accumulation_steps=n, validation_interval=20)
        for n in (1, 4)
    )
    assert losses(four) == pytest.approx(losses(one), abs=1e-4)
    rates = [[point["learning_rate"] for point in r["train_loss"]] for r in (one, four)]
    assert rates[0] == rates[1]


@pytest.mark.parametrize("schedule", ["linear", "cosine", "constant", "cyclic"])
def test_schedules_equal_transformers(config, schedule):
    config = changed(config, {"max_train_rows": 64}, schedule=schedule, cycle_epochs=3)
    config = changed(config, num_training_steps=20, num_warmup_steps=2, learning_rate=1.0)
    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    name = {"constant": "constant_with_warmup", "cyclic": "cosine_with_restarts"}.get(schedule)
    cycles = {"num_cycles": 3} if schedule == "cyclic" else None
    theirs = transformers.get_scheduler(name or schedule, optimizer, 2, 20, cycles).lr_lambdas[0]
    ours = prepare(load_experiment(config)).schedule.learning_rate
    assert list(map(ours, range(20))) == pytest.approx(list(map(theirs, range(20))))


def test_validation_is_over_the_whole_set_however_it_is_batched(config, tmp_path, monkeypatch):
    monkeypatch.setattr(trial_module, "scoring_budget", lambda device: 50)  # About two rows.
    data = few_rows(tmp_path, [1, 1, 0, 0, 0])
    steps = {"num_training_steps": 40, "validation_interval": 40, "learning_rate": 0.01}
    metrics = fit(config, tmp_path / "run", data, dropout=0, **steps)["metrics"]
    rows = predictions(tmp_path / "run")
    assert metrics["f1"] == 1
    expected = np.mean([-math.log(row["probabilities"][row["gold"]]) for row in rows])
    assert metrics["loss"] == pytest.approx(expected)


@pytest.mark.parametrize("values", [[0.4, 3.8, 1.5, 2.2], [0, 1, 1, 0], [2e5, 9e5, 4e5, 6e5]])
def test_regression_fits_fractions_integers_and_prices(tiny, config, tmp_path, values):
    data = few_rows(tmp_path, values) | {"kind": "regression"}
    steps = {"num_training_steps": 100, "validation_interval": 100, "learning_rate": 0.005}
    fit(config, tmp_path / "run", data, dropout=0, **steps, **named(tiny, "bert"))
    regress = transformers.pipeline("text-classification", str(tmp_path / "run/model"))
    found = [row["score"] for row in regress([row["text"] for row in sample_rows()[:4]])]
    assert found == pytest.approx(values, abs=0.05 * np.ptp(values))


def test_a_multi_label_model_keeps_its_thresholds(tiny, config, tmp_path):
    data = few_rows(tmp_path, [1, 1, 0, 0] * 3, urgent=[1, 0, 1] * 4) | {
        "label": ["label", "urgent"]
    }
    result = fit(config, tmp_path / "run", data, class_weights="balanced", **named(tiny, "bert"))
    model, saved = nlptrials.load(tmp_path / "run"), predictions(tmp_path / "run")
    assert set(model.schema.decision.thresholds) != {0.5}
    again = model.predict([row["text"] for row in saved])
    assert [row["labels"] for row in again] == [row["labels"] for row in saved]
    assert result["metric"].startswith("f1_")


def test_class_weights_multiply_each_rows_loss(config, tmp_path):
    data = few_rows(tmp_path, ["a", "b", "b", "b"])
    weights = {"type": "const", "val": {"a": 5, "b": 0}}
    result = fit(config, tmp_path / "run", data, class_weights=weights, num_training_steps=1)
    assert losses(result) == pytest.approx([5 * math.log(2) / 4], rel=0.03)


def test_the_best_model_is_kept_and_patience_ends_the_run(tiny, config, tmp_path):
    config |= {"searcher": {"metric": "loss"}}
    settings = {"epochs": 40, "patience": 2, "learning_rate": 0.01, **named(tiny, "bert")}
    result = fit(config, tmp_path / "run", {"max_train_rows": 64}, **settings)
    history = [entry["metrics"]["loss"] for entry in result["history"]]
    assert (result["status"], result["ended_by"]) == ("completed", "patience")
    assert result["metrics"]["loss"] == min(history) == history[-3]
    assert result["steps"] == result["best_step"] + 4 < 80
    model, corpus = nlptrials.load(tmp_path / "run"), prepare(load_experiment(config)).corpus
    assert model.score(corpus.validation, corpus.schema) == pytest.approx(result["metrics"])


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_best(config, tmp_path, monkeypatch):
    update = Updater.update
    monkeypatch.setattr(
        Updater, "update", lambda self, s: update(self, s) * (math.nan if s.done == 4 else 1)
    )
    with pytest.raises(RunFailed, match=r"nan at step 5.*from step 3, is kept"):
        fit(config, tmp_path, validation_interval=3)
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["status"], result["best_step"]) == ("failed", 3)
    assert math.isfinite(nlptrials.load(tmp_path).predict("a", logits=True)[0]["logits"][0])


def test_a_probe_that_predicts_one_class_blames_no_learning_rate(config, tmp_path):
    rows = [{"text": f"my card{'!' * n}", "label": n % 10 == 0} for n in range(60)]
    data = {"train": write_csv(tmp_path / "rows.csv", rows), "validation": None}
    config = changed(config, data, probe=True, epochs=0, learning_rate=None, class_weights=False)
    result = nlptrials.run(config, out=tmp_path / "run")
    (warning,) = (each for each in result["warnings"] if "the same prediction" in each)
    assert warning.endswith("may have too few rows to learn from.")
    assert any(each.endswith("Try more rows or a larger model.") for each in result["warnings"])


def test_predicting_one_class_is_a_warning_beside_the_majority_baseline(config, tmp_path, capsys):
    result = nlptrials.run(changed(config, learning_rate=0.1), out=tmp_path)
    said = capsys.readouterr().err
    assert "same prediction" in said
    assert "does not beat the majority baseline" in said
    assert result["baselines"]["majority"]["metrics"]["accuracy"] == pytest.approx(
        145 / 480, abs=0.01
    )
    assert result["baselines"]["tfidf"]["metrics"]["accuracy"] > 0.5


@pytest.mark.parametrize("labels", [["x", "y"], [0.5, 1.5], ["a", "b", "c"]])
def test_other_labels_get_a_new_head_and_a_line_says_so(tiny, config, tmp_path, capsys, labels):
    name = tiny("bert", ("no", "yes"), **LOUD)
    data = few_rows(tmp_path, labels) | ({"kind": "regression"} if labels[0] == 0.5 else {})
    model = make_trial(config, tmp_path, data=data, model_name_or_path=name).model
    assert "starts a new head" in capsys.readouterr().err
    assert model.output_layer.weight.std() < 0.05 < model.network.bert.pooler.dense.weight.std()
    assert model.network.config.problem_type.startswith("regr" if labels[0] == 0.5 else "single")


def test_a_head_for_the_same_labels_is_kept_in_the_datas_order(tiny, config, tmp_path):
    name = tiny("bert", ("YES", "NO"), **LOUD)
    trial = make_trial(
        config, tmp_path, data=few_rows(tmp_path, ["no", "yes"]), model_name_or_path=name
    )
    assert list(trial.plan.corpus.schema.labels) == ["no", "yes"]
    expected = nlptrials.load(name).model.output_layer.weight.flip(0)
    torch.testing.assert_close(trial.model.output_layer.weight, expected)


@pytest.mark.parametrize("family", ["distilbert", "lstm"])
def test_training_starts_from_an_earlier_run(tiny, config, tmp_path, family):
    fit(config, tmp_path / "first", **named(tiny, family))
    data, first = few_rows(tmp_path, ["x", "y"]), str(tmp_path / "first")
    model = make_trial(config, tmp_path, data=data, model_name_or_path=first).model
    expected = nlptrials.load(first).model.word_embeddings.weight
    torch.testing.assert_close(model.word_embeddings.state_dict()["weight"], expected)
    assert model.output_layer.out_features == 2


def test_tensorboard_holds_the_loss_the_rate_and_the_scores(config, tmp_path):
    result = fit(config, tmp_path)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [e.value for e in events.Scalars("train/loss")] == pytest.approx(losses(result))
    assert max(e.value for e in events.Scalars("train/learning_rate")) == pytest.approx(3e-3)
    (score,) = events.Scalars("validation/accuracy")
    assert (score.step, score.value) == (12, pytest.approx(result["metrics"]["accuracy"]))


@pytest.mark.parametrize("name", ["Bert", "Roberta", "DistilBert", "XLNet", "LSTM", "Text"])
def test_a_trial_class_needs_only_a_context(tiny, config, tmp_path, monkeypatch, name):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))  # Where Determined puts checkpoints.
    settings = named(tiny, "electra" if name == "Text" else name.lower())
    settings = {key: value for key, value in settings.items() if key != "model_type"}
    with pytorch.init(hparams=settings, exp_conf={"data": config["data"]}) as context:
        trial = getattr(nlptrials, f"{name}Trial")(context)
        pytorch.Trainer(trial, context).fit(max_length=pytorch.Epoch(1))
    assert [entry["step"] for entry in trial.supervisor.history.validations] == [24]
    (checkpoint,) = (tmp_path / "determined").iterdir()
    assert nlptrials.load(checkpoint).predict("a refund")[0]["label"]


def test_determineds_test_mode_takes_one_step(config, tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr(trial_module, "scoring_budget", lambda device: 50)  # It scores one batch.
    with pytorch.init(hparams=config["hyperparameters"], exp_conf=config) as context:
        trial = nlptrials.BertTrial(context)
        pytorch.Trainer(trial, context).fit(max_length=pytorch.Epoch(1), test_mode=True)
    assert trial.supervisor.history.steps == 1


def test_a_trial_class_refuses_another_familys_model(config):
    with (
        pytorch.init(hparams=config["hyperparameters"], exp_conf=config) as context,
        pytest.raises(UserError, match="is a bert model, not roberta"),
    ):
        nlptrials.RobertaTrial(context)


def test_xlnet_is_trained_with_segment_ids_and_plain_transformers_then_gives_them(
    tiny, config, tmp_path
):
    fit(config, tmp_path, model_name_or_path=tiny("xlnet"), num_training_steps=1)
    assert nlptrials.load(tmp_path).model.reads_segments
    assert (
        1 in transformers.AutoTokenizer.from_pretrained(tmp_path / "model")("a", "b").token_type_ids
    )


@pytest.mark.parametrize(
    ("values", "kept"), [([0.5, 4.5], True), ([1980.5, 2000.5], False), ([1e5, 3e5], False)]
)
def test_a_regression_head_is_kept_for_values_of_its_size(
    tiny, config, tmp_path, capsys, values, kept
):
    data = few_rows(tmp_path, values) | {"kind": "regression"}
    make_trial(config, tmp_path, data=data, model_name_or_path=tiny("bert", ("value",)))
    assert ("starts a new head" not in capsys.readouterr().err) == kept


@pytest.mark.parametrize("variant", ["plain", "probe", "lstm", "graphs"])
def test_a_trials_weights_are_freed_without_a_garbage_collection(
    config, tmp_path, monkeypatch, variant
):
    begin_step, weights = Updater.begin_step, []

    def watching(updater, done):
        weights[:] = map(weakref.ref, updater.model.parameters())
        return begin_step(updater, done)

    monkeypatch.setattr(Updater, "begin_step", watching)
    if variant == "graphs":
        as_on_a_gpu(monkeypatch)
    settings = {"probe": {"probe": True}, "lstm": LSTM}.get(variant, {})
    gc.disable()
    try:
        fit(config, tmp_path, {"max_train_rows": 32}, num_training_steps=4, **settings)
        assert weights and all(weight() is None for weight in weights)
    finally:
        gc.enable()


def test_a_world_size_without_a_rank_is_no_launcher(config, tmp_path, monkeypatch):
    """A job script may export it for a launcher that this command does not use."""
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.delenv("RANK", raising=False)
    assert fit(config, tmp_path, {"max_train_rows": 32})["compute"]["ranks"] == 1
