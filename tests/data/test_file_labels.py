import json

import pytest

from nlptrials import UserError
from support.saved import EXPECTED, HEADER, ROWS, delimited, labelled, load, read, rows_of, save


def labels_of(path, **keys):
    return [label for _, label in rows_of(path, **keys)]


def test_null_na_and_007_stay_text(tmp_path):
    rows = [("null", "None"), ("NA", "NA"), ("nan", "007"), ("None", "7"), ("N/A", "3E1")]
    assert rows_of(save(tmp_path, [["text", "label"], *rows])) == rows


def test_spellings_of_one_label_merge_and_a_note_says_so(tmp_path):
    path = save(tmp_path, labelled(["1", "1.0", " 0", "0.0", "Spam", "spam ", "spam", "ＳＰＡＭ"]))
    assert labels_of(path) == ["1", "1", "0", "0", "spam", "spam", "spam", "spam"]
    assert any("'Spam' = 'spam'" in note for note in read(path).notes)


def test_listed_labels_set_the_order_and_keep_cases_apart(tmp_path):
    path = save(tmp_path, labelled(["us", "US", "uk"]))
    assert read(path, labels=["us", "uk", "US"]).examples.gold.tolist() == [0, 2, 1]


def test_numbered_classes_are_in_numeric_order_and_codes_stay_apart(tmp_path):
    path = save(tmp_path, labelled(["10", "2", "1.1", "1.10"]))
    assert read(path, kind="classification").schema.labels == ("1.1", "1.10", "2", "10")


def test_rows_with_no_label_are_counted_and_never_a_class(tmp_path):
    file = read(save(tmp_path, labelled(["a", "", "b", " ", "#N/A"])))
    assert (file.schema.labels, len(file.examples)) == (("a", "b"), 2)
    assert "line 3 and 2 more: has no label" in file.warnings[0]
    assert [row["label"] for row in file.preview] == ["a", None, "b", None, None]


def test_a_likely_slip_is_pointed_out(tmp_path):
    file = read(save(tmp_path, labelled(["positive", "negative"] * 9 + ["postive"])))
    assert "line 20: 'postive'" in file.warnings[0]


@pytest.mark.parametrize(
    ("labels", "given", "positive"),
    [
        (["1", "1", "0"], None, "1"),
        (["toxic", "toxic", "not toxic"], None, "toxic"),
        (["fraud", "ok", "ok"], None, "fraud"),
        (["a", "a", "b"], "A", "a"),
        (["Yes", "No"], False, "No"),
        (["0", "1"], 0, "0"),
    ],
)
def test_the_positive_label(tmp_path, labels, given, positive):
    file = read(save(tmp_path, labelled(labels)), positive_label=given)
    assert file.schema.positive_label == positive


@pytest.mark.parametrize(
    ("cells", "keys", "scores"),
    [
        (["0.4", "3.8", "2"], {}, [0.4, 3.8, 2]),
        (["0,4", "3,8", "-1.234,5"], {}, [0.4, 3.8, -1234.5]),
        (["1", "1,5", "5", "2,5", "2"], {}, [1, 1.5, 5, 2.5, 2]),
        (["1,234.5", "1e3", "n/a"], {}, [1234.5, 1000]),
        (["0", "1"], {"kind": "regression"}, [0, 1]),
        (["1,250", "2,500"], {"decimal": "comma"}, [1.25, 2.5]),
        (["1,250", "2,500"], {"decimal": "point"}, [1250, 2500]),
        ([str(n * 7) for n in range(30)], {}, [n * 7 for n in range(30)]),
    ],
)
def test_scores(tmp_path, cells, keys, scores):
    assert labels_of(save(tmp_path, labelled(cells, delimiter=";")), **keys) == pytest.approx(
        scores
    )


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,250", "2,500"], r"line 2: .* data\.decimal"),
        (["1.5", "2.5", "3.5", "about 4"], "line 5: 'about 4' is not a finite number"),
        (["1.5", "2.5", "1e99"], "line 4"),
        (["1.5", "2,5"], "line 3"),
        (["1", "2", "3", "1,2", "2,3"], r"line 5: .* data\.kind"),
        (["[0, 1, 0]", "[1, 0]"], "line 3: .* not a list of 3 flags"),
        (["a", "A"], "the same label"),
    ],
)
def test_doubtful_labels_are_refused_with_their_line(tmp_path, cells, message):
    with pytest.raises(UserError, match=message):
        read(save(tmp_path, labelled(cells)))


SETS = [["a", "b"], ["b"], ["a", "c"], ["c"], ["a", "b", "c"]]


@pytest.mark.parametrize("write", [json.dumps, str, "|".join, "; ".join, ", ".join])
def test_sets_of_labels_in_one_cell(tmp_path, write):
    assert labels_of(save(tmp_path, labelled(map(write, SETS)))) == SETS


def test_an_empty_list_is_a_row_and_a_null_is_not(tmp_path):
    records = [{"text": f"row {n}", "labels": own} for n, own in enumerate([*SETS, [], None])]
    assert labels_of(save(tmp_path, json.dumps(records))) == [*SETS, []]


@pytest.mark.parametrize(
    ("yes", "no"), [("1", "0"), ("1.0E0", "0.0"), ("TRUE", "FALSE"), ("x", "")]
)
def test_a_column_for_each_label(tmp_path, yes, no):
    rows = [
        [n, f"row {n} here", *(yes if c in own else no for c in "abc")]
        for n, own in enumerate(SETS)
    ]
    assert labels_of(save(tmp_path, [["id", "text", "a", "b", "c"], *rows])) == SETS


TEAMS = ["billing", "delivery", "account"]


def one_hot(teams, yes=1, no=0):
    rows = [
        [f"this is text number {n}", *(yes if team in own else no for team in TEAMS)]
        for n, own in enumerate(teams)
    ]
    return [["text", *TEAMS], *rows]


@pytest.mark.parametrize(("yes", "no"), [(1, 0), ("x", "")])
def test_columns_with_one_1_in_each_row_are_classes_and_a_note_says_so(tmp_path, yes, no):
    path = save(tmp_path, [*one_hot(TEAMS * 2, yes, no), ["not labelled yet", "", "", ""]])
    file = read(path)
    assert (file.schema.kind, list(file.schema.labels)) == ("classification", TEAMS)
    assert labels_of(path) == TEAMS * 2
    assert any("data.kind to multi_label" in note for note in file.notes)
    assert labels_of(path, kind="multi_label") == [[team] for team in TEAMS * 2]


@pytest.mark.parametrize("keys", [{"label_names": TEAMS}, {"labels": TEAMS}])
def test_lists_with_one_1_in_each_row_are_classes(tmp_path, keys):
    path = save(tmp_path, labelled(["[0, 1, 0]", "[1. 0. 0.]", "[0,0,1]"]))
    assert labels_of(path) == ["1", "0", "2"]
    assert labels_of(path, **keys) == ["delivery", "billing", "account"]


def test_one_row_with_no_1_or_with_two_makes_the_columns_multi_label(tmp_path):
    train = save(tmp_path, one_hot(TEAMS * 2), "train.csv")
    for last in ([], TEAMS[:2]):
        path = save(tmp_path, one_hot([*TEAMS, last]))
        assert labels_of(path)[2:] == [["account"], last]
    with pytest.raises(UserError, match=r"line 5: the row has several labels \(billing, delivery"):
        load(train, validation=str(path))


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (
            ["__label__good , it works very well", "__label__bad , it broke in a day"],
            [("it works very well", "good"), ("it broke in a day", "bad")],
        ),
        (
            ["__label__1 , abbott , a firm , in surrey", "__label__2 , a school"],
            [("abbott , a firm , in surrey", "1"), ("a school", "2")],
        ),
        (
            ["__label__a , __label__b , both", "__label__a __label__c , two", "__label__b , one"],
            [("both", ["a", "b"]), ("two", ["a", "c"]), ("one", ["b"])],
        ),
        (
            [*["__label__good , it works"] * 10, "__label__bad it broke"],
            [*[("it works", "good")] * 10, ("it broke", "bad")],
        ),
        (
            ["__label__good , but slow", "__label__bad it broke"],
            [(", but slow", "good"), ("it broke", "bad")],
        ),
    ],
)
def test_a_comma_after_each_fasttext_label_is_neither_label_nor_text(tmp_path, lines, expected):
    assert rows_of(save(tmp_path, "\n".join(lines * 3), "train.txt")) == expected * 3


def test_a_model_whose_labels_have_fasttexts_prefix_is_scored_on_such_a_file(cli, tiny, tmp_path):
    path = save(tmp_path, "__label__good , it works\n__label__bad , it broke\n")
    model = tiny("bert", ("__label__bad", "__label__good"))
    assert cli("evaluate", model, "--data", path, "--json").json["rows"] == 2


def test_positions_in_a_fasttext_file_with_commas_count_as_in_a_table(tmp_path):
    path = save(tmp_path, "__label__good , it works\n__label__bad , it broke\n")
    assert rows_of(path, text=1, label=0) == [("it works", "good"), ("it broke", "bad")]


def test_a_word_in_a_label_column_is_refused_and_does_not_hide_the_column(tmp_path):
    rows = [[f"row {n} here", n % 2, n // 2 % 2, "maybe" if n == 7 else n // 4] for n in range(8)]
    with pytest.raises(UserError, match="line 9: column c holds 'maybe'"):
        read(save(tmp_path, [["text", "a", "b", "c"], *rows]))


def test_a_comma_in_a_class_name_does_not_make_two_labels(tmp_path):
    names = ["Yes, often", "Yes", "No", "No, never"]
    assert labels_of(save(tmp_path, labelled(names))) == names


def test_columns_are_joined_or_paired(tmp_path):
    path = save(
        tmp_path, "Subject,Body,Reply,label\nHi,It broke,Sorry,a\n,Only this,Ok,b\nBye,,No,a"
    )
    assert [text for text, _ in rows_of(path)] == ["Hi It broke", "Only this", "Bye"]
    file = read(path, text=[["subject", 1], "reply"])
    assert file.preview[0] == {"text": "Hi It broke", "pair": "Sorry", "label": "a"}
    assert file.schema.columns["text"] == [["Subject", "Body"], "Reply"]


def test_known_names_make_pairs(tmp_path):
    assert read(save(tmp_path, "premise,hypothesis,label\nA b,C d,a\nE f,G h,b")).schema.pairs


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        ([HEADER, *ROWS], {"text": "body"}, r"no column 'body'.* id, text, label"),
        ([HEADER, *ROWS], {"text": "label", "label": 2}, "name a column twice"),
        ([["Nr", "text"], *(row[:2] for row in ROWS)], {}, "no column that looks like labels"),
        (
            [["text", "u", "v"], *([a, b, b] for a, b in EXPECTED)],
            {},
            r"data\.label to one of: u, v",
        ),
        (
            [["u", "v", "label"], *([a, a, b] for a, b in EXPECTED)],
            {},
            r"data\.text to one of: u, v",
        ),
        ([HEADER, *ROWS], {"text": [0, 1, 2]}, "To join columns"),
        ([HEADER, *ROWS], {"label": True}, "in quotes"),
        ([HEADER, *ROWS], {"validation": 20}, "between 0 and 1"),
        ([HEADER, *ROWS], {"validation": 0.5, "test": 0.5}, "no rows to train on"),
        ([HEADER, *ROWS], {"holdout": 0.1}, "no effect"),
        ([HEADER, *ROWS], {"encoding": "rot13"}, "name an encoding"),
    ],
)
def test_columns_that_cannot_be_told_and_bad_keys_are_refused(tmp_path, rows, keys, message):
    with pytest.raises(UserError, match=message):
        read(save(tmp_path, rows), **keys)


def test_a_validation_file_is_matched_by_name_in_its_own_dialect(tmp_path):
    train = save(tmp_path, [HEADER, *ROWS])
    other = delimited([["Label", "Text"], ["POSITIVE", "Very good"]], delimiter=";")
    corpus = load(train, validation=str(save(tmp_path, other.encode("utf-16"), "other.txt")))
    assert [corpus.schema.labels[target] for target in corpus.validation.gold] == ["positive"]
    typo = save(tmp_path, labelled(["neutral", "postive"]), "typo.csv")
    with pytest.raises(UserError, match=r"typo\.csv, line 3: label 'postive' .*negative, neutral"):
        load(train, validation=str(typo))


def test_a_point_that_could_mark_thousands_is_refused(tmp_path):
    path = save(tmp_path, labelled(["950", "1.250", "12.000"], delimiter=";"))
    with pytest.raises(UserError, match="the point could mark decimals or thousands"):
        read(path)
    assert labels_of(path, decimal="comma") == [950, 1250, 12000]
    assert labels_of(save(tmp_path, labelled(["4", "1.250", "2.500"]))) == [4, 1.25, 2.5]


def test_a_flag_column_may_be_called_time_and_an_empty_one_is_named(tmp_path):
    rows = [[f"this is text number {n}", n % 2, n // 2 % 2, "", n // 4] for n in range(8)]
    file = read(save(tmp_path, [["text", "price", "time", "rare", "service"], *rows]))
    assert file.schema.labels == ("price", "time", "service")
    assert any("not taken for labels: rare" in note for note in file.notes)


def test_a_last_text_that_says_average_is_not_a_row_of_totals(tmp_path):
    file = read(save(tmp_path, [HEADER, *ROWS, ["9", "Average", ""]]))
    assert ["has no label" in warning for warning in file.warnings] == [True]


def test_a_total_below_scores_is_left_out_and_an_average_review_is_not(tmp_path):
    scores = labelled([0.5, 1.5, 2.5])
    assert labels_of(save(tmp_path, scores + "Total,4.5\n")) == [0.5, 1.5, 2.5]
    assert labels_of(save(tmp_path, scores + "Average,3\n")) == [0.5, 1.5, 2.5, 3]


def test_a_space_after_each_separator_may_be_missing_before_a_quote(tmp_path):
    text = 'id, text, label\n1,"Late, and cold", a\n2,"Hot, and good", b\n3, It was fine, b\n'
    assert rows_of(save(tmp_path, text))[1:] == [("Hot, and good", "b"), ("It was fine", "b")]
