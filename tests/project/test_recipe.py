import shutil
from pathlib import Path

import pytest
import yaml

import nlptrials
from nlptrials.config.encoders import is_encoder
from nlptrials.config.experiment import load_experiment
from nlptrials.project import init, recipe
from nlptrials.training.plan import prepare
from support.saved import save
from support.tiny import ROOT, SAMPLE, sample_rows, write_csv
from support.training import fit, write_config

E5, INTENTS = "intfloat/e5-small-v2", "sentence-transformers/all-MiniLM-L12-v2"
DISTILBERT = "distilbert/distilbert-base-uncased"


@pytest.fixture(autouse=True)
def offline(tiny, tmp_path, monkeypatch):
    """A folder is preferred to the hub model of the same name."""
    monkeypatch.chdir(tmp_path)
    for name in (E5, INTENTS, recipe.MULTILINGUAL_ENCODER, DISTILBERT, init.MULTILINGUAL_MODEL):
        shutil.copytree(tiny("bert"), name)


@pytest.fixture
def written(cli, tmp_path):
    def document(counts, *overrides, text="where is my order number"):
        rows = [
            [f"{text} {k} {n}", name] for k, name in enumerate(counts) for n in range(counts[name])
        ]
        return cli("init", save(tmp_path, [["text", "label"], *rows]), *overrides, "--json").json

    return document


def topics(count, rows):
    return {f"topic_{chr(97 + n // 26)}{chr(97 + n % 26)}": rows for n in range(count)}


@pytest.mark.parametrize(
    ("counts", "model", "fine_tunes", "folds"),
    [
        (topics(3, 10), E5, False, True),
        (topics(2, 64), E5, False, True),
        (topics(6, 64), E5, True, False),
        (topics(77, 10), INTENTS, False, True),
        (topics(77, 60), INTENTS, True, False),
        (topics(150, 10), INTENTS, True, True),
    ],
)
def test_the_recipe_follows_the_rows_and_the_labels(written, counts, model, fine_tunes, folds):
    document = written(counts)
    settings = document["hyperparameters"]
    assert (settings["model_name_or_path"], settings["probe"]) == (model, "auto")
    assert settings.get("prefix") == ("query: " if model == E5 else None)
    assert ("learning_rate" in settings) == fine_tunes
    assert ("folds" in document["data"], "validation" in document["data"]) == (folds, not folds)


def test_many_rows_pairs_and_a_named_model_get_a_plain_fine_tuning(cli, written, tmp_path):
    plain = {"model_name_or_path": DISTILBERT, "max_seq_length": 64, "learning_rate": 5e-5}
    pairs = [[f"the first {n}", f"and the second {n}", n % 2] for n in range(40)]
    file = save(tmp_path, [["sentence1", "sentence2", "label"], *pairs], "pairs.csv")
    for document in (
        written(topics(2, 2000)),
        written(topics(3, 10), f"hyperparameters.model_name_or_path={DISTILBERT}"),
        cli("init", file, "--json").json,
    ):
        settings = document["hyperparameters"]
        assert settings.keys() - plain.keys() == {"epochs", "global_batch_size", "calibrate"}
        assert settings.items() >= plain.items() and "folds" not in document["data"]


@pytest.mark.parametrize("setting", ["pooling=mean", "probe=true"])
def test_a_model_that_is_asked_to_pool_counts_as_an_encoder(written, setting):
    named = f"hyperparameters.model_name_or_path={DISTILBERT}"
    document = written(topics(3, 10), named, f"hyperparameters.{setting}")
    assert document["hyperparameters"]["probe"] and "epochs" not in document["hyperparameters"]


@pytest.mark.parametrize("setting", ["epochs=2", "probe=false"])
def test_a_fine_tuning_that_is_asked_for_gets_its_rate_and_no_folds(written, setting):
    document = written(topics(3, 10), f"hyperparameters.{setting}")
    assert "learning_rate" in document["hyperparameters"] and "folds" not in document["data"]
    assert "names_as_rows" not in document["hyperparameters"]


def planned(document, **settings):
    overrides = {f"hyperparameters.{key}": value for key, value in settings.items()}
    return prepare(load_experiment(document, overrides))


@pytest.mark.parametrize("name", [DISTILBERT, {"type": "categorical", "vals": [E5, DISTILBERT]}])
def test_another_kind_of_model_in_its_experiment_is_fine_tuned_plainly(written, name, capsys):
    document = written(topics(3, 10))
    document["searcher"]["name"] = "single" if name == DISTILBERT else "grid"
    plain = planned(written(topics(3, 10), f"hyperparameters.model_name_or_path={DISTILBERT}"))
    plan = planned(document, model_name_or_path=name)
    assert "left out: probe, prefix, pooling, names_as_rows." in capsys.readouterr().err
    assert not (plan.settings.probe or plan.settings.pooling or plan.settings.prefix)
    assert (plan.schedule.steps, plan.digests()["train"]) == (20, plain.digests()["train"])
    assert plan.settings.model_dump(exclude={"probe", "model_name_or_path"}) == (
        plain.settings.model_dump(exclude={"probe", "model_name_or_path"})
    )


@pytest.mark.parametrize(
    "settings", [{"model_name_or_path": INTENTS}, {"model_name_or_path": DISTILBERT, "probe": True}]
)
def test_another_encoder_in_its_experiment_keeps_the_probe(written, settings):
    plan = planned(written(topics(3, 10)), **settings)
    assert (plan.settings.probe, plan.schedule.steps, plan.experiment.data.folds) == (True, 0, 5)


@pytest.mark.parametrize(("model", "folds"), [(E5, 3), (DISTILBERT, None)])
def test_a_student_has_folds_only_if_its_teacher_had(written, model, folds):
    document = written(topics(3, 10))
    nlptrials.run(document, {"hyperparameters.model_name_or_path": model}, out="big")
    student = planned(document, teacher="big", model_type="lstm", model_name_or_path=None)
    assert student.experiment.data.folds == folds


def test_a_plug_in_keeps_its_own_pooling_when_the_probe_gives_way(written, tmp_path):
    source = (ROOT / "examples/parts.py").read_text()
    plugin = tmp_path / "own.py"
    plugin.write_text(source.replace('"head_width": 64', '"head_width": 64, "pooling": "max"'))
    own = {"plugins": [str(plugin)], "head": "mean", "pooling": "sum"}
    plan = planned(written(topics(3, 10)), model_name_or_path=DISTILBERT, **own)
    assert plan.settings.pooling == "sum"


def test_auto_may_be_a_constant_or_be_given_to_init(written):
    document = written(topics(3, 10))
    assert written(topics(3, 10), "hyperparameters.probe=auto") == document
    assert planned(document, probe={"type": "const", "val": "auto"}).settings.probe is True
    with pytest.raises(nlptrials.UserError, match="true, false or auto"):
        planned(document, probe="Auto")


def test_a_runs_own_record_says_whether_it_is_an_encoder(config):
    fit(config, Path("sentence-transformers/plain"), num_training_steps=1)
    assert not is_encoder("sentence-transformers/plain")
    assert not is_encoder("/code/sentence-transformers/models/bert")


def test_a_bundle_keeps_the_probe_of_an_encoder_that_it_renames(cli, written, tmp_path):
    config = write_config(tmp_path / "few.yaml", written(topics(3, 10)))
    assert cli("bundle", config, "--out", "upload").code == 0
    settings = yaml.safe_load((tmp_path / "upload/experiment.yaml").read_text())["hyperparameters"]
    assert settings["probe"] is True and "intfloat" not in settings["model_name_or_path"]


def test_another_language_gets_a_multilingual_encoder(written):
    settings = written(topics(3, 10), text="Die Suppe ist nicht gut")["hyperparameters"]
    assert settings["model_name_or_path"] == recipe.MULTILINGUAL_ENCODER


@pytest.mark.parametrize(
    ("names", "used"),
    [(["lost_card", "refund"], True), (["class_1", "class_2"], False), (["yes", "no"], False)],
)
def test_names_are_rows_only_if_they_say_something(written, names, used):
    assert ("names_as_rows" in written(dict.fromkeys(names, 10))["hyperparameters"]) == used


def test_rare_labels_are_weighted(written):
    assert written({"spam": 5, "ham": 60})["hyperparameters"]["class_weights"] == "balanced"
    assert "class_weights" not in written({"spam": 30, "ham": 35})["hyperparameters"]


def test_the_yaml_says_why(cli):
    printed = cli("init", SAMPLE).out
    assert "# Few rows, in English" in printed and "# With 102 rows a label" in printed


@pytest.mark.parametrize("kind", ["classification", "multi_label", "regression", "tiny"])
def test_what_init_writes_runs_unedited(cli, kind):
    rows = sample_rows()[: 6 if kind == "tiny" else 40]
    label = {
        "multi_label": lambda row: row["label"] + ";long" * (len(row["text"]) > 80),
        "regression": lambda row: len(row["text"]) + 0.5,
        "tiny": lambda row: ["short", "long"][rows.index(row) % 2],
    }.get(kind, lambda row: row["label"])
    lone = [{"text": "a class of one row", "label": "rare"}] * (kind == "classification")
    write_csv("few.csv", [{"text": row["text"], "label": label(row)} for row in rows] + lone)
    assert cli("init", "few.csv", "--out", "few.yaml").code == 0
    result = cli("run", "few.yaml", "--out", "run", "--json").json
    assert (result["steps"], result["hyperparameters"]["probe"]) == (0, True)
    assert result["rows"]["train"] + result["rows"]["test"] == len(rows + lone) or kind == "tiny"
    assert result["test_metrics"].keys() == result["metrics"].keys()


def test_an_earlier_runs_recipe_goes_on_with_a_new_label(cli):
    write_csv("old.csv", [row for row in sample_rows()[:60] if row["label"] != "billing"])
    write_csv("new.csv", sample_rows()[:60])
    cli("init", "old.csv", "--out", "old.yaml")
    cli("run", "old.yaml", "--out", "old")
    cli("init", "new.csv", "hyperparameters.model_name_or_path=old", "--out", "new.yaml")
    done = cli("run", "new.yaml", "--out", "new", "--json")
    assert done.json["hyperparameters"]["probe"]
