"""What labelling tools export gives the rows that were labelled, and no others."""

import json
from pathlib import Path

import pytest

from nlptrials import UserError
from support import tool_exports as tools
from support.saved import delimited, load, read, rows_of, save
from support.tool_exports import SEVERAL, SINGLE, WRITERS, annotation, json_lines, task

FILES = Path(__file__).parents[1] / "tasks" / "entity_files"
CLASSES = [(text, own[0]) for text, own in SINGLE]
GOOD, BAD = {"choices": ["good"]}, {"choices": ["bad"]}


@pytest.mark.parametrize("write", WRITERS)
def test_one_label_a_row_is_classification_and_several_are_multi_label(tmp_path, write):
    assert rows_of(save(tmp_path, write(SINGLE), "one")) == CLASSES
    assert rows_of(save(tmp_path, write(SEVERAL), "several")) == SEVERAL
    assert rows_of(tmp_path / "one", kind="multi_label") == SINGLE


@pytest.mark.parametrize("write", WRITERS)
def test_a_row_with_two_labels_is_never_a_class_of_its_own(tmp_path, write):
    path = save(tmp_path, write(SEVERAL))
    with pytest.raises(UserError, match=r"several labels \(good, late\).* multi_label"):
        read(path, kind="classification", label="mood" if "studio" in write.__name__ else None)
    assert rows_of(path, kind="multi_label") == SEVERAL


def test_fasttext_labels_may_stand_anywhere_and_a_line_may_have_none(tmp_path):
    lines = "__label__a one, two\nthree\tfour __label__b\n five\n__label__a six __comment__check\n"
    file = save(tmp_path, lines)
    assert rows_of(file) == [("one, two", "a"), ("three\tfour", "b"), ("six", "a")]
    assert "line 3: has no label" in read(file).warnings[0]


def test_fasttext_lines_that_a_csv_writer_quoted_keep_their_labels(tmp_path):
    lines = [[line] for line in tools.fasttext(SEVERAL).splitlines()]
    assert rows_of(save(tmp_path, lines)) == SEVERAL


def test_a_table_s_labels_lose_fasttext_s_prefix(tmp_path):
    path = save(tmp_path, "".join(f"__label__{label}\t{text}\n" for text, label in CLASSES))
    assert rows_of(path) == rows_of(path, format="fasttext") == CLASSES
    rows = [[text, f"__label__{label}"] for text, label in CLASSES]
    assert rows_of(save(tmp_path, [["text", "label"], *rows])) == CLASSES


def test_of_several_annotations_the_ground_truth_wins_and_then_the_commonest(tmp_path):
    good, bad = annotation(GOOD), annotation(BAD)
    tasks = [
        task("truth", good, good, annotation(BAD, ground_truth=True)),
        task("most", bad, good, good),
        task("tie", good, bad),
        task("skipped", annotation(BAD, was_cancelled=True)),
        task("only predicted") | {"predictions": [good]},
    ]
    path = save(tmp_path, json.dumps(tasks))
    assert rows_of(path) == [("truth", "bad"), ("most", "good")]
    tie, unlabelled = read(path).warnings
    assert "annotations that tie" in tie and "and 2 more: has no label" in unlabelled


def test_an_annotation_wins_over_a_label_that_was_imported_with_the_text(tmp_path):
    tasks = [task("a", annotation(GOOD, "label"), label="x"), task("b", annotation(BAD, "label"))]
    tasks[1]["data"]["label"] = "y"
    path = save(tmp_path, json.dumps(tasks))
    assert rows_of(path) == [("a", "good"), ("b", "bad")]
    assert rows_of(path, text="data.text", label="data.label") == [("a", "x"), ("b", "y")]


def test_each_control_of_a_label_studio_form_is_a_column(tmp_path):
    tasks = []
    for n, (text, own) in enumerate(SINGLE):
        values = {"mood": {"choices": own}, "area": {"taxonomy": [["shop", "ab"[n // 10]]]}}
        results = [annotation(value, name)["result"][0] for name, value in values.items()]
        tasks.append(task(text, {"result": results}))
    path = save(tmp_path, json.dumps(tasks))
    with pytest.raises(UserError, match=r"data\.label to one of: mood, area"):
        read(path)
    assert read(path, label="area").schema.labels == ("shop/a", "shop/b")


def asked(*rows):
    return json_lines(
        {"text": f"text {n}", "label": label, "answer": answer}
        for n, (label, answer) in enumerate(rows)
    )


def test_a_prodigy_file_of_one_label_is_labelled_by_its_answers(tmp_path):
    path = save(tmp_path, asked(("A", "accept"), ("A", "ignore"), ("A", "reject")))
    assert rows_of(path) == [("text 0", "accept"), ("text 2", "reject")]


@pytest.mark.parametrize("commoner", ["accept", "reject"])
def test_the_positive_label_of_a_prodigy_file_of_one_label_is_accept(tmp_path, commoner):
    path = save(tmp_path, asked(("A", "accept"), ("A", "reject"), ("A", commoner)))
    assert read(path).schema.positive_label == "accept"


def test_a_rejected_label_is_not_gold_and_is_counted(tmp_path):
    path = save(tmp_path, asked(("A", "accept"), ("A", "reject"), ("B", "accept"), ("B", "ignore")))
    for keys in ({}, {"label": "label"}):
        assert rows_of(path, **keys) == [("text 0", "A"), ("text 2", "B")]
    assert "line 2 and 1 more: has no label" in read(path).warnings[0]
    pairs = read(path, text=["text", "label"], label="answer")
    assert pairs.preview[1] == {"text": "text 1", "pair": "A", "label": "reject"}


def decisions(*rows):
    return json_lines({"text": t, "label": label, "answer": answer} for t, label, answer in rows)


def test_prodigy_s_answers_about_one_text_are_one_row(tmp_path):
    file = read(FILES / "prodigy_binary.jsonl")
    assert (file.schema.kind, len(file.examples), file.warnings) == ("multi_label", 20, [])
    assert file.examples.gold.sum() == 22
    rows = [("x", "A", "reject"), ("y", "A", "accept"), ("x", "B", "accept"), ("y", "B", "reject")]
    assert rows_of(save(tmp_path, decisions(*rows))) == [("x", "B"), ("y", "A")]
    rows += [("z", "A", "accept"), ("z", "B", "accept"), ("half", "A", "reject")]
    rows += [("none", "A", "reject"), ("none", "B", "reject")]
    expected = [("x", ["B"]), ("y", ["A"]), ("z", ["A", "B"]), ("none", [])]
    assert rows_of(save(tmp_path, decisions(*rows))) == expected


def test_labels_that_prodigy_never_asked_about_are_not_taught_as_absent(tmp_path):
    whole = [("x", "A", "accept"), ("x", "B", "accept"), ("y", "A", "reject"), ("y", "B", "accept")]
    path = save(tmp_path, decisions(*whole, ("half", "A", "accept")))
    assert rows_of(path) == [("x", ["A", "B"]), ("y", ["B"])]
    assert rows_of(path, unmarked_rows="keep")[-1] == ("half", ["A"])
    path = save(tmp_path, decisions(*whole, *[(text, "A", "accept") for text in "pqr"]))
    with pytest.raises(UserError, match=r"3 of 5 texts.*only some of the labels"):
        read(path)
    assert len(rows_of(path, unmarked_rows="skip")) == 2


def test_prodigy_s_choices_that_disagree_go_by_the_majority(tmp_path):
    votes = [("most", ["bad"]), ("tie", ["good"]), ("most", ["good"]), ("most", ["good"])]
    path = save(tmp_path, tools.prodigy([*votes, ("tie", ["bad"]), *SINGLE]))
    assert rows_of(path) == [("most", "good"), *CLASSES]
    assert "line 2: has decisions that tie" in read(path).warnings[0]


def test_rejected_choices_are_not_gold(tmp_path):
    content = tools.prodigy(SINGLE).replace('"answer": "accept"', '"answer": "reject"', 3)
    assert rows_of(save(tmp_path, content)) == CLASSES[3:]


def test_doccano_s_empty_list_is_a_row_only_for_multi_label(tmp_path):
    path = save(tmp_path, tools.doccano([*SINGLE, ("not yet", [])]))
    assert rows_of(path) == CLASSES
    assert rows_of(path, kind="multi_label")[-1] == ("not yet", [])


def test_a_doccano_export_of_several_labels_that_is_mostly_empty_is_asked_about(tmp_path):
    path = save(tmp_path, tools.doccano([*SEVERAL[:2], *[(f"to do {n}", []) for n in range(3)]]))
    with pytest.raises(UserError, match=r"line 3: nothing is marked in 3 of 5.*unmarked_rows"):
        read(path)
    assert rows_of(path, unmarked_rows="skip") == SEVERAL[:2]


def test_spacy_s_categories_are_labels(tmp_path):
    names = ("good", "bad", "late")
    pairs = [[text, {"cats": {n: float(n in own) for n in names}}] for text, own in SEVERAL]
    assert rows_of(save(tmp_path, json.dumps(pairs))) == SEVERAL


RASA = """\
# Model-written.
nlu:
- synonym: Oslo
  examples: |
    - Christiania
- intent: no
  examples: |
    - not [Oslo](city), not [today]{"entity": "day", "value": "0"}
    # - not now
    - no: [really] (thanks)
- intent: faq/hours
  examples:
  - text: |
      open in [Rome][{"entity": "city"}, {"entity": "shop"}]?
    metadata: {mood: calm}
"""


def test_rasa_s_examples_are_labelled_by_their_intents_and_lose_their_markup(tmp_path):
    rows = rows_of(FILES / "rasa.yml")
    assert [label for _, label in rows] == ["billing"] * 10 + ["delivery"] * 10 + ["account"] * 10
    assert rows[0][0] == "I was charged twice this month"
    assert rows_of(save(tmp_path, RASA, "nlu.yml")) == [
        ("not Oslo, not today", "no"),
        ("no: [really] (thanks)", "no"),
        ("open in Rome?", "faq/hours"),
    ]


@pytest.mark.parametrize(
    ("added", "message"),
    [
        ("- intent: a\n\texamples: |\n", "line 17: cannot be read as Rasa's YAML"),
        ("- intent: &a a\n- intent: *a\n", "line 17: .* aliases are not read"),
        ("- intnet: a\n  examples: |\n    - b\n", "line 16: not in Rasa's form"),
    ],
)
def test_a_fault_in_rasa_s_yaml_is_refused_with_its_line(tmp_path, added, message):
    with pytest.raises(UserError, match=message):
        read(save(tmp_path, RASA + added, "nlu.yml"))


def test_a_hash_in_a_label_does_not_make_two(tmp_path):
    rows = [(text, ["C#" if own == ["good"] else "C"]) for text, own in SINGLE]
    assert read(save(tmp_path, tools.doccano_csv(rows))).schema.labels == ("C", "C#")


def spans_of(form, text, end):
    span = {"start": 0, "end": end, "label": "THING"}
    marked = {"start": 0, "end": end, "text": text[:end], "labels": ["THING"]}
    offsets = {"start_offset": 0, "end_offset": end, "label": "THING"}
    return {
        "doccano": {"id": end, "text": text, "label": [[0, end, "THING"]], "Comments": []},
        "doccano relations": {"id": end, "text": text, "entities": [offsets], "Comments": []},
        "prodigy": {"text": text, "spans": [span], "answer": ["accept", "reject"][end % 2]},
        "label studio": task(text, annotation(marked), source="ab"[end % 2]),
        "label studio min": {"text": text, "label": [marked], "annotator": 1, "annotation_id": end},
    }[form]


@pytest.mark.parametrize("kind", ["classification", "multi_label"])
@pytest.mark.parametrize(
    "form", ["doccano", "doccano relations", "prodigy", "label studio", "label studio min"]
)
def test_spans_are_not_read_as_labels_of_whole_texts(tmp_path, form, kind):
    records = [spans_of(form, text, n % 4 + 2) for n, (text, _) in enumerate(SINGLE)]
    with pytest.raises(UserError, match="marks spans"):
        read(save(tmp_path, json.dumps(records)), kind=kind)
    assert read(save(tmp_path, json.dumps(records))).schema.kind == "token_classification"


@pytest.mark.parametrize("write", WRITERS)
def test_a_tool_s_export_can_validate_a_model_of_a_plain_file(tmp_path, write):
    train = save(tmp_path, delimited([["text", "mood"], *CLASSES]))
    corpus = load(
        train, validation=str(save(tmp_path, write(SINGLE[:6]), "later")), include_seen=True
    )
    assert [corpus.schema.labels[at] for at in corpus.validation.gold] == ["good", "bad"] * 3
