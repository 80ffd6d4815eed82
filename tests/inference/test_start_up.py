"""What a command imports, which is most of the time that a short one takes."""

import json
import subprocess
import sys

from support.tiny import ROOT, sample_rows, write_csv
from support.training import LSTM, changed, fit, write_config

EXPORT = str(ROOT / "tests/format_1/onnx")
HEAVY = {"torch", "transformers", "determined", "sklearn", "scipy.special", "onnx", "requests"}


def heavy_imports(code, *commands):
    """Run the code and then each command, in one new process."""
    lines = ["import json, sys, nlptrials", "from nlptrials.cli.app import main", code]
    lines += [f"assert main({list(map(str, command))!r}) == 0" for command in commands]
    lines.append("print(json.dumps(list(sys.modules)))")
    done = subprocess.run([sys.executable, "-c", "\n".join(lines)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return HEAVY & set(json.loads(done.stdout.splitlines()[-1]))


def test_an_onnx_export_predicts_without_torch(tmp_path):
    rows, out = write_csv(tmp_path / "rows.csv", sample_rows()[:5]), tmp_path / "out.csv"
    code = f"assert nlptrials.load({EXPORT!r}).predict('a')[0]['label']"
    commands = (["predict", EXPORT, "--text", "a"], ["predict", EXPORT, rows, "--out", out])
    assert not heavy_imports(code, *commands)
    assert len(out.read_text().splitlines()) == 6


def test_evaluating_an_onnx_export_imports_only_for_the_loss_and_the_intervals(tmp_path):
    rows = [row for row in sample_rows() if row["label"] in ("billing", "delivery")]
    file = write_csv(tmp_path / "rows.csv", rows[:20])
    assert heavy_imports("", ["evaluate", EXPORT, "--data", file]) <= {"torch", "scipy.special"}


def test_init_and_compare_import_no_framework(config, tiny, tmp_path):
    for seed in (0, 1):
        fit(config, tmp_path / str(seed), **LSTM, seed=seed)
    model = f"hyperparameters.model_name_or_path={tiny('bert')}"
    init = ["init", ROOT / "data/sample/tickets.csv", model]
    assert not heavy_imports("", init, ["compare", tmp_path / "0", tmp_path / "1"])


def test_a_probe_alone_imports_no_determined(config, tmp_path):
    alone = changed(config, {"validation": None, "folds": 2, "test": 0.1}, epochs=0)
    path = write_config(tmp_path / "config.yaml", alone)
    assert "determined" not in heavy_imports("", ["run", path, "--out", tmp_path / "run"])


def test_check_imports_neither_determined_nor_what_the_model_does_not_use(config, tmp_path):
    path = write_config(tmp_path / "config.yaml", changed(config, **LSTM))
    assert heavy_imports("", ["check", path]) <= {"torch"}
