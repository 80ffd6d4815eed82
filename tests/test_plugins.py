import json
import shutil
import subprocess
import sys

import pytest

import nlptrials
from nlptrials import UserError
from nlptrials.config.experiment import load_experiment
from nlptrials.runs.predictions import read_predictions
from nlptrials.tasks import Classification
from nlptrials.testing import check_family
from support.tiny import FAMILIES, ROOT, SAMPLE, sample_rows, write_csv
from support.training import LSTM, changed, fit, losses, write_config

CNN_FILE, PARTS = (str(ROOT / "examples" / name) for name in ("text_cnn.py", "parts.py"))
CNN = {"plugins": [CNN_FILE], "model_type": "cnn", "model_name_or_path": None}
TEXTS = [row["text"] for row in sample_rows()]


def edited_cnn(tmp_path, old, new):
    source = (ROOT / "examples" / "text_cnn.py").read_text()
    assert old in source
    (tmp_path / "mine.py").write_text(source.replace(old, new))
    return CNN | {"plugins": [tmp_path / "mine.py"]}


@pytest.mark.parametrize("family", FAMILIES)
def test_our_transformers_pass_the_kit(tiny, family):
    check_family({"model_name_or_path": tiny(family), "learning_rate": 3e-3})


@pytest.mark.parametrize("settings", [{"model_type": "lstm"}, CNN], ids=["lstm", "cnn"])
def test_the_bilstm_and_the_guides_cnn_pass_the_kit(settings):
    check_family(settings)


@pytest.mark.parametrize("family", ["bert", "xlnet"])
def test_the_guides_head_passes_the_kit(tiny, family):
    check_family(
        {
            "plugins": PARTS,
            "head": "mean",
            "model_name_or_path": tiny(family),
            "learning_rate": 3e-3,
        }
    )


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (
            "        self.width =",
            "        self.idle = nn.Linear(1, 1)\n        self.width =",
            "no gradient to features.idle",
        ),
        ("return features", "return features * 0", "does not learn"),
        ("transpose(1, 2) * real", "transpose(1, 2)", "alone and in a batch"),
        (
            "self.dropout(torch.cat(pooled, 1))",
            "nn.functional.dropout(torch.cat(pooled, 1), 0.1)",
            "saved and loaded",
        ),
        (
            "return features",
            "return features * (1 + self.training * __import__('random').random())",
            "when it is resumed",
        ),
    ],
)
def test_the_kit_names_each_fault(tmp_path, old, new, fault):
    with pytest.raises(AssertionError, match=fault):
        check_family(edited_cnn(tmp_path, old, new))


def test_a_family_gets_search_distillation_the_report_and_export(
    cli, config, tiny, tmp_path, forget
):
    shutil.copy(CNN_FILE, tmp_path)
    settings = CNN | {"plugins": "text_cnn.py", "filters": {"type": "categorical", "vals": [4, 8]}}
    teacher = tiny("bert", ("account", "billing", "delivery", "product"))
    search = changed(config, teacher=teacher, alpha=0.9, **settings) | {
        "searcher": {"name": "grid"}
    }
    run, onnx = tmp_path / "run", tmp_path / "onnx"
    result = cli("run", write_config(tmp_path / "a.yaml", search), "--out", run, "--json").json
    assert [trial["hyperparameters"]["filters"] for trial in result["trials"]] == [4, 8]
    assert "by filters" in (run / "report.html").read_text()
    assert result["distillation"]["student"]["metrics"] == pytest.approx(result["metrics"])

    forget()
    refusal = cli("predict", run, "--text", "a")
    assert (refusal.code, "--plugin" in refusal.err) == (2, True)
    for form in ("torchscript", "pt2", "onnx"):
        found = cli(
            "export",
            run,
            "--format",
            form,
            "--out",
            tmp_path / form,
            "--plugin",
            CNN_FILE,
            "--json",
        )
        assert found.json["equal_predictions"] == 1
    expected = [row["label"] for row in nlptrials.load(run).predict(TEXTS[:20])]
    forget()
    assert [row["label"] for row in nlptrials.load(onnx).predict(TEXTS[:20])] == expected


def test_training_goes_on_from_a_plugged_run_with_its_sizes(config, tmp_path):
    first = fit(config, tmp_path / "a", **CNN, filters=7, epochs=3)
    start = {"plugins": CNN_FILE, "model_name_or_path": str(tmp_path / "a")}
    second = fit(config, tmp_path / "b", **start)
    assert second["hyperparameters"]["filters"] == 7
    assert losses(second)[0] < losses(first)[0] - 0.05
    with pytest.raises(UserError, match="does not fit TextCNN"):
        fit(config, tmp_path / "c", **start, filters=8)


def test_a_head_is_saved_and_exported(cli, config, tmp_path, forget):
    fit(config, tmp_path / "run", plugins=PARTS, head="mean", head_width=5)
    forget()
    with pytest.raises(UserError, match="no head called 'mean'"):
        nlptrials.load(tmp_path / "run")
    assert nlptrials.load(tmp_path / "run", plugins=[PARTS]).model.output.in_features == 5
    options = ("--format", "onnx", "--remove-padding", "--out", tmp_path / "onnx", "--json")
    assert cli("export", tmp_path / "run", *options).json["largest_difference"] < 1e-4


def test_a_loss_takes_its_own_hyperparameter(config, tmp_path):
    def first_loss(name, **settings):
        return losses(fit(config, tmp_path / name, num_training_steps=1, **LSTM, **settings))[0]

    plain = first_loss("plain")
    assert first_loss("zero", plugins=PARTS, loss="focal", gamma=0) == pytest.approx(plain)
    assert first_loss("two", plugins=PARTS, loss="focal") == pytest.approx(
        plain * 0.75**2, rel=0.05
    )


def test_a_task_has_its_own_loss_and_metric(cli, config, tmp_path):
    rows = [{"text": text, "label": len(text) / 40} for text in TEXTS]
    data = {"train": write_csv(tmp_path / "a.csv", rows), "kind": "rating"}
    rating = changed(config, data, plugins=PARTS, huber_delta=0.1) | {
        "searcher": {"metric": "error"}
    }
    result = nlptrials.run(rating, out=tmp_path / "run")
    saved = [json.loads(line) for line in (tmp_path / "run" / "predictions.jsonl").open()]
    errors = [abs(row["value"] - row["gold"]) for row in saved]
    huber = [e * e / 2 if e < 0.1 else 0.1 * (e - 0.05) for e in errors]
    assert result["metrics"]["error"] == pytest.approx(sum(errors) / len(errors), abs=1e-5)
    assert result["metrics"]["loss"] == pytest.approx(sum(huber) / len(huber), abs=1e-5)
    scored = cli("evaluate", tmp_path / "run", "--data", data["train"], "--include-seen", "--json")
    assert "error" in scored.json["metrics"]


def test_a_benchmark_is_listed_trained_evaluated_and_bundled(cli, config, tmp_path):
    listed = cli("list", "--plugin", PARTS, "--json").json
    assert [listed[key][-1]["name"] for key in ("benchmarks", "tasks", "heads", "losses")] == [
        "tickets",
        "rating",
        "mean",
        "focal",
    ]
    named = changed(config | {"data": {"task": "tickets"}}, plugins=PARTS)
    result = fit(named, tmp_path / "run")
    scored = cli("evaluate", tmp_path / "run", "--task", "tickets", "--json").json
    assert (scored["rows"], scored["metrics"]) == (96, pytest.approx(result["metrics"]))
    assert cli("init", "tickets", f"hyperparameters.plugins={PARTS}", "--json").json["data"] == {
        "task": "tickets"
    }
    assert (
        cli("bundle", write_config(tmp_path / "a.yaml", named), "--out", tmp_path / "up").code == 0
    )
    bundled = load_experiment(tmp_path / "up" / "experiment.yaml")
    assert bundled.data.train.endswith(SAMPLE.name)
    assert bundled.hyperparameters.plugins[0].startswith(str(tmp_path / "up"))


def test_an_installed_package_is_found_by_entry_point_and_never_imports_determined(
    config, tmp_path
):
    fit(config, tmp_path / "run", **CNN)
    site = tmp_path / "site"
    (site / "mine-1.dist-info").mkdir(parents=True)
    (site / "mine-1.dist-info" / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (site / "mine-1.dist-info" / "entry_points.txt").write_text(
        "[nlptrials.plugins]\ncnn = my_cnn\nbroken = not_there\n"
    )
    shutil.copy(CNN_FILE, site / "my_cnn.py")
    code = "import sys, nlptrials; nlptrials.load('../run').predict('a')"
    code += "; assert 'determined' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", code], cwd=site, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "not_there cannot be imported" in done.stderr


def test_a_saved_run_cannot_name_code_to_import(config, tmp_path):
    run, trap = tmp_path / "run", tmp_path / "trap.py"
    trap.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nPLUGINS = []")
    fit(config, run, num_training_steps=1)
    record = json.loads((run / "model" / "nlptrials.json").read_text())
    record["reading"]["plugins"] = [str(trap)]
    (run / "model" / "nlptrials.json").write_text(json.dumps(record))
    stored = (run / "experiment.yaml").read_text()
    (run / "experiment.yaml").write_text(
        stored.replace("hyperparameters:\n", f"hyperparameters:\n  plugins: {trap}\n")
    )
    nlptrials.load(run).predict("a")
    fit(config, run, num_training_steps=1)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("edit", "settings", "message"),
    [
        (("PLUGINS = [TextCNN]", ""), {}, "must end with PLUGINS"),
        (("import torch\n", "import torhc\n"), {}, r"mine.py, line \d+ cannot be imported"),
        (('name = "cnn"', 'name = "bert"'), {}, "built-in family called bert"),
        (("self.width =", "self.size ="), {}, "must set self.width"),
        (("", ""), {"filtres": 3}, "Did you mean filters"),
        (("", ""), {"filters": "many"}, "hyperparameters.filters is 'many'"),
        (("", ""), {"plugins": "missing.py"}, "missing.py is not a file"),
        (("", ""), {"plugins": None}, "If it is a plug-in's"),
    ],
)
def test_a_mistake_in_a_plug_in_is_explained(config, tmp_path, edit, settings, message):
    with pytest.raises(UserError, match=message):
        fit(config, tmp_path / "run", **edited_cnn(tmp_path, *edit) | settings)


def test_a_run_is_refused_once_its_plug_in_has_changed(config, tmp_path):
    fit(config, tmp_path / "run", **edited_cnn(tmp_path, "std=0.1", "std=0.2"))
    with pytest.raises(UserError, match="plug-ins have changed"):
        fit(config, tmp_path / "run", **edited_cnn(tmp_path, "std=0.1", "std=0.3"))


def test_a_task_with_predictions_of_its_own_trains_and_is_served(config, tmp_path):
    class Choosing(Classification):
        name = "choosing"

        def predictions(self, logits, rows):
            return [{"choice": self.schema.labels[best]} for best in logits.argmax(1)]

    config = changed(config, {"kind": Choosing, "max_train_rows": 32}, calibrate=None)
    result = nlptrials.run(config, out=tmp_path)
    saved, task = read_predictions(tmp_path), nlptrials.load(tmp_path).task
    assert result["metrics"]["accuracy"] == pytest.approx(
        sum(map(task.is_right, saved)) / len(saved)
    )
    assert task.served_as().of({"choice": "billing"}) == {"choice": "billing"}


@pytest.mark.parametrize("name", ["bert", "mpnet"])
def test_a_plug_in_cannot_take_a_built_in_name(config, tmp_path, name):
    plugin = tmp_path / "own.py"
    plugin.write_text((ROOT / "examples/text_cnn.py").read_text().replace('"cnn"', f'"{name}"'))
    with pytest.raises(UserError, match=f"built-in family called {name}. Rename"):
        fit(config, tmp_path / "run", plugins=[str(plugin)])
