"""Plug-in classes and metric functions, passed as objects."""

import json
import pickle

import pytest
from sklearn.metrics import balanced_accuracy_score, f1_score, hamming_loss

import nlptrials
from support.watching import GRID, small


class First(nlptrials.Head):
    name = "first"

    def __init__(self, hidden_size, settings):
        super().__init__()
        self.width = hidden_size

    def forward(self, states, mask):
        return states[:, 0]


@pytest.fixture
def config(config, tmp_path):
    return small(config, tmp_path)


def test_a_class_trains_loads_and_pickles_without_a_file(config, tmp_path, forget):
    result = nlptrials.run(config, {"hyperparameters.head": First}, tmp_path)
    assert result["hyperparameters"]["head"] == "first"
    forget()
    model = nlptrials.load(tmp_path, plugins=[First])
    pickled = pickle.dumps(model)
    forget()
    assert pickle.loads(pickled).predict(["a"]) == model.predict(["a"])


def test_functions_are_scored_on_labels_and_one_picks_the_best_model(config, tmp_path):
    overrides = {
        "searcher.metric": hamming_loss,
        "hyperparameters.plugins": [balanced_accuracy_score],
        "data.test": 0.2,
    }
    result = nlptrials.run(config, overrides, tmp_path)
    assert result["metric"] == "loss_hamming"
    assert result["metrics"]["loss_hamming"] == min(
        each["metrics"]["loss_hamming"] for each in result["history"]
    )
    rows = map(json.loads, (tmp_path / "test_predictions.jsonl").read_text().splitlines())
    gold, answers = zip(*((row["gold"], row["label"]) for row in rows), strict=True)
    assert result["test_metrics"]["loss_hamming"] == hamming_loss(gold, answers)
    expected = balanced_accuracy_score(gold, answers)
    assert result["test_metrics"]["balanced_accuracy_score"] == expected
    assert "loss_hamming" not in nlptrials.load(tmp_path).task.metric_names


def test_an_edited_function_does_not_get_the_old_run_back(config, tmp_path):
    nlptrials.run(config, {"searcher.metric": lambda gold, answers: 1.0}, tmp_path)
    nlptrials.run(config, {"searcher.metric": lambda gold, answers: 1.0}, tmp_path)
    with pytest.raises(nlptrials.UserError, match="the plug-ins have changed"):
        nlptrials.run(config, {"searcher.metric": lambda gold, answers: 2.0}, tmp_path)


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        (GRID | {"hyperparameters.head": First}, {"workers": 2}, "this one: First. Pass workers=1"),
        ({"searcher.metric": hamming_loss}, {"slots": 2}, "this one: hamming_loss. Pass slots=1"),
        ({"hyperparameters.loss": First}, {}, "Give a name, or the class of a loss"),
        ({"hyperparameters.plugins": [First(1, None)]}, {}, "Give the class itself"),
        ({"searcher.metric": lambda gold, answers: None}, {}, "must return one finite number"),
        ({"searcher.metric": f1_score}, {}, "The metric f1_score raised ValueError"),
        (
            {"searcher.metric": balanced_accuracy_score, "searcher.smaller_is_better": True},
            {},
            "rename the function",
        ),
    ],
)
def test_an_object_that_cannot_be_used_is_refused(config, tmp_path, overrides, options, message):
    with pytest.raises(nlptrials.UserError, match=message):
        nlptrials.run(config, overrides, tmp_path / "run", **options)
