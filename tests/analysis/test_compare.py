"""`compare`, on run folders written here with known predictions."""

import json
import math

import numpy as np
import pytest

ROWS = 400


def write_run(folder, right, labels=("no", "yes"), text="row", positives=None):
    """A run that is right on the rows where `right` is true. By default, odd rows are `yes`."""
    if positives is None:
        positives = np.arange(len(right)) % 2
    folder.mkdir(parents=True)
    with (folder / "predictions.jsonl").open("w") as file:
        for row, is_right in enumerate(right):
            gold, other = ("yes", "no") if positives[row] else ("no", "yes")
            logits = [float(name == (gold if is_right else other)) for name in labels]
            print(json.dumps({"text": f"{text} {row}", "gold": gold, "logits": logits}), file=file)
    schema = {"kind": "classification", "labels": labels, "positive_label": "yes"}
    result = {"format": 1, "metric": "accuracy", "schema": schema}
    (folder / "result.json").write_text(json.dumps(result | {"rows": {"validation": len(right)}}))
    return folder


def write_seeds(folder, counts):
    write_run(folder, first(max(counts)))
    for number, count in enumerate(counts, 1):
        write_run(folder / "trials" / str(number), first(count))
    result = json.loads((folder / "result.json").read_text())
    result["seeds"] = {"trials": list(range(1, len(counts) + 1))}
    (folder / "result.json").write_text(json.dumps(result))
    return folder


def first(count):
    return np.arange(ROWS) < count


def test_the_interval_is_that_of_a_paired_difference(tmp_path, cli):
    # b gains 30 rows and loses 20: a mean of 10/400, with a variance of 50/400 - mean² a row.
    a, b = write_run(tmp_path / "a", first(300)), first(330) & ~first(20)
    line = cli("compare", a, write_run(tmp_path / "b", b), "--json").json["runs"][1]
    margin = 1.96 * math.sqrt((50 / ROWS - 0.025**2) / ROWS)
    assert line["difference"] == pytest.approx(0.025) and line["verdict"] == "noise"
    assert line["interval"] == pytest.approx([0.025 - margin, 0.025 + margin], abs=0.004)
    printed = cli("compare", a, tmp_path / "b")
    assert "is within noise" in printed.out and "One seed only" in printed.err


def test_a_small_gain_with_no_loss_is_real_because_rows_are_paired(tmp_path, cli):
    a, b = write_run(tmp_path / "a", first(300)), write_run(tmp_path / "b", first(312))
    found = cli("compare", a, b, a, "--json").json
    assert [run.get("verdict") for run in found["runs"]] == [None, "better", "noise"]
    assert found["confidence"] == pytest.approx(0.975)
    assert cli("compare", b, a, "--json").json["runs"][1]["verdict"] == "worse"
    by_loss = cli("compare", a, b, "--metric", "loss", "--json").json["runs"][1]
    assert by_loss["difference"] < 0 and by_loss["verdict"] == "better"


def test_the_same_gain_is_noise_when_seeds_swing_by_more(tmp_path, cli):
    a = write_seeds(tmp_path / "a", [300, 301, 299])
    steady = write_seeds(tmp_path / "steady", [320, 321, 319])
    swinging = write_seeds(tmp_path / "swinging", [280, 360, 320])
    runs = cli("compare", a, steady, swinging, "--json").json["runs"]
    assert [run["mean"] for run in runs] == pytest.approx([0.75, 0.8, 0.8])
    assert runs[2]["std"] == pytest.approx(0.1)
    assert [run["verdict"] for run in runs[1:]] == ["better", "noise"]


def test_the_order_of_the_classes_does_not_matter(tmp_path, cli):
    a = write_run(tmp_path / "a", first(301))
    b = write_run(tmp_path / "b", first(301), labels=("yes", "no"))
    assert cli("compare", a, b, "--metric", "f1", "--json").json["runs"][1]["interval"] == [0, 0]


def test_what_cannot_be_compared_is_refused(tmp_path, cli):
    a, cut = write_run(tmp_path / "a", first(300)), write_run(tmp_path / "cut", first(300))
    lines = (cut / "predictions.jsonl").read_text().splitlines()
    (cut / "predictions.jsonl").write_text("\n".join(lines[:10]))
    cases = {
        "400 and 399 rows": [write_run(tmp_path / "short", first(300)[:-1])],
        "different rows (their texts": [write_run(tmp_path / "other", first(300), text="other")],
        "Did you mean accuracy?": [a, "--metric", "acuracy"],
        "has no result.json": [tmp_path / "nowhere"],
        "is damaged": [cut],
        "two run folders": [],
    }
    for message, arguments in cases.items():
        refused = cli("compare", a, *arguments)
        assert refused.code == 2 and message in refused.err


def test_the_same_rows_in_another_order_are_paired(tmp_path, cli):
    a, b = (write_run(tmp_path / name, first(300)) for name in "ab")
    lines = (b / "predictions.jsonl").read_text().splitlines(keepends=True)
    (b / "predictions.jsonl").write_text("".join(reversed(lines)))
    assert cli("compare", a, b, "--json").json["runs"][1]["interval"] == [0, 0]


def test_a_margin_is_answered_by_the_exit_code(tmp_path, cli):
    # b loses 8 rows of 400: a fall of 0.02, with an interval that reaches about 0.035.
    a, b = write_run(tmp_path / "a", first(300)), write_run(tmp_path / "b", first(292))
    assert cli("compare", a, b, "--margin", 0.04, "--json").json["runs"][1]["no_worse"]
    failed = cli("compare", a, b, "--margin", 0.03)
    assert failed.code == 3 and "may be worse" in failed.out
    assert cli("compare", a, b, "--margin", 0, "--metric", "loss").code == 3
    assert cli("compare", b, a, "--margin", 0, "--metric", "loss").code == 0
    assert cli("compare", a, b, "--margin", "nan").code == 2


def test_too_few_rows_do_not_pass_a_margin(tmp_path, cli):
    # A model that is worse on 1 row in 200 agrees on all of 400 rows once in seven times.
    a, b = write_run(tmp_path / "a", first(300)), write_run(tmp_path / "b", first(330))
    agreeing = cli("compare", a, a, "--margin", 0.005)
    assert agreeing.code == 3 and "can hide a further fall of 0.0075" in agreeing.err
    assert cli("compare", a, a, "--margin", 0.01).code == 0
    # A clear gain leaves room for those rows, and a loss is no share of the rows.
    for other, metric in ((b, "accuracy"), (a, "loss")):
        passed = cli("compare", a, other, "--margin", 0.005, "--metric", metric)
        assert passed.code == 0 and "can hide" not in passed.err


@pytest.mark.parametrize(
    ("metric", "positives", "code"),
    [("f1", 3, 3), ("f1_macro", 20, 3), ("mcc", 20, 3), ("accuracy", 3, 0), ("f1", 310, 0)],
)
def test_a_margin_needs_enough_of_the_rows_that_the_metric_rests_on(
    tmp_path, cli, metric, positives, code
):
    run = write_run(tmp_path / "a", np.ones(320, bool), positives=np.arange(320) < positives)
    assert cli("compare", run, run, "--margin", 0.01, "--metric", metric).code == code


def test_the_classes_that_got_worse_are_listed(tmp_path, cli):
    # a calls every row by its name, and b calls half of the `yes` rows `no`.
    a = write_run(tmp_path / "a", first(ROWS))
    b = write_run(tmp_path / "b", np.arange(ROWS) % 4 != 1, labels=("yes", "no"))
    yes, no = cli("compare", a, b, "--json").json["runs"][1]["worse_classes"]
    assert (yes["label"], yes["support"], yes["verdict"]) == ("yes", 200, "worse")
    assert (yes["reference_f1"], yes["f1"], no["f1"]) == pytest.approx((1, 2 / 3, 0.8))
    assert cli("compare", b, a, "--json").json["runs"][1]["worse_classes"] == []
    assert "Classes whose F1 is lower" in cli("compare", a, b).out


def test_a_gain_in_one_group_alone_is_noise(tmp_path, cli):
    a, b = write_run(tmp_path / "a", first(300)), write_run(tmp_path / "b", first(320))
    lines = map(json.loads, (a / "predictions.jsonl").read_text().splitlines())
    grouped = (json.dumps(line | {"group": row // 20}) for row, line in enumerate(lines))
    (a / "predictions.jsonl").write_text("\n".join(grouped))
    found = cli("compare", a, b, "--json").json
    assert (found["groups"], found["runs"][1]["verdict"]) == (20, "noise")


@pytest.mark.parametrize("metric", ["accuracy", "loss"])
def test_one_row_tells_no_runs_apart(tmp_path, cli, metric):
    right, wrong = write_run(tmp_path / "right", [True]), write_run(tmp_path / "wrong", [False])
    for runs in ((right, wrong), (wrong, right)):
        found = cli("compare", *runs, "--metric", metric, "--json").json
        line = found["runs"][1]
        assert {each["verdict"] for each in (line, *line["worse_classes"])} == {"noise"}
        gate = cli("compare", *runs, "--metric", metric, "--margin", 0.01)
        assert gate.code == 3 and "tell no runs apart" in gate.err
