import pytest

import nlptrials
from support.tiny import sample_rows, write_csv
from support.training import LSTM, changed

PROBE = {"probe": True, "epochs": 0}
FOLDS = {"folds": 2, "validation": None}


@pytest.fixture
def warned(config, tmp_path):
    def run(name, rows, data=None, **settings):
        file = write_csv(tmp_path / f"{name}.csv", sample_rows()[rows])
        experiment = changed(config, {"train": file, "test": 0.2, **(data or {})}, **settings)
        result = nlptrials.run(experiment, out=tmp_path / name)
        return "".join(line for line in result["warnings"] if "seems to have trained" in line)

    return run


@pytest.mark.parametrize("data", [{}, FOLDS], ids=["share", "folds"])
def test_a_grown_file_is_warned_of_and_new_rows_are_not(warned, tmp_path, data):
    assert not warned("old", slice(60), data, **PROBE)
    again = PROBE | {"model_name_or_path": str(tmp_path / "old")}
    assert "other rows in data.test" in warned("grown", slice(100), data, **again)
    assert not warned("new", slice(60, 120), data, **again)


def test_rows_that_are_divided_as_before_are_fair(warned, tmp_path):
    warned("old", slice(60), **PROBE)
    assert not warned("more", slice(60), **PROBE, model_name_or_path=str(tmp_path / "old/model"))


def test_a_teacher_with_folds_has_seen_its_students_validation_rows(warned, tmp_path):
    warned("old", slice(60), FOLDS, **PROBE)
    found = warned("small", slice(60), teacher=str(tmp_path / "old"), **LSTM)
    assert "of the validation rows" in found and "Go by the test score" in found


def test_an_earlier_runs_damaged_predictions_fail_nothing(warned, tmp_path):
    warned("old", slice(60), **PROBE)
    (tmp_path / "old/predictions.jsonl").write_text("{")
    assert not warned("grown", slice(100), **PROBE, model_name_or_path=str(tmp_path / "old"))
