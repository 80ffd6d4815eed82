import collections
import datetime
import random

import pytest

from nlptrials import UserError
from support.saved import labelled, load, save, texts

SHARES = {"validation": 0.2, "test": 0.1}


def sides(corpus):
    return [texts(rows) for rows in (corpus.train, corpus.validation, corpus.test)]


def test_shares_hold_each_class_in_proportion(tmp_path):
    corpus = load(save(tmp_path, labelled(["a"] * 150 + ["b"] * 40 + ["c"] * 10)), **SHARES)
    assert collections.Counter(corpus.validation.gold.tolist()) == {0: 30, 1: 8, 2: 2}
    assert collections.Counter(corpus.test.gold.tolist()) == {0: 15, 1: 4, 2: 1}
    assert len({text for side in sides(corpus) for text in side}) == 200
    assert corpus.metric == "f1_macro"


def test_scores_and_sets_of_labels_are_stratified_too(tmp_path):
    scores = load(save(tmp_path, labelled([n + 0.5 for n in range(100)])), validation=0.1)
    assert sorted(int(score // 10) for score in scores.validation.gold) == list(range(10))
    sets = load(save(tmp_path, labelled(["a"] * 90 + ["a|rare"] * 10)), validation=0.2)
    assert sets.validation.gold.sum(0).tolist() == [20, 2]


def test_the_split_follows_the_seed_and_not_the_order_of_rows(tmp_path):
    header, *lines = labelled("ab" * 50).splitlines(keepends=True)
    path = save(tmp_path, header + "".join(lines))
    first = sides(load(path, **SHARES))
    assert sides(load(path, **SHARES, split_seed=1))[2] != first[2]
    assert sides(load(path, validation=0.4, test=0.1))[2] == first[2]
    random.Random(0).shuffle(lines)
    again = sides(load(save(tmp_path, header + "".join(lines)), **SHARES))
    assert list(map(sorted, again)) == list(map(sorted, first))


def test_duplicates_stay_on_one_side_and_conflicts_are_reported(tmp_path):
    rows = [[form.format(n), "ab"[n % 2]] for n in range(50) for form in ("Row {}", "ROW  {} ")]
    corpus = load(save(tmp_path, [["text", "label"], *rows, ["Row 0", "b"]]), **SHARES)
    numbers = [{text.split()[1] for text in side} for side in sides(corpus)]
    assert sum(map(len, numbers)) == 50
    assert corpus.warnings == ["1 text(s) have conflicting labels, such as 'Row 0'."]


def test_a_group_stays_on_one_side_with_any_group_that_shares_a_text(tmp_path):
    rows = [[f"customer {n // 5} row {n}", "ab"[n % 2], n // 5] for n in range(200)]
    rows += [[f"thanks {n // 2}", "a", f"{n}.0"] for n in range(40)]
    corpus = load(save(tmp_path, [["text", "label", "who"], *rows]), group="who", **SHARES)
    linked = [{int(t.split()[1]) // 2 for t in side if "row" in t} for side in sides(corpus)]
    assert list(map(len, linked)) == [14, 4, 2]


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M", "%d %b %Y", "%Y%m%d"]
)
def test_time_holds_out_the_latest_rows(tmp_path, form):
    days = random.Random(0).sample(range(100), 100)
    start = datetime.datetime(2023, 11, 20, 9, 30)
    rows = [[f"day {n}", "ab"[n % 2], (start + datetime.timedelta(n)).strftime(form)] for n in days]
    corpus = load(save(tmp_path, [["text", "label", "sent"], *rows]), time="sent", **SHARES)
    found = [sorted(int(text.split()[1]) for text in side) for side in sides(corpus)]
    assert found == [list(range(70)), list(range(70, 90)), list(range(90, 100))]


def test_dates_that_read_both_ways_are_refused_until_a_key_settles_it(tmp_path):
    rows = [[f"row {n}", "ab"[n % 2], f"{n}/{11 - n}/2024"] for n in range(1, 11)]
    path = save(tmp_path, [["text", "label", "sent"], *rows])
    with pytest.raises(UserError, match=r"line 2: .* data\.time_format"):
        load(path, time="sent")
    assert texts(load(path, time="sent", time_format="%d/%m/%Y", validation=0.1).validation) == [
        "row 1"
    ]


def test_a_class_with_one_row_warns_and_stays_in_train(tmp_path):
    path = save(tmp_path, labelled(["a", "b"] * 10 + ["zebra"]))
    for seed in range(10):
        corpus = load(path, validation=0.6, split_seed=seed)
        assert 2 in corpus.train.gold
        assert corpus.warnings == ["Classes with one row, which stays in train: zebra."]


def test_seen_rows_that_are_scored_on_purpose_and_missing_classes_warn(tmp_path):
    other = save(tmp_path, labelled("ab"), "other.csv")
    warnings = load(
        save(tmp_path, labelled("abc" * 3)), validation=str(other), include_seen=True
    ).warnings
    assert warnings[0].startswith("2 validation row(s) are also in train")
    assert warnings[1] == "Classes with no validation rows: c."


@pytest.mark.parametrize("share", [0.25, "0.25", "25%"])
def test_a_share_may_be_typed_as_text(tmp_path, share):
    assert len(load(save(tmp_path, labelled("ab" * 20)), validation=share).validation) == 10


def test_a_file_too_small_to_split_is_refused(tmp_path):
    with pytest.raises(UserError, match="can go to validation"):
        load(save(tmp_path, labelled("ab")))


def test_months_are_not_decimals_and_the_guess_is_shown(tmp_path):
    months = ["11.2023", "01.2024", "12.2023", "10.2023"]
    rows = [[f"text number {n} of {m}", "ab"[n % 2], m] for m in months for n in range(4)]
    corpus = load(save(tmp_path, [["text", "label", "when"], *rows]), time="when", validation=0.25)
    assert {text[-7:] for text in texts(corpus.validation)} == {"01.2024"}
    assert "each time is read as %m.%Y (data.time_format)" in corpus.notes
