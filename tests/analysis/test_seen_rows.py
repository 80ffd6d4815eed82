"""No score, temperature or threshold rests on a row that the model has trained on."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import nlptrials
from nlptrials import UserError
from support.tiny import sample_rows, write_csv
from support.training import LSTM, changed, write_config

PROBE = {"probe": True, "epochs": 0}
FOLDS = {"folds": 2, "validation": None}
ROWS = sample_rows()[:200]


def lines_of(run, name="predictions.jsonl"):
    return [json.loads(line) for line in Path(run, name).read_text().splitlines()]


def scored(run):
    names = [
        name for name in ("predictions.jsonl", "test_predictions.jsonl") if (run / name).exists()
    ]
    return {line["text"] for name in names for line in lines_of(run, name)}


def texts(rows):
    return {row["text"] for row in rows}


@pytest.fixture
def run(config, tmp_path):
    def train(name, rows, data=None, **settings):
        file = write_csv(tmp_path / f"{name}.csv", rows)
        return nlptrials.run(
            changed(config, {"train": file, **(data or {})}, **settings), out=tmp_path / name
        )

    return train


def as_released(run):
    """Without what a released run lacks: the record of its texts, and the later keys."""
    (run / "model/seen_texts.json").unlink(missing_ok=True)
    (run / "model/data_files.json").unlink()
    mark = json.loads((run / ".run.json").read_text())
    mark.pop("defaulted", None)
    (run / ".run.json").write_text(json.dumps(mark))
    config = yaml.safe_load((run / "experiment.yaml").read_text())
    config["data"].pop("verbatim", None)
    (run / "experiment.yaml").write_text(yaml.safe_dump(config))


@pytest.mark.parametrize("data", [{"test": 0.3}, FOLDS], ids=["shares", "folds"])
def test_retraining_from_a_copied_model_scores_only_the_new_rows(run, tmp_path, data):
    run("april", ROWS[:100], FOLDS, **PROBE)
    copy = shutil.copytree(tmp_path / "april/model", tmp_path / "copy")
    shutil.rmtree(tmp_path / "april")
    shouted = [row | {"text": f" {row['text'].upper()}"} for row in ROWS[:100]]
    result = run("may", shouted + ROWS[100:], data, **PROBE, model_name_or_path=str(copy))
    assert scored(tmp_path / "may") <= texts(ROWS[100:])
    held_out = 0 if "folds" in data else len(scored(tmp_path / "may"))
    assert result["rows"]["train"] == 200 - held_out and result["seen_rows"]["validation"] > 0
    for page in ("model/README.md", "report.html"):
        assert "are not scored, as the model has seen" in (tmp_path / "may" / page).read_text()


def test_seen_rows_fit_no_temperature_or_threshold(run, tmp_path):
    run("april", ROWS[:170], FOLDS, **PROBE)
    settings = PROBE | {"model_name_or_path": str(tmp_path / "april"), "target_precision": 0.3}
    result = run("may", ROWS, FOLDS, **settings | {"calibrate": True})
    lines = lines_of(tmp_path / "may")
    assert texts(lines) == texts(ROWS[170:]) and result["seen_rows"] == {"validation": 170}
    assert sum(fold["rows"]["validation"] for fold in result["folds"]) == 30
    assert all(fold["rows"]["train"] >= 170 for fold in result["folds"])
    assert sum(point["count"] for point in result["confidence"]["reliability"]) == 30


def test_a_target_that_the_new_rows_cannot_meet_offers_a_fresh_start(run, tmp_path):
    run("april", ROWS[:80], FOLDS, **PROBE)
    settings = PROBE | {"model_name_or_path": str(tmp_path / "april"), "target_precision": 0.95}
    result = run("may", ROWS[:120], FOLDS, **settings)
    assert result["confidence"]["coverage"] == 0
    assert any("Only 40 rows" in line and "start afresh" in line for line in result["warnings"])


def test_a_model_remembers_what_its_own_start_had_seen(run, tmp_path):
    run("april", ROWS[:60], FOLDS, **PROBE)
    run("may", ROWS[60:120], FOLDS, **PROBE, model_name_or_path=str(tmp_path / "april"))
    shutil.rmtree(tmp_path / "april")
    run("june", ROWS[:160], FOLDS, **PROBE, model_name_or_path=str(tmp_path / "may"))
    assert scored(tmp_path / "june") == texts(ROWS[120:160])


@pytest.mark.parametrize("data", [{}, FOLDS], ids=["share", "folds"])
def test_too_few_new_rows_are_refused_and_a_fresh_start_works(run, tmp_path, data):
    run("april", ROWS[:100], FOLDS, **PROBE)
    with pytest.raises(UserError, match=r"too few.*remove hyperparameters\.model_name_or_path"):
        run("may", ROWS[:104], data, **PROBE, model_name_or_path=str(tmp_path / "april"))
    assert run("may", ROWS[:104], data, **PROBE)["status"] == "completed"


def test_rows_that_are_divided_as_before_stay_as_they_were(run, tmp_path):
    run("april", ROWS[:80], {"test": 0.2}, **PROBE)
    again = run(
        "may", ROWS[:80], {"test": 0.2}, **PROBE, model_name_or_path=str(tmp_path / "april")
    )
    assert scored(tmp_path / "may") == scored(tmp_path / "april") and "seen_rows" not in again


def test_a_search_of_starting_models_ranks_them_on_rows_that_none_has_seen(config, run, tmp_path):
    run("april", ROWS[:100], FOLDS, **PROBE)
    fresh = config["hyperparameters"]["model_name_or_path"]
    models = {"type": "categorical", "vals": [fresh, str(tmp_path / "april")]}
    config["searcher"] = {"name": "grid"}
    run("may", ROWS, FOLDS, **PROBE, model_name_or_path=models)
    for trial in ("1", "2"):
        assert scored(tmp_path / "may/trials" / trial) == texts(ROWS[100:])


def test_a_student_with_folds_is_scored_only_where_its_teacher_held_out(run, tmp_path):
    run("teacher", ROWS[:100], {"validation": 0.3}, **PROBE)
    result = run("student", ROWS[:100], FOLDS, teacher=str(tmp_path / "teacher"), **LSTM)
    held_out = lines_of(tmp_path / "teacher")
    assert scored(tmp_path / "student") == texts(held_out)
    right = sum(line["label"] == line["gold"] for line in held_out) / len(held_out)
    assert result["distillation"]["teacher"]["metrics"]["accuracy"] == pytest.approx(right)


def test_a_teacher_that_saw_all_but_its_test_rows_shares_those_out(run, tmp_path, cli):
    run("teacher", ROWS[:100], FOLDS | {"test": 0.3}, **PROBE)
    settings = LSTM | {"teacher": str(tmp_path / "teacher")}
    with pytest.raises(UserError, match="The teacher has trained on 70 of the 70"):
        run("student", ROWS[:100], FOLDS | {"test": 0.3}, **settings)
    result = run("student", ROWS[:100], {"test": 0.3, "validation": None}, **settings)
    tested = texts(lines_of(tmp_path / "teacher", "test_predictions.jsonl"))
    assert scored(tmp_path / "student") == tested
    assert (result["rows"]["validation"], result["rows"]["test"]) == (15, 15)
    compared = cli("compare", tmp_path / "teacher", tmp_path / "student", "--json").json
    assert (compared["scored_on"], compared["rows"]) == ("test", 15)


def test_held_out_files_lose_the_rows_that_the_train_file_has(run, tmp_path):
    files = {
        "validation": write_csv(tmp_path / "validation.csv", ROWS[50:90]),
        "test": write_csv(tmp_path / "test.csv", ROWS[55:65] + ROWS[85:110]),
    }
    result = run("run", ROWS[:60], files, **PROBE)
    assert texts(lines_of(tmp_path / "run")) == texts(ROWS[60:90])
    assert texts(lines_of(tmp_path / "run", "test_predictions.jsonl")) == texts(ROWS[90:110])
    assert result["seen_rows"] == {"validation": 10, "test": 15}
    own = {"validation": str(tmp_path / "run.csv")}
    with pytest.raises(UserError, match="38 of the 40 validation rows are also in train"):
        run("most", ROWS[:88], {"validation": files["validation"]}, **PROBE)
    with pytest.raises(UserError, match="60 of the 60 validation rows are also in train"):
        run("same", ROWS[:60], own, **PROBE)
    purposely = run("same", ROWS[:60], own | {"include_seen": True}, **PROBE)
    assert purposely["rows"]["validation"] == 60 and purposely["seen_scored"]
    assert "which flatters it" in (tmp_path / "same/model/README.md").read_text()


@pytest.mark.parametrize("released", [False, True])
def test_evaluate_on_the_training_file_gives_the_test_score(run, tmp_path, cli, released):
    result = run("run", ROWS[:100], {"test": 0.3}, **PROBE)
    if released:
        as_released(tmp_path / "run")
    command = ("evaluate", tmp_path / "run", "--data", tmp_path / "run.csv", "--json")
    said = cli(*command)
    assert (said.json["rows"], said.json["seen_rows"]) == (30, 70) and "70 row(s)" in said.err
    assert said.json["metrics"]["accuracy"] == result["test_metrics"]["accuracy"]
    assert cli(*command, "--include-seen").json["rows"] == 100


def test_the_validation_file_gives_no_fair_score_but_can_check_an_export(run, tmp_path, cli):
    file = write_csv(tmp_path / "validation.csv", ROWS[60:80])
    run("run", ROWS[:60], {"validation": file}, **PROBE)
    refused = cli("evaluate", tmp_path / "run", "--data", file)
    assert refused.code == 2 and "was tuned on" in refused.err
    export = ("export", tmp_path / "run", "--format", "transformers", "--out", tmp_path / "out")
    assert cli(*export, "--data", file).code == 0


def test_compare_leaves_out_the_rows_that_either_model_has_seen(run, tmp_path, cli):
    run("one", ROWS[:60], FOLDS, **PROBE)
    run("other", ROWS[40:100], FOLDS, **PROBE)
    command = ("compare", tmp_path / "one", tmp_path / "other", "--json", "--data")
    found = cli(*command, write_csv(tmp_path / "all.csv", ROWS[:130])).json
    assert (found["rows"], found["seen_rows"]) == (30, 100)
    refused = cli(*command, tmp_path / "one.csv")
    assert refused.code == 2 and "--include-seen" in refused.err
    assert cli(*command, tmp_path / "one.csv", "--include-seen").json["rows"] == 60


def test_an_export_knows_its_training_file_and_nothing_of_other_rows(run, tmp_path, cli):
    run("run", ROWS[:60], FOLDS, **PROBE)
    export = ("export", tmp_path / "run", "--format", "onnx", "--out", tmp_path / "onnx")
    moved = (tmp_path / "run.csv").rename(tmp_path / "moved.csv")
    assert cli(*export, "--data", moved).code == 2 and cli(*export).code == 0
    refused = cli("evaluate", tmp_path / "onnx", "--data", moved)
    assert refused.code == 2 and "was trained on" in refused.err
    other = write_csv(tmp_path / "other.csv", ROWS[50:70])
    assert cli("evaluate", tmp_path / "onnx", "--data", other, "--json").json["seen_unknown"]


@pytest.mark.parametrize("data", [{"test": 0.2}, FOLDS], ids=["shares", "folds"])
@pytest.mark.parametrize("rows_now", [60, 90], ids=["same file", "grown file"])
def test_a_released_models_run_folder_tells_what_it_saw(run, tmp_path, cli, data, rows_now):
    learnt_from = 60 - run("april", ROWS[:60], data, **PROBE)["rows"].get("test", 0)
    as_released(tmp_path / "april")
    write_csv(tmp_path / "april.csv", ROWS[:rows_now])
    file = write_csv(tmp_path / "all.csv", ROWS[:100])
    found = cli("evaluate", tmp_path / "april", "--data", file, "--json").json
    assert found["seen_rows"] == learnt_from and "seen_unknown" not in found


def test_a_released_model_without_its_run_is_said_to_be_unknown(run, tmp_path, cli):
    run("april", ROWS[:60], **PROBE)
    as_released(tmp_path / "april")
    copy = shutil.copytree(tmp_path / "april/model", tmp_path / "copy")
    (tmp_path / "april.csv").unlink()
    file = write_csv(tmp_path / "all.csv", ROWS[:100])
    for model in (copy, tmp_path / "april"):
        said = cli("evaluate", model, "--data", file, "--json")
        assert said.json["seen_unknown"] and "it is unknown" in said.err
    result = run("may", ROWS[:100], **PROBE, model_name_or_path=str(copy))
    assert result["seen_unknown"] and any("it is unknown" in line for line in result["warnings"])
    assert "it is unknown" in (tmp_path / "may/model/README.md").read_text()
    file = write_csv(tmp_path / "all.csv", ROWS[:110])
    later = cli("evaluate", tmp_path / "may", "--data", file, "--json").json
    assert later["seen_unknown"] and later["seen_rows"] == 100


def test_a_stored_record_keeps_its_meaning(run, tmp_path, cli):
    """The hash is BLAKE2b's 8 bytes of "where is my parcel?"."""
    run("run", ROWS[:40], **PROBE)
    record = {"format": 1, "complete": True, "hashes": "CU68BXMdvGU="}
    (tmp_path / "run/model/seen_texts.json").write_text(json.dumps(record))
    file = write_csv(tmp_path / "a.csv", [*ROWS[:9], ROWS[9] | {"text": "Where is  my parcel?"}])
    assert cli("evaluate", tmp_path / "run", "--data", file, "--json").json["seen_rows"] == 1


@pytest.mark.parametrize("released", [False, True])
def test_an_export_is_no_start_or_teacher_on_its_own_file(config, run, tmp_path, cli, released):
    run("run", ROWS[:60], **PROBE)
    if released:
        as_released(tmp_path / "run")
    out = tmp_path / "export"
    assert cli("export", tmp_path / "run", "--format", "transformers", "--out", out).code == 0
    assert cli("evaluate", out, "--data", tmp_path / "run.csv").code == 2
    grown = {"train": write_csv(tmp_path / "run.csv", ROWS[:90])}
    for settings in ({"model_name_or_path": str(out)}, LSTM | {"teacher": str(out)}):
        with pytest.raises(UserError, match="the run that it was made from"):
            nlptrials.run(changed(config, grown, **settings), out=tmp_path / "again")


@pytest.mark.parametrize("data", [{}, FOLDS], ids=["share", "folds"])
def test_a_released_run_on_an_audits_sheet_goes_on_and_knows_its_texts(
    config, run, tmp_path, cli, data
):
    rows = [row | {"text": f"@bank {row['text']}"} for row in ROWS[:60]]
    added = {"suggested": "", "score": "", "audit": ""}
    sheet = [row | {"text": f"'{row['text']}", **added, "row": n} for n, row in enumerate(rows)]
    result = run("april", sheet[::-1], data | {"verbatim": True}, **PROBE)
    as_released(tmp_path / "april")
    assert run("april", sheet[::-1], data, **PROBE)["metrics"] == result["metrics"]
    file = write_csv(tmp_path / "all.csv", rows + ROWS[60:70])
    found = cli("evaluate", tmp_path / "april", "--data", file, "--json").json
    assert found["seen_rows"] == 60


def test_rows_added_above_a_released_runs_make_its_record_unknown(run, tmp_path, cli):
    run("april", ROWS[:60], **PROBE)
    as_released(tmp_path / "april")
    file = write_csv(tmp_path / "april.csv", ROWS[60:70] + ROWS[:60])
    assert cli("evaluate", tmp_path / "april", "--data", file, "--json").json["seen_unknown"]


def test_a_bundle_carries_what_a_released_run_has_seen(config, run, tmp_path, cli):
    run("april", ROWS[:100], FOLDS, **PROBE)
    as_released(tmp_path / "april")
    data = {"train": write_csv(tmp_path / "may.csv", ROWS)}
    may = changed(config, data, **PROBE, model_name_or_path=str(tmp_path / "april"))
    path = write_config(tmp_path / "may.yaml", may)
    assert cli("bundle", path, "--out", tmp_path / "upload").code == 0
    here, there = (
        cli("check", each, "--json").json for each in (path, tmp_path / "upload/experiment.yaml")
    )
    assert there["overlap"] == here["overlap"] > 0


def test_out_of_scope_rows_that_were_seen_are_left_out_too(run, tmp_path, cli):
    run("run", ROWS[:60], FOLDS, **PROBE)
    outside = [row | {"label": "other"} for row in ROWS[50:70]]
    file = write_csv(tmp_path / "test.csv", ROWS[70:100] + outside)
    found = cli("evaluate", tmp_path / "run", "--data", file, "data.out_of_scope=other", "--json")
    assert found.json["confidence"]["out_of_scope"]["rows"] == 10


def test_a_released_run_keeps_the_labels_that_it_guessed(run, tmp_path):
    rows = [row | {"label": f"__label__{row['label']}"} for row in ROWS[:60]]
    labels = sorted({row["label"] for row in rows})
    result = run("april", rows, {"labels": labels}, **PROBE)
    as_released(tmp_path / "april")
    saved = yaml.safe_load((tmp_path / "april/experiment.yaml").read_text())
    del saved["data"]["labels"]
    (tmp_path / "april/experiment.yaml").write_text(yaml.safe_dump(saved))
    again = run("april", rows, **PROBE)
    assert (again["metrics"], again["schema"]["labels"]) == (result["metrics"], labels)
    with pytest.raises(UserError, match=r"rows have changed.*earlier release.*misread"):
        run("april", rows[:59], **PROBE)
