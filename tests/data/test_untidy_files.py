"""Ordinary files whose labels or cells are not where a clean table has them."""

import shlex

import pytest

import nlptrials
from nlptrials import UserError
from nlptrials.config.document import override
from support.saved import delimited, labelled, read, rows_of, save
from support.tool_exports import SINGLE
from support.training import fit

ROWS = [(text.replace(",", ""), own[0]) for text, own in SINGLE]
IDS = [3, 17, 42, 58, *range(101, 1400, 61), 1777]


def advised(path):
    """The settings that the refusal ends with, as a shell and the command line would read them."""
    with pytest.raises(UserError, match="If the labels are") as refusal:
        read(path)
    settings = str(refusal.value).partition("If the labels are bad, good, set ")[2]
    return override({}, shlex.split(settings))["data"]


@pytest.mark.parametrize("form", ["{1} {0}", "{0}#{1}", "{0} {1}", "{1}: {0}", "{0} @ {1}"])
@pytest.mark.parametrize("last", ["It is fine.", "Item #1 costs 2 @ 5: fine, or not."])
def test_a_label_at_either_end_of_a_line_is_read_with_the_advised_setting(tmp_path, form, last):
    rows = [*ROWS, (last, "good")]
    path = save(tmp_path, "".join(form.format(*row) + "\n" for row in rows), "data.txt")
    assert [(text.strip(), label) for text, label in rows_of(path, **advised(path))] == rows


@pytest.mark.parametrize("header", [["c1", "c2", "", ""], ["v1", "v2", "Unnamed: 2", "Unnamed: 3"]])
def test_cells_that_spilled_are_counted_and_are_neither_label_nor_text(tmp_path, header):
    rows = [[label, text, "", ""] for text, label in ROWS]
    rows[3][2:] = rows[9][2:] = ["and then it went on and on", "ok"]
    rows[5][2:] = ["or so they told me at the shop", "no"]
    path = save(tmp_path, [header, *rows])
    assert rows_of(path) == ROWS
    assert "line 5 and 2 more: has cells in columns with no name" in read(path).warnings[0]
    assert rows_of(path, text=[[1, 2, 3]])[3][0].endswith("on and on ok")


def test_a_file_with_few_labels_so_far_keeps_its_label_column(tmp_path):
    rows = [[text, label if n < 4 else ""] for n, (text, label) in enumerate(ROWS)]
    assert rows_of(save(tmp_path, rows), header=False) == ROWS[:4]


@pytest.mark.parametrize("second", ["It is so.", "It is so, I say."])
def test_rows_with_extra_cells_are_kept_by_the_advised_setting(tmp_path, second):
    rows = [[n % 5 + 0.5, text, second] for n, (text, _) in enumerate(ROWS)]
    rows[-2:] = [[*row, "source a", "source b"] for row in rows[-2:]]
    path, keys = save(tmp_path, delimited(rows, delimiter="\t")), {"text": [1, 2], "label": 0}
    with pytest.raises(UserError, match=r"line 19: the row has 5 cells.* trim"):
        read(path, **keys)
    file = read(path, **keys, bad_rows="trim")
    assert file.examples.texts[1].to_pylist() == [second] * 20
    assert "line 19 and 1 more: has extra cells" in file.warnings[0]


def numbered(tmp_path, column, numbers):
    return save(tmp_path, labelled(numbers).replace("label", column, 1))


@pytest.mark.parametrize("column", ["category_id", "deptCode", "class"])
def test_numbers_that_repeat_in_a_column_of_ids_are_classes(tmp_path, column):
    assert read(numbered(tmp_path, column, IDS * 4)).schema.labels == tuple(map(str, IDS))


@pytest.mark.parametrize("column", ["department", "days_open"])
def test_init_asks_about_scattered_numbers_and_so_does_a_run(cli, tiny, tmp_path, column):
    path, question = numbered(tmp_path, column, IDS * 4), "ids or amounts. Set data.kind"
    with pytest.raises(UserError, match=question):
        nlptrials.run({"data": {"train": str(path)}}, out=tmp_path / "run")
    init = ("init", path, f"hyperparameters.model_name_or_path={tiny('bert')}")
    asked = cli(*init)
    assert asked.code == 2 and question in asked.err
    for kind in ("classification", "regression"):
        answered = cli(*init, f"data.kind={kind}")
        assert f"kind: {kind}" in answered.out and question not in answered.err


def test_a_run_of_classes_does_not_go_on_as_a_regression(config, tmp_path):
    config["data"] = {"train": str(numbered(tmp_path, "category_id", IDS * 4))}
    fit(config, tmp_path / "classes")
    with pytest.raises(UserError, match="metric was accuracy"):
        fit(config, tmp_path / "classes", {"kind": "regression"})


@pytest.mark.parametrize(
    ("column", "numbers"),
    [("price", IDS * 4), ("label", [*range(0, 250, 10)] * 4), ("votes", [1, 2] * 40 + IDS)],
)
def test_amounts_stay_scores(tmp_path, column, numbers):
    file = read(numbered(tmp_path, column, numbers))
    assert file.schema.kind == "regression"


@pytest.mark.parametrize("form", ["[{}, {}, {}]", "[{}.0, {}.0, {}.0]", "[{} {} {}]"])
def test_a_list_of_flags_is_multi_label(tmp_path, form):
    path = save(tmp_path, labelled(form.format(*row) for row in ("000", "101", "100")))
    assert [own for _, own in rows_of(path)] == [[], ["0", "2"], ["0"]]
    assert read(path).schema.labels == ("0", "1", "2")
    for key in ("labels", "label_names"):
        assert [own for _, own in rows_of(path, **{key: list("zyx")})] == [[], ["z", "x"], ["z"]]
    with pytest.raises(UserError, match="3 flags, and there are 2"):
        read(path, label_names=["a", "b"])


def test_label_numbers_take_their_names_from_a_file_or_a_list(tmp_path):
    path = save(tmp_path, labelled(["0", "1,2", "2", "0,2"], delimiter="\t"))
    names = save(tmp_path, "\ufeffjoy\r\nanger\r\nfear\r\n", "emotions.txt")
    expected = [["joy"], ["anger", "fear"], ["fear"], ["joy", "fear"]]
    assert [own for _, own in rows_of(path, label_names=str(names))] == expected
    with pytest.raises(UserError, match=r"line 3: label '2' has no name"):
        read(path, label_names=["joy", "anger"])
    with pytest.raises(UserError, match="repeated"):
        read(path, label_names=["joy", "anger", "joy"])
