import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
import torch

import nlptrials
from nlptrials import UserError, console
from nlptrials.config.document import read_document
from support.tiny import ROOT, sample_rows, write_csv
from support.training import LSTM, changed, write_config

TEXTS = [row["text"] for row in sample_rows()]
SST2_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RETIRED = """
name: bert_glue_pytorch_const
entrypoint: python3 -m determined.launch.torch_distributed python3 -m nlptrials
hyperparameters:
  global_batch_size: 24
  learning_rate: 2.0e-5
  lr_scheduler_epoch_freq: 1
  model_type: 'bert'
  adam_epsilon: 1.0e-8
  weight_decay: 0
  num_warmup_steps: 0
  num_training_steps: 10
  max_seq_length: 128
searcher:
  name: single
  metric: acc
  max_length: {batches: 4}
  smaller_is_better: false
data:
  task: MRPC
  model_name_or_path: %s
  output_mode: classification
  path_to_mrpc: ''
  download_data: True
"""


@pytest.mark.parametrize(
    "path", sorted((ROOT / "experiments").glob("*.yaml")), ids=lambda p: p.stem
)
def test_every_shipped_yaml_trains(cli, tiny, benchmarks, tmp_path, monkeypatch, path):
    settings, changes = read_document(path)["hyperparameters"], []
    if name := settings.get("model_name_or_path"):
        family = next((f for f in ("distilbert", "roberta", "xlnet") if f in name), "bert")
        changes.append(f"hyperparameters.model_name_or_path={tiny(family)}")
    if "teacher" in settings:
        changes.append(f"hyperparameters.teacher={tiny('bert', ('LABEL_0', 'LABEL_1'))}")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    result = cli("run", path, *changes, "--test", "--device", "cpu", "--json").json
    assert (result["status"], result["steps"]) == ("completed", 2)
    assert result["metric"] in result["metrics"]
    assert not os.listdir()


def test_a_config_of_the_retired_example_runs(cli, tiny, benchmarks, tmp_path):
    (tmp_path / "const.yaml").write_text(RETIRED % tiny("bert"))
    result = cli("run", tmp_path / "const.yaml", "--out", tmp_path / "run", "--json").json
    assert (result["steps"], result["metric"]) == (4, "accuracy")
    assert result["train_loss"][-1]["learning_rate"] == pytest.approx(2e-5 * 7 / 10)


def test_run_twice_leaves_the_working_directory_and_the_signal_handlers(
    config, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
    before = [signal.getsignal(number) for number in numbers], dict(os.environ)
    outs = [nlptrials.run(config, {"hyperparameters.seed": seed})["out"] for seed in (1, 2)]
    assert ([signal.getsignal(number) for number in numbers], dict(os.environ)) == before
    assert (os.getcwd(), os.listdir()) == (str(tmp_path), ["runs"])
    assert outs[0] != outs[1]
    assert not list(tmp_path.glob("runs/*/checkpoints/*/code"))


def test_the_test_split_is_the_headline_and_evaluate_repeats_it(cli, config, tmp_path):
    train, test = (write_csv(tmp_path / f"{n}.csv", sample_rows()[n::2]) for n in (0, 1))
    path = write_config(tmp_path / "a.yaml", changed(config, {"train": train, "test": test}))
    output = cli(
        "run", path, "resources.slots_per_trial=99", "--out", tmp_path / "run", "--device", "cpu"
    )
    assert re.search(r"(?m)^ +test +validation ", output.out)
    assert "on cpu" in output.err
    assert "so the run uses 1" in output.err
    result = json.loads((tmp_path / "run/result.json").read_text())
    found = cli("evaluate", tmp_path / "run", "--data", test, "--json").json
    assert found.keys() == {"rows", "seen_rows", "metrics", "intervals", "confidence"}
    assert (found["rows"], found["metrics"]) == (240, pytest.approx(result["test_metrics"]))
    assert found["intervals"]["accuracy"] == result["intervals"]["accuracy"]
    assert (
        cli("evaluate", tmp_path / "run", "--data", test, "--limit", 7, "--json").json["rows"] == 7
    )


def test_a_checkpoints_label_order_does_not_change_its_score(cli, tiny, benchmarks):
    """The same weights with their labels swapped are right exactly where they were wrong."""
    models = [
        tiny("bert", labels) for labels in (("NEGATIVE", "POSITIVE"), ("positive", "negative"))
    ]
    scores = [cli("evaluate", m, "--task", "SST-2", "--limit", 9, "--json").json for m in models]
    assert sum(score["metrics"]["accuracy"] for score in scores) == pytest.approx(1)
    refusal = cli("evaluate", tiny("bert", ("no", "yes")), "--task", "sst2")
    assert refusal.code == 2
    assert "(no, yes)" in refusal.err
    assert "(negative, positive)" in refusal.err


@pytest.mark.real_data
@pytest.mark.hub(SST2_MODEL)
def test_distilbert_scores_its_published_figure_on_sst2(cli):
    result = cli("evaluate", SST2_MODEL, "--task", "sst2", "--json").json
    assert (result["rows"], result["metrics"]["accuracy"]) == (872, 794 / 872)


@pytest.mark.real_data
def test_mnli_is_scored_matched_and_mismatched(cli, tiny):
    changes = ["data.task=mnli", f"hyperparameters.model_name_or_path={tiny('bert')}"]
    result = cli("run", ROOT / "experiments/mrpc.yaml", *changes, "--test", "--json").json
    assert {"accuracy", "accuracy_mismatched"} <= set(result["metrics"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "missing.yaml"], "No such file"),
        (["run", ROOT / "experiments/demo.yaml", "--device", "tpu"], "Choose auto, cpu"),
        (["run", ROOT / "experiments/demo.yaml", "--device", "cuda:99"], "CUDA devices"),
        (["run", ROOT / "experiments/demo.yaml", "--workers", 2], "apply to a search"),
        (["evaluate", "model"], "either --task"),
        (["evaluate", ROOT / "docs", "--data", "a.csv"], "holds no model"),
    ],
)
def test_a_mistake_exits_with_2_and_no_traceback(cli, arguments, message):
    output = cli(*arguments)
    assert (output.code, output.out) == (2, "")
    assert message in output.err


def test_list_names_the_families_tasks_and_benchmarks(cli):
    names = {key: {row["name"] for row in rows} for key, rows in cli("list", "--json").json.items()}
    files = Path(nlptrials.__file__).with_name("families").glob("[a-z]*.py")
    assert names["families"] == {file.stem for file in files} > {"bert", "roberta", "xlnet", "lstm"}
    assert {"classification", "regression", "multi_label"} <= names["tasks"]
    assert len(names["benchmarks"]) == 13


def imported_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(done.stdout.splitlines()[-1].split())


def test_help_and_a_bad_config_import_nothing_heavy():
    call = "from nlptrials.cli.app import main; main(['--help']); main(['run', 'missing.yaml'])"
    assert not {"torch", "transformers", "determined", "pyarrow"} & imported_by(call)


def test_loading_a_model_never_imports_determined(config, tmp_path):
    nlptrials.run(changed(config, **LSTM), out=tmp_path)
    modules = imported_by(f"import nlptrials; nlptrials.load({str(tmp_path)!r}).predict('a')")
    assert "torch" in modules
    assert "determined" not in modules


def test_predict_keeps_the_order_and_refuses_what_is_not_text(tiny):
    model = nlptrials.load(tiny("bert", ("no", "yes"), initializer_range=0.2))
    together = [row["logits"] for row in model.predict(TEXTS[:9], logits=True)]
    alone = [model.predict(text, logits=True)[0]["logits"] for text in TEXTS[:9]]
    torch.testing.assert_close(together, alone, atol=1e-5, rtol=0)
    assert model.predict([("a", "b")]) == model.predict(["a"], ["b"]) != model.predict(["a"])
    assert model.predict([]) == []
    with pytest.raises(UserError, match="Text 1 is None"):
        model.predict(["a", None])


def test_progress_is_plain_lines_off_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(console, "SECONDS_BETWEEN_LINES", 1e-6)
    with console.progress("Training", 4, "steps") as progress:
        progress.update()
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Training: 1/4 steps, ")
    assert line.endswith(" left")
    assert "steps/s" in line


@pytest.mark.parametrize("lengths", [[1024, 128], [128, 1024]])
def test_check_warns_of_a_searched_value_that_would_fail(cli, config, tmp_path, lengths):
    config = changed(config, max_seq_length={"type": "categorical", "vals": lengths})
    path = write_config(tmp_path / "a.yaml", config | {"searcher": {"name": "grid"}})
    warnings = cli("check", path, "--json").json["warnings"]
    assert [w for w in warnings if w.startswith("Some trials will fail") and "1024" in w]


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ("searcher.max_length={epochs: 5}", "the learning rate is zero after 12"),
        ("data.model_name_or_path=other", "data.model_name_or_path is ignored"),
    ],
)
def test_a_setting_that_does_nothing_gets_a_warning(cli, config, tmp_path, change, warning):
    assert warning in cli("check", write_config(tmp_path / "a.yaml", config), change).err


def test_the_report_headlines_the_test_score_and_a_lost_one_is_written_again(config, tmp_path):
    config, report = changed(config, {"test": 0.2}), tmp_path / "report.html"
    score = nlptrials.run(config, out=tmp_path)["test_metrics"]["accuracy"]
    report.unlink()
    nlptrials.run(config, out=tmp_path)
    assert f"<b>{score:.4f}</b> test accuracy" in report.read_text()


def test_run_takes_an_arrow_table_and_explains_a_map_of_splits(config):
    table = pa.Table.from_pylist(sample_rows())
    assert nlptrials.run(config, {"data.train": table}, test=True)["steps"] == 2
    with pytest.raises(UserError, match=r"dataset\['train'\]"):
        nlptrials.run(config | {"data": {"train": {"train": table}}})


def test_a_run_prints_its_headline_first_and_only_what_a_person_reads(cli, config, tmp_path):
    config["data"] |= {"validation": None, "folds": 3, "max_train_rows": 60}
    config["hyperparameters"] |= {"probe": True}
    path = write_config(tmp_path / "own.yaml", config)
    output = cli("run", path, "--out", tmp_path / "run")
    result = json.loads((tmp_path / "run/result.json").read_text())
    headline = output.out.split("\n\n")[0].splitlines()[-1]
    assert headline.startswith(
        f"The {result['metric']} is {result['metrics'][result['metric']]:.4f}"
    )
    assert {"perplexity", "f1_micro"} <= result["metrics"].keys()
    assert "perplexity" not in output.out and "f1_micro" not in output.out
    assert [line for line in output.err.splitlines() if "Fold" in line] == [
        f"Fold {number}/3" for number in (1, 2, 3)
    ]
    for noise in ("data.separator", "data.header", "shards", "Loading weights", "for 0 steps"):
        assert noise not in output.err


def test_a_file_that_a_plug_in_leaves_open_is_written_at_exit(tmp_path):
    (tmp_path / "mine.py").write_text(
        "file = open('notes.txt', 'w')\nfile.write('kept')\ndef uses_it(): pass\nPLUGINS = []\n"
    )
    command = [sys.executable, "-m", "nlptrials", "list", "--plugin", "mine.py"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "notes.txt").read_text() == "kept"
