"""Scores by a column, and the search for slices on which a model is worse."""

import dataclasses
import datetime
import json

import numpy as np
import pyarrow as pa
import pytest

import nlptrials
from nlptrials.analysis.compare import compare
from nlptrials.analysis.compare.scored import Comparison, Run
from nlptrials.analysis.slices import score_slices, weak_slices
from nlptrials.data.examples import Examples, Schema
from nlptrials.tasks import task_for
from nlptrials.tasks.held_out import Scored
from support.serving import LABELS, classifier
from support.tasks import variant
from support.tiny import sample_rows, write_csv
from support.training import changed, write_config

TASK = task_for(Schema("classification", ("a", "b")))


def rows_with(columns, targets, texts=None, groups=None):
    size = len(targets)
    cells = [json.dumps({name: own[at] for name, own in columns.items()}) for at in range(size)]
    rows = Examples.of(texts or [f"text {at}" for at in range(size)], targets=targets)
    return dataclasses.replace(rows, columns=pa.array(cells), groups=groups)


def scored(is_right, columns, **more):
    gold = np.arange(len(is_right)) % 2
    logits = np.eye(2)[np.where(is_right, gold, 1 - gold)]
    return Scored(TASK, logits, rows_with(columns, gold, **more))


def sizes(cells):
    slices = score_slices(scored(np.ones(len(cells), bool), {"c": cells}), ["c"])["c"]
    return {each["value"]: each["rows"] for each in slices}


def days(form, count, step=1):
    first = datetime.date(2024, 1, 1)
    return [(first + datetime.timedelta(day * step)).strftime(form) for day in range(count)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Web", "web ", "Web", "", None, "#N/A", "app"], {"Web": 3, "(empty)": 3, "app": 1}),
        ([1, 2, 5, 5, True], {"1": 1, "2": 1, "5": 2, "true": 1}),
        (
            [*map(str, range(1, 51)), ""],
            {f"{n} to {n + 9}": 10 for n in range(1, 51, 10)} | {"(empty)": 1},
        ),
        (["0"] * 60 + [f"{n},5" for n in range(15)], {"0": 60, "0.5 to 14.5": 15}),
        ([*range(15), *[100] * 85], {"0 to 14": 15, "100": 85}),
        (["0"] * 60 + [f"{n:,}" for n in range(900, 2400, 100)], {"0": 60, "900 to 2300": 15}),
        (
            [*days("%Y-%m-%d", 14), "9999-12-31T23:59:59.9999999"],
            {"2024-W01": 7, "2024-W02": 7, "9999-W52": 1},
        ),
        (
            [*(f"${n}.50" for n in range(15)), "N/A", "unknown", "n/a"],
            {f"{n}.5 to {n + 2}.5": 3 for n in range(0, 15, 3)} | {"N/A": 2, "unknown": 1},
        ),
        (days("%Y-%m-%d", 14), {"2024-W01": 7, "2024-W02": 7}),
        (days("%d/%m/%Y", 91), {"2024-01": 31, "2024-02": 29, "2024-03": 31}),
        (days("%Y-%m-%dT09:30:00", 14, 200), None),
        ([["x", "y"], []], {"x, y": 1, "(empty)": 1}),
    ],
)
def test_values_are_merged_and_numbers_and_dates_are_binned(cells, expected):
    years = [cell[:4] for cell in cells] if expected is None else []
    assert sizes(cells) == (expected or {year: years.count(year) for year in years})


def test_numbered_classes_are_not_binned():
    names = [str(number) for number in range(20)]
    rows = rows_with({}, np.arange(40) % 20)
    slices = task_for(Schema("classification", names)).slicer(rows).slices("label")
    assert [(each.value, len(each.rows)) for each in slices] == [(name, 2) for name in names]


def test_rare_values_share_a_slice():
    found = sizes([f"id {n}" for n in range(130)])
    assert len(found) == 101 and found["(all others)"] == 30


def ten_columns(random):
    columns = {f"c{n}": random.integers(2 + n % 5, size=1000).tolist() for n in range(9)}
    return columns | {"channel": (random.permutation(1000) // 100).tolist()}


def named(found):
    return [(each["column"], each["value"]) for each in weak_slices(found)["found"]]


def test_a_planted_slice_is_named_and_chance_is_not():
    hits = alarms = 0
    for seed in range(10):
        random = np.random.default_rng(seed)
        columns, luck = ten_columns(random), random.random(1000)
        planted = luck < np.where(np.array(columns["channel"]) == 0, 0.65, 0.85)
        hits += ("channel", "0") in named(scored(planted, columns))
        alarms += bool(named(scored(luck < 0.85, columns)))
    assert hits >= 9 and alarms <= 1


@pytest.mark.parametrize("by", ["groups", "texts"])
def test_groups_or_copies_that_fail_together_raise_no_more_alarms(by):
    alarms = {True: 0, False: 0}
    for seed in range(10):
        random, groups = np.random.default_rng(seed), np.arange(1000) // 10
        columns = {f"c{n}": random.integers(4, size=100)[groups].tolist() for n in range(10)}
        is_right = (random.random(100) < 0.8)[groups]
        shown = {by: groups if by == "groups" else [f"text {n}" for n in groups]}
        for known in alarms:
            alarms[known] += bool(named(scored(is_right, columns, **(shown if known else {}))))
    assert alarms[True] <= 1 and alarms[False] >= 9


def test_copies_do_not_narrow_a_slices_interval():
    def low(copies):
        numbers = np.repeat(np.arange(40), [copies] * 10 + [1] * 30)
        own = scored(numbers < 30, {"c": ["x"] * len(numbers)}, texts=[f"a{n}" for n in numbers])
        return score_slices(own, ["c"])["c"][0]["intervals"]["accuracy"][0]

    assert low(50) == pytest.approx(low(1))


def test_length_is_looked_at_and_our_own_columns_are_not():
    is_right = np.arange(500) >= 100
    texts = [f"word{n} " * (1 if right else 30) for n, right in enumerate(is_right)]
    marks = ["" if right else "x" for right in is_right]
    ours = dict.fromkeys(("suggested", "score", "audit", "row", "labelled_by", "drawn"), marks)
    assert named(scored(is_right, ours, texts=texts)) == [("length", "30 words")]
    assert named(scored(is_right, {"score": marks})) == [("score", "x")]


@pytest.mark.parametrize("is_right", [True, False])
def test_a_model_that_is_always_right_or_always_wrong_has_no_weak_slice(is_right):
    assert not named(scored(np.full(1000, is_right), ten_columns(np.random.default_rng(0))))


def test_a_regression_that_is_too_high_on_one_slice_has_it_first():
    random = np.random.default_rng(0)
    gold, shops = random.normal(size=400).astype(np.float32), np.arange(400) % 4
    values = gold + 0.3 * random.normal(size=400) + (shops == 2)
    values[0] += 3  # One wild row makes no slice.
    rows = rows_with({"shop": shops.tolist()}, gold)
    found = Scored(task_for(Schema("regression")), values[:, None], rows)
    assert named(found) == [("shop", "2")]
    worst = score_slices(found, ["shop"])["shop"][0]
    assert worst["metrics"]["loss"] == pytest.approx(np.square(values - gold)[shops == 2].mean())


def test_compare_names_the_slice_that_fell_though_the_whole_did_not():
    random = np.random.default_rng(0)
    columns, before = ten_columns(random), random.random(1000) < 0.8
    channel = np.array(columns["channel"])
    after = np.where(random.random(1000) < 0.1, random.random(1000) < 0.8, before)
    after = np.where(channel == 3, after & (random.random(1000) < 0.6), after | (channel > 7))
    runs = [
        Run(name, "accuracy", [scored(own, columns)]) for name, own in (("a", before), ("b", after))
    ]
    line = compare(Comparison(runs, "test"), by=["Channel", "c0"])["runs"][1]
    worst, *others = line["worse_slices"]
    assert line["verdict"] == "noise" and {each["verdict"] for each in others} == {"noise"}
    assert (worst["column"], worst["value"], worst["verdict"]) == ("channel", "3", "worse")
    expected = [own[channel == 3].mean() for own in (before, after)]
    assert [worst["reference"], worst["score"]] == pytest.approx(expected)


def test_evaluate_by_gives_what_each_slices_own_file_does(tiny, tmp_path, cli):
    rows = [row for row in sample_rows() if row["label"] in LABELS][:90]
    rows = [row | {"channel": ("web", "app", "\x1b[2J")[n % 3]} for n, row in enumerate(rows)]
    command = ("evaluate", classifier(tiny), "--data")
    file = write_csv(tmp_path / "rows.csv", rows)
    slices = cli(*command, file, "--by", "channel", "--by", "label", "--json").json["slices"]
    for each in slices["channel"]:
        own = [row for row in rows if row["channel"] == each["value"]]
        alone = cli(*command, write_csv(tmp_path / "own.csv", own), "--json").json
        assert each["rows"] == 30 and each["metrics"] == pytest.approx(alone["metrics"], abs=1e-4)
        assert each["intervals"]["accuracy"] == pytest.approx(alone["intervals"]["accuracy"])
    scores = [each["metrics"]["accuracy"] for each in slices["label"]]
    assert scores == sorted(scores) and {each["value"] for each in slices["label"]} == set(LABELS)
    shown = cli(*command, file, "--by", "channel").out
    assert "\x1b" not in shown and f"{slices['channel'][0]['metrics']['accuracy']:.4f}" in shown
    refused = cli(*command, file, "--by", "chanel")
    assert refused.code == 2 and "Did you mean channel?" in refused.err


def test_a_run_scores_its_slices_names_a_weak_one_and_can_add_more(config, tmp_path, cli):
    words = ("card", "parcel")
    rows = [
        {"text": f"{words[n % 2]} {n}", "label": words[n % 2], "channel": "web", "shop": n % 3}
        for n in range(400)
    ]
    for row in rows[:40]:
        row |= {"channel": "<fax>", "label": words[row["label"] == "card"]}
    data = {"train": write_csv(tmp_path / "rows.csv", rows), "validation": None, "folds": 2}
    own = changed(config, data | {"slices": "channel"}, probe=True, epochs=0)
    path, out = write_config(tmp_path / "own.yaml", own), tmp_path / "run"
    refused = cli("run", path, "data.slices=region", "--out", out)
    assert refused.code == 2 and "data.slices is 'region'" in refused.err and not out.exists()

    printed = cli("run", path, "--out", out).out
    result = json.loads((out / "result.json").read_text())
    assert [(each["value"], each["rows"]) for each in result["slices"]["channel"]] == [
        ("<fax>", 40),
        ("web", 360),
    ]
    assert "worse where channel is '<fax>'" in printed
    assert "worse where channel is &#39;&lt;fax&gt;" in (out / "report.html").read_text()

    later = cli("run", path, "data.slices=[shop, channel]", "--out", out, "--json").json
    assert later["slices"]["channel"] == result["slices"]["channel"]
    assert len(later["slices"]["shop"]) == 3 and "<bdi>shop" in (out / "report.html").read_text()
    same = cli("compare", out, out, "--by", "shop")
    assert "No slice has a worse accuracy" in same.out


@pytest.mark.parametrize("name", ["tags", "questions", "multi-label", "regression"])
def test_every_task_is_scored_by_length(name, config, tiny, tmp_path):
    own = changed(variant(name, config, tiny, tmp_path), {"slices": ["length"]})
    result = nlptrials.run(own, out=tmp_path / "run")
    slices = result["slices"]["length"]
    assert sum(each["rows"] for each in slices) == result["rows"]["validation"] and len(slices) > 1
    assert all(each["metrics"].keys() == result["metrics"].keys() for each in slices)


def test_errors_of_several_labels_are_what_micro_f1_lacks():
    random, task = np.random.default_rng(0), task_for(Schema("multi_label", "abc"))
    found = Scored(task, random.normal(size=(50, 3)), rows_with({}, random.random((50, 3)) < 0.4))
    errors, totals = task.row_errors(found.answers())
    assert 1 - errors.sum() / totals.sum() == pytest.approx(found.metrics()["f1_micro"])


def test_a_metric_that_one_class_leaves_undefined_is_left_out_of_its_slice(config, tmp_path):
    def share_of_two(gold, predicted):
        return 0.5 if len(set(gold)) > 1 else float("nan")

    own = changed(config, {"slices": "label", "max_train_rows": 32}, plugins=[share_of_two])
    result = nlptrials.run(own, out=tmp_path)
    assert "share_of_two" in result["metrics"]
    assert all("share_of_two" not in each["metrics"] for each in result["slices"]["label"])
