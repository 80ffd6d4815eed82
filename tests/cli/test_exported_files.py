"""Other programs' files go through every command."""

import json
import shutil
from pathlib import Path

import pytest

from nlptrials.config.document import read_document
from nlptrials.config.experiment import load_experiment
from nlptrials.recipe.plan import prepare
from support import tool_exports as tools
from support.saved import save

SAVED = Path(__file__).parents[1] / "io" / "by_datasets"


@pytest.fixture
def through_every_command(cli, tiny, tmp_path):
    """Returns the experiment's `data`, the score, and the predictions."""

    def run(source, later=None):
        config, out, bundle = tmp_path / "sub" / "a.yaml", tmp_path / "run", tmp_path / "bundle"
        model = f"hyperparameters.model_name_or_path={tiny('bert')}"
        for command in (
            ("init", source, model, "hyperparameters.epochs=1", "--out", config),
            ("check", config),
            ("run", config, "--out", out),
            ("bundle", config, "--out", bundle),
        ):
            assert (done := cli(*command)).code == 0, done.err
        staged = prepare(load_experiment(bundle.rename(tmp_path / "moved") / "experiment.yaml"))
        assert staged.corpus.digests() == prepare(load_experiment(config)).corpus.digests()
        scores = cli("evaluate", out, "--data", later or source, "--include-seen", "--json").json
        predictions = cli("predict", out, later or source, "--json").json
        return read_document(config)["data"], scores, predictions

    return run


@pytest.mark.parametrize(
    "write", [tools.fasttext, tools.label_studio, tools.prodigy, tools.doccano]
)
def test_a_tool_s_export(through_every_command, tmp_path, write):
    data, scores, predictions = through_every_command(save(tmp_path, write(tools.SINGLE), "export"))
    assert (data["kind"], scores["rows"]) == ("classification", 20)
    assert [row["text"] for row in predictions] == [text for text, _ in tools.SINGLE]
    assert {row["label"] for row in predictions} <= {"good", "bad"}


def test_a_saved_dataset_dict_keeps_its_test_split(through_every_command, tmp_path):
    folder = shutil.copytree(SAVED / "dict", tmp_path / "reviews")
    data, scores, predictions = through_every_command(folder, folder / "test")
    assert (data["test"], scores["rows"], len(predictions)) == (str(folder), 4, 4)


def test_numbers_beside_a_file_of_names_are_predicted_as_names(through_every_command, tmp_path):
    cells = ["0", "1", "0,2", "2", "0,1,2"] * 4
    rows = "".join(f"{text}\t{c}\n" for (text, _), c in zip(tools.SINGLE, cells, strict=True))
    names = save(tmp_path, "joy\nanger\nfear\n", "labels.txt")
    data, scores, predictions = through_every_command(save(tmp_path, rows, "train.tsv"))
    assert (data["kind"], data["label_names"], scores["rows"]) == ("multi_label", str(names), 20)
    assert all(name in json.dumps(predictions[0]) for name in ("joy", "anger", "fear"))
    assert list((tmp_path / "moved").rglob("labels.txt"))
