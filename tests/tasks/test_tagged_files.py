"""Files of words and tags, or of texts and spans, as people save them."""

import json
import unicodedata
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nlptrials import UserError
from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks import load_benchmark
from nlptrials.data.user_files.loading import open_train, read_train
from nlptrials.data.user_files.remembered import load_scored, open_texts
from nlptrials.io.cache import Cache
from support.saved import delimited
from support.saved import read as read_path
from support.tagged import conll, json_lines, made_sentences, text_and_spans
from support.tool_exports import task

FILES = Path(__file__).with_name("entity_files")
SENTENCES = [[("#parcel", "O"), ('"', "O"), ("card", "B-product")], *made_sentences(30)]
SENTENCES += [[("it", "O"), ("is", "O")], [("card", "B-product"), ("card", "B-product")]]
MARKED = list(map(text_and_spans, SENTENCES))
TAGS = ["O", "B-location", "I-location", "B-product", "I-product"]
LISTS = [{"tokens": [w for w, _ in s], "ner_tags": [tag for _, tag in s]} for s in SENTENCES]
NUMBERED = [row | {"ner_tags": list(map(TAGS.index, row["ner_tags"]))} for row in LISTS]
UD = """\
# sent_id = 1
# text = Vámonos al mar
1-2\tVámonos\t_\t_\t_\t_\t_\t_\t_\t_
1\tVamos\tir\tVERB\tv\t_\t0\troot\t_\t_
2\tnos\tyo\tPRON\tp\t_\t1\tobj\t_\t_
2.1\tfue\tir\tAUX\tv\t_\t_\t_\t_\t_
3\t10 000\tmar\tNUM\tn\t_\t1\tobl\t_\t_

# sent_id = 2
1\t#\t#\tSYM\ts\t_\t0\troot\t_\t_
"""


@pytest.fixture
def read(tmp_path):
    def file(content, name="rows.txt", **keys):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_train(DataConfig(train=str(tmp_path / name), **keys), Cache.open())

    return file


def marked(file):
    return [(gold.text, list(map(list, gold.spans))) for gold in file.examples.gold]


def in_scheme(tag_of):
    """`tag_of` takes a tag's prefix, its type, and the tags before and after it."""

    def retagged(sentence):
        tags = ["O", *(tag for _, tag in sentence), "O"]
        return [
            (
                word,
                tag
                if tag == "O"
                else f"{tag_of(tag[0], tag[2:], *tags[at : at + 3 : 2])}{tag[1:]}",
            )
            for at, (word, tag) in enumerate(sentence)
        ]

    return conll(map(retagged, SENTENCES))


def closing(letters):
    return lambda prefix, name, before, after: letters[2 * (prefix == "B") + (after[0] == "I")]


def studio_spans(text, spans, units=len):
    return [
        {"start": units(text[:start]), "end": units(text[:end]), "text": text[start:end]}
        | {"labels": [label]}
        for start, end, label in spans
    ]


def label_studio(rows, units=len):
    def result(text, spans):
        values = studio_spans(text, spans, units)
        return {"result": [{"value": value, "from_name": "label"} for value in values]}

    return json.dumps([task(text, result(text, spans)) for text, spans in rows])


def doccano(rows):
    return json_lines({"id": 1, "text": t, "label": spans, "Comments": []} for t, spans in rows)


def as_objects(spans, start="start", end="end"):
    return [{start: span[0], end: span[1], "label": span[2]} for span in spans]


def parquet(rows, names=None):
    features = {"ner_tags": {"feature": {"names": names}}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if names else None
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(rows).replace_schema_metadata(metadata), sink)
    return sink.getvalue().to_pybytes()


def word_rows(header, cells_of, **dialect):
    """`cells_of` takes a sentence's number, a word's place in it, the word and its tag."""
    rows = [
        cells_of(number, at, word, tag)
        for number, sentence in enumerate(SENTENCES, 1)
        for at, (word, tag) in enumerate(sentence)
    ]
    return delimited([header, *rows], **dialect)


def retagged(change):
    return json_lines(row | {"ner_tags": list(map(change, row["ner_tags"]))} for row in LISTS)


KAGGLE = word_rows(
    ["Sentence #", "Word", "POS", "Tag"],
    lambda n, at, word, tag: ["" if at else f"Sentence: {n}", word, "ND"[at % 2], tag],
)
SPACY = [[text, {"entities": spans}] for text, spans in MARKED]
FOUR_COLUMNS = [[(word, "NN", "B-NP", tag) for word, tag in s] for s in SENTENCES]
FORMS = {
    "tabs": conll(SENTENCES),
    "spaces": conll(SENTENCES, "  "),
    "commas": conll(SENTENCES, ",", ",\n"),
    "bars": conll(SENTENCES, "|"),
    "tag first": conll([[word[::-1] for word in sentence] for sentence in SENTENCES]),
    "quoted": conll([[map(json.dumps, word) for word in sentence] for sentence in SENTENCES]),
    "quoted commas": conll([[map(json.dumps, word) for word in s] for s in SENTENCES], ","),
    "a lone tab": conll(SENTENCES, between="\t\n"),
    "windows": "\ufeff" + conll(SENTENCES, between="\n\n").replace("\n", "\r\n").rstrip(),
    "utf-16": conll(SENTENCES).encode("utf-16"),
    "header": "word\ttag\n" + conll(SENTENCES),
    "conll-2003": "-DOCSTART- -X- -X- O\n\n" + conll(FOUR_COLUMNS, " ", "\n-DOCSTART- -X- -X- O\n"),
    "numbered": conll(
        [[(str(n), *word) for n, word in enumerate(s, 1)] for s in SENTENCES],
        between="\n# id = 1\n",
    ),
    "iob1": in_scheme(lambda p, name, before, _: "B" if p == "B" and before[2:] == name else "I"),
    "bioes": in_scheme(closing("EISB")),
    "bilou": in_scheme(closing("LIUB")),
    "json lines": json_lines(LISTS),
    "pandas csv": delimited([["tokens", "ner_tags"], *(map(str, r.values()) for r in LISTS)]),
    "parquet": parquet(LISTS),
    "the hub's parquet": parquet(NUMBERED, TAGS),
    "spacy pairs": json.dumps(SPACY),
    "spacy pairs on lines": json_lines(SPACY),
    "ner annotator": json.dumps({"classes": ["product"], "annotations": SPACY}, indent=1),
    "word rows": KAGGLE,
    "word rows with a blank line": KAGGLE.replace("\n,", "\n\n,", 1),
    "word rows that count anew in each document": word_rows(
        ["tag", "token", "sent_id", "doc_id"],
        lambda n, at, word, tag: [tag, word, n % 3 // 2, n // 3 * 2 + min(n % 3, 1)],
        delimiter=";",
    ),
    "word rows in json": json_lines(
        {"id": n, "word": word, "ner": tag} for n, s in enumerate(SENTENCES) for word, tag in s
    ),
    "header in capitals": "No\tWord\tTag\n"
    + conll([[(str(n), *word) for n, word in enumerate(s, 1)] for s in SENTENCES]),
    "a nested column": conll(
        [[(w, tag, "B-word" if w == "gift" else "O") for w, tag in s] for s in SENTENCES], " "
    ),
    "comments as wide as words": "# from mail\n"
    + conll(
        [[(str(n), *word) for n, word in enumerate(s, 1)] for s in SENTENCES],
        " ",
        "\n# from chat\n",
    ),
    "numbered with commas": "\n".join(
        delimited([n, *word] for n, word in enumerate(s, 1)) for s in SENTENCES
    ),
    "suffixes": retagged(lambda tag: tag if tag == "O" else f"{tag[2:]}_{tag[0]}"),
    "out": retagged(lambda tag: "Out" if tag == "O" else tag),
    "lower case": retagged(str.lower),
    "doccano": doccano(MARKED),
    "offsets as other values": doccano(
        (text, [[float(start), str(end), label] for start, end, label in spans])
        for text, spans in MARKED
    ),
    "doccano entities": json_lines(
        {
            "id": 1,
            "text": t,
            "entities": as_objects(s, "start_offset", "end_offset"),
            "Comments": [],
        }
        for t, s in MARKED
    ),
    "label studio": label_studio(MARKED),
    "label studio min": json.dumps(
        [
            {"text": t, "annotator": 1, "annotation_id": 1}
            | ({"ner": studio_spans(t, s)} if s else {})
            for t, s in MARKED
        ]
    ),
    "prodigy": json_lines(
        {"text": t, "tokens": [{"text": "a"}], "answer": "accept"}
        | ({"spans": as_objects(s)} if s else {})
        for t, s in MARKED
    ),
}


def entities(file):
    return Counter(span.label for gold in file.examples.gold for span in gold.spans)


@pytest.mark.parametrize(
    ("name", "rows", "first"),
    [
        ("spacy_pairs.json", 20, ["Ana Ruiz", "Lima"]),
        ("annotator.json", 20, ["Ana Ruiz", "Lima"]),
        ("word_rows_blank.csv", 6, ["Ana Ruiz", "Lima"]),
        ("word_rows_header.csv", 6, ["Ana Ruiz", "Lima"]),
        ("word_rows_id.csv", 6, ["Ana Ruiz", "Lima"]),
        ("nested_columns.tsv", 6, ["Ana Ruiz", "Lima"]),
        ("numbered_comments.tsv", 5, ["Ana Ruiz", "Lima"]),
        ("suffix_tags.jsonl", 20, ["Ana Ruiz", "Lima"]),
        ("other_tag.jsonl", 20, ["Ana Ruiz", "Lima"]),
        ("doccano_emoji.jsonl", 30, ["Boris", "Hanoi"]),
        ("crlf_doccano.jsonl", 20, ["Ana Ruiz", "Lima"]),
        ("prodigy_teach.jsonl", 20, ["Farid", "Hanoi"]),
        ("labelstudio_span_order.json", 20, ["Boris", "Hanoi"]),
        ("brat", 6, ["Ana Ruiz", "Lima"]),
    ],
)
def test_each_sample_file_has_a_person_and_a_place_in_every_text(name, rows, first):
    file = read_path(FILES / name)
    assert (file.schema.kind, len(file.examples)) == ("token_classification", rows)
    assert entities(file) == {"PER": rows, "LOC": rows}
    assert file.examples.gold[0].shown == [f"{first[0]} (PER)", f"{first[1]} (LOC)"]
    assert file.warnings == []


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_entities(read, form):
    file = read(FORMS[form])
    assert (file.schema.kind, list(file.schema.labels)) == ("token_classification", TAGS)
    assert marked(file) == MARKED
    assert file.warnings == []
    # `init` writes these keys, and every later command reads the file with them.
    assert marked(read(FORMS[form], kind=file.schema.kind, **file.schema.columns)) == MARKED


@pytest.mark.parametrize(
    ("label", "tags"), [(None, ["VERB", "PRON", "NUM", "SYM"]), ("xpos", ["v", "p", "n", "s"])]
)
def test_conllu_gives_its_words_and_the_column_that_is_chosen(read, label, tags):
    file = read(UD, label=label)
    shown = [each for gold in file.examples.gold for each in gold.shown]
    words = ["Vamos", "nos", "10\u00a0000", "#"]
    assert shown == [f"{word} ({tag})" for word, tag in zip(words, tags, strict=True)]
    assert list(file.schema.labels) == sorted(tags)


def test_a_middle_column_is_chosen_by_its_position(read):
    file = read(conll(FOUR_COLUMNS, " "), label=2)
    assert list(file.schema.labels) == ["O", "B-NP", "I-NP"]


def test_plain_tags_are_recognised_and_o_may_be_one(read):
    parts = [[(w, "O" if w == "it" else "N" if t != "O" else "D") for w, t in s] for s in SENTENCES]
    file = read(conll(parts))
    assert (list(file.schema.labels), file.schema.options) == (["D", "N", "O"], {"scheme": "plain"})


def test_types_without_prefixes_are_entities_where_most_words_are_o(read):
    file = read("New\tLOC\nYork\tLOC\nis\tO\nso\tO\nbig\tO\n\nAnn\tPER\nran\tO\n", format="conll")
    assert [gold.shown for gold in file.examples.gold] == [["New York (LOC)"], ["Ann (PER)"]]


def test_labels_decide_between_plain_tags_and_entities(read):
    few, many = "a\tO\nb\tX\nc\tX\n\nd\tO\ne\tY\n", "a\tO\nb\tO\nc\tX\n\nd\tO\ne\tY\n"
    assert read(few, format="conll", labels=["B-X", "B-Y"]).examples.gold[0].shown == ["b c (X)"]
    assert read(many, format="conll", labels=list("OXY")).schema.options == {"scheme": "plain"}


def test_an_empty_conllu_column_is_refused(read):
    with pytest.raises(UserError, match="line 3: the tag '_' is CoNLL's mark of an empty column"):
        read(UD, label="feats")


def test_classes_stay_classes(read):
    unspaced = [[(f"这个很好{n}{m}", "ab"[m % 2]) for m in range(5)] for n in range(8)]
    assert read(conll(unspaced)).schema.kind == "classification"
    groups = [[(f"w{n}{m}", "ab"[n % 2]) for m in range(5)] for n in range(8)]
    assert read(conll(groups)).schema.kind == "classification"
    words = read(conll(SENTENCES[1:]), kind="classification", text=0, label=1)
    assert len(words.examples) == sum(map(len, SENTENCES[1:]))
    both = [{"text": t, "spans": s, "label": "ab"[len(t) % 2]} for t, s in MARKED]
    assert read(json_lines(both)).schema.kind == "classification"
    assert marked(read(json_lines(both), label="spans")) == MARKED


@pytest.mark.parametrize("name", ["stars", "mood"])
@pytest.mark.parametrize("beside", ["spans", "tokens", "tags"])
def test_a_class_of_any_name_wins_over_notes_on_the_words(read, name, beside):
    rows = []
    for at, ((text, spans), lists) in enumerate(zip(MARKED, LISTS, strict=True)):
        notes = {"spans": {"entities": spans}, "tokens": {"tokens": lists["tokens"]}, "tags": lists}
        rows.append({"text": text, **notes[beside], name: "ab"[at % 2]})
    schema = read(json_lines(rows)).schema
    assert (schema.kind, schema.columns["label"]) == ("classification", name)


def test_a_column_that_is_no_texts_class_leaves_tags_as_the_label(read):
    words = [row | {"source": "ab"[at % 2]} for at, row in enumerate(LISTS)]
    assert marked(read(json_lines(words))) == MARKED
    spans = [{"text": t, "entities": s, "language": "en"} for t, s in MARKED]
    assert marked(read(json_lines(spans))) == MARKED


def test_lists_of_one_word_and_one_label_are_not_tags(read):
    rows = [{"words": [f"w{n}"], "labels": ["ab"[n % 2]]} for n in range(20)]
    assert read(json_lines(rows)).schema.kind == "multi_label"


def test_short_texts_that_repeat_between_blank_lines_stay_classes(read):
    names = [[(f"name{n + m}", "FM"[m % 2]) for m in range(5)] for n in range(8)]
    assert list(read("name,gender\n" + conll(names, ",")).schema.labels) == ["F", "M"]
    turns = [[(f"我想把这个退掉{n + m}", "ab"[m % 2]) for m in range(5)] for n in range(8)]
    assert read(conll(turns)).schema.kind == "classification"


def test_spans_under_another_kind_name_the_kind_that_learns_them(read):
    rows = json_lines({"text": text, "label": spans} for text, spans in MARKED)
    with pytest.raises(UserError, match=r"data\.kind to token_classification"):
        read(rows, kind="classification")
    assert marked(read(rows, kind="token_classification")) == MARKED


def test_a_model_of_spans_is_scored_on_a_conll_file(read, tmp_path):
    schema = read(json_lines({"text": text, "label": spans} for text, spans in MARKED)).schema
    (path := tmp_path / "new.conll").write_text(conll(SENTENCES))
    _, rows = load_scored(str(path), schema, Cache.open(), {})
    assert [(gold.text, list(map(list, gold.spans))) for gold in rows.gold] == MARKED


def test_numbered_tags_need_their_names(read):
    with pytest.raises(UserError, match=r"line 1: the tag '0' is a number.*data.label_names"):
        read(json_lines(NUMBERED))
    assert marked(read(json_lines(NUMBERED), label_names=TAGS)) == MARKED


@pytest.mark.parametrize("form", ["tabs", "bioes"])
def test_an_impossible_sequence_is_reported_with_its_line(read, form):
    file = read("my\tO\ncard\tI-product\n\n" + FORMS[form])
    assert file.examples.gold[0].shown == ["card (product)"]
    (warning,) = file.warnings
    assert "line 1: has a tag sequence that is impossible" in warning


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("my\tO\ncard\n\n" + FORMS["tabs"], "line 2: 'card' has 1 column"),
        (
            json_lines([{"tokens": ["a", "b"], "ner_tags": ["O"]}, *LISTS]),
            "line 1: .* 2 words and 1",
        ),
        (doccano([("my card", [[3, 9, "product"]]), *MARKED]), "line 1: the span from 3 to 9"),
        (
            label_studio([("my cart", [[3, 7, "a"]]), *MARKED]).replace("my cart", "a my cart"),
            "not 'cart'",
        ),
    ],
    ids=["columns", "lengths", "range", "quote"],
)
def test_a_bad_row_is_refused_or_left_out(read, content, message):
    with pytest.raises(UserError, match=f"{message}.*data.bad_rows"):
        read(content)
    file = read(content, bad_rows="skip")
    assert (marked(file), len(file.warnings)) == (MARKED, 1)


def test_a_tag_that_lacks_its_prefix_is_refused(read):
    with pytest.raises(UserError, match="line 1: the tag '0' is not O"):
        read("my\t0\ncard\tB-product\n\n" + FORMS["tabs"])


def test_overlaps_and_cut_words_are_reported(read):
    rows = [("my gift card ", [[8, 12, "a"], [2, 13, "b"]]), ("my cards", [[3, 7, "a"]])]
    file = read(doccano(rows))
    assert marked(file) == [("my gift card ", [[3, 12, "b"]]), ("my cards", [[3, 7, "a"]])]
    overlap, cut = file.warnings
    assert "line 1: has spans that overlap" in overlap
    assert "line 2: has a span that starts or ends inside a word" in cut


@pytest.mark.parametrize("units", [len, lambda text: len(text.encode("utf-16-le")) // 2])
def test_label_studio_may_count_an_emoji_as_two(read, units):
    rows = [("🎉🎉 Ann met Bo 🎉 in Oslo today", [[3, 6, "a"], [11, 13, "a"], [19, 23, "b"]])]
    assert marked(read(label_studio(rows + MARKED, units)))[:1] == rows


def test_spans_move_with_composed_accents_and_line_ends(read):
    text = unicodedata.normalize("NFD", "Zoé à\r\nOrléans vit")
    file = read(doccano([(text, [[0, 4, "a"], [9, 17, "b"]]), *MARKED]))
    assert file.examples.gold[0].shown == ["Zoé (a)", "Orléans (b)"]
    assert file.examples.texts[0][0].as_py() == "Zoé à\nOrléans vit"


def test_an_empty_word_keeps_its_place(read):
    rows = [{"tokens": ["my", "", "\n", "card"], "ner_tags": ["O", "O", "O", "B-product"]}, *LISTS]
    assert read(json_lines(rows)).examples.gold[0].shown == ["card (product)"]


def test_a_group_follows_its_row(read):
    rows = [row | {"doc": f"d{n}"} for n, row in enumerate([{"tokens": ["a"]}, *LISTS[:3]])]
    groups = read(json_lines(rows), group="doc").extras["group"]
    assert [groups.values[code] for code in groups.codes] == [("d1",), ("d2",), ("d3",)]


def test_has_label_tells_which_rows_became_examples(read):
    rows = [{"tokens": ["a"]}, LISTS[0], {"tokens": ["a", "b"], "ner_tags": ["O"]}, *LISTS[1:]]
    file = read(json_lines(rows), bad_rows="skip")
    assert file.has_label.tolist() == [False, True, False] + [True] * (len(LISTS) - 1)


def test_a_text_that_ner_annotator_skipped_is_left_out(read):
    file = read(json.dumps({"classes": [], "annotations": [None, *SPACY]}))
    assert marked(file) == MARKED
    assert "row 1: has no label" in file.warnings[0]


def test_word_rows_offer_their_other_columns(read):
    assert list(read(KAGGLE, text="Word", label="POS").schema.labels) == ["D", "N"]
    rows = word_rows(["sentence", "word", "tag", "doc"], lambda n, _, w, t: [n, w, t, n // 2])
    groups = read(rows, group="doc").extras["group"]
    assert [groups.values[code] for code in groups.codes[:4]] == [("0",), ("1",), ("1",), ("2",)]


def test_word_rows_may_have_plain_tags(read):
    file = read(word_rows(["sentence_id", "word", "pos"], lambda n, at, w, _: [n, w, "ND"[at % 2]]))
    assert file.examples.gold[0].shown == ["#parcel (N)", '" (D)', "card (N)"]


def test_word_rows_with_no_sentences_are_refused_unless_words_are_to_be_classified(read):
    rows = word_rows(["word", "tag"], lambda n, at, word, tag: [word, tag])
    with pytest.raises(UserError, match=r"does not show where a sentence starts.*sentence_id"):
        read(rows)
    words = read(rows, kind="classification", text="word")
    assert len(words.examples) == sum(map(len, SENTENCES))


def test_words_with_a_class_beside_their_sentence_stay_classes(read):
    rows = [[f"the lamp and cord {n}", w, "ab"[n % 2]] for n in range(9) for w in ("lamp", "cord")]
    file = read(delimited([["sentence", "word", "label"], *rows]))
    assert (file.schema.kind, len(file.examples)) == ("classification", 18)


def test_a_skipped_word_row_takes_its_sentence_with_it(read):
    file = read(KAGGLE.replace(',"""",D,O', ",a,b,D,O", 1), bad_rows="skip")
    assert marked(file) == MARKED[1:]


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("sentence_id,word\n1,my\n1,card\n2,it\n2,is\n", ["my card", "it is"]),
        ("doc_id,text\n1,我的卡\n1,退款\n2,地址\n2,邮件\n", ["我的卡", "退款", "地址", "邮件"]),
    ],
    ids=["words", "texts"],
)
def test_a_tagger_predicts_on_the_sentences_of_word_rows(read, tmp_path, content, texts):
    (path := tmp_path / "new.csv").write_text(content, encoding="utf-8")
    with open_texts(str(path), read(KAGGLE).schema, Cache.open(), {}) as (table, ((at,),)):
        assert [cells[at] for _, cells in table.rows()] == texts


def test_types_that_differ_in_case_are_one(read):
    assert entities(read_path(FILES / "spans_case.jsonl")) == {"person": 12, "city": 12}
    file = read("gift\tB-PRODUCT\ncard\tI-Product\nis\to\n\n" + FORMS["tabs"])
    assert (list(file.schema.labels), file.warnings) == (TAGS, [])
    assert file.examples.gold[0].shown == ["gift card (product)"]


def test_labels_give_the_spelling_of_a_type_and_may_keep_two_apart(read):
    rows = doccano([("my card", [[3, 7, "Item"]]), ("my box", [[3, 6, "ITEM"]])])
    assert entities(read(rows, labels=["item"])) == {"item": 2}
    assert entities(read(rows, labels=["Item", "ITEM"])) == {"Item": 1, "ITEM": 1}


def test_plain_tags_keep_their_spelling(read):
    tags = ["OTHER", "OTHER", "n", "N", "o"]
    file = read(conll([zip("abcde", tags, strict=True), [("f", "N")]]), format="conll")
    assert list(file.schema.labels) == ["N", "OTHER", "n", "o"]


def in_utf16(text):
    return len(text.encode("utf-16-le")) // 2


def in_a_browser(text):
    return in_utf16(text.replace("\r\n", "\n"))


def composed(text):
    return len(unicodedata.normalize("NFC", text))


def counted(units, text, *names):
    starts = map(text.index, names)
    places = [(start, start + len(name)) for start, name in zip(starts, names, strict=True)]
    return text, [[units(text[:start]), units(text[:end]), "a"] for start, end in places]


@pytest.mark.parametrize("units", [len, in_utf16, in_a_browser, composed])
def test_spans_are_counted_in_the_way_that_meets_words(read, units):
    text = "Zoe\u0308 🎉🎉\r\n\r\n\r\nsaw Annabel in Oslo"
    rows = [counted(units, text, "Annabel", "Oslo"), counted(len, "🎉 to Bergen", "Bergen")]
    file = read(doccano(rows))
    shown = [gold.shown for gold in file.examples.gold]
    assert (shown, file.warnings) == ([["Annabel (a)", "Oslo (a)"], ["Bergen (a)"]], [])


def test_a_row_that_fits_two_ways_of_counting_follows_its_file(read):
    unclear = counted(in_utf16, "🎉我在北京工作", "北京")
    file = read(doccano([unclear, counted(in_utf16, "🎉 to Bergen", "Bergen")]))
    assert (file.examples.gold[0].shown, file.warnings) == (["北京 (a)"], [])
    assert "line 1: has spans that also fit" in read(doccano([unclear, *MARKED])).warnings[0]


@pytest.mark.parametrize("line", ["Ann left\r\n", "Ann ple\u0301e\n"])
def test_a_text_s_many_spans_are_read_in_linear_work(read, monkeypatch, line):
    handled, normalize = [], unicodedata.normalize

    def counting(form, text):
        handled.append(len(text))
        return normalize(form, text)

    text, spans = line * 1000, [[at, at + 3, "a"] for at in range(0, 10_000, 10)]
    monkeypatch.setattr(unicodedata, "normalize", counting)
    file = read(doccano([(text, spans), *MARKED]))
    assert file.examples.gold[0].shown == ["Ann (a)"] * 1000
    assert sum(handled) < 50 * len(text)


def test_where_most_texts_are_unmarked_the_user_says_which_they_are(read, tmp_path):
    few = [*MARKED[:2], *[(f"it is {n}", []) for n in range(3)]]
    pairs = [[text, {"entities": spans}] for text, spans in few]
    (tmp_path / "pairs.json").write_text(json.dumps({"annotations": pairs}))
    for path, done, every in (
        (FILES / "doccano_unfinished.jsonl", 12, 48),
        (tmp_path / "pairs.json", 2, 5),
    ):
        with pytest.raises(UserError, match=f"in {every - done} of {every} texts.*unmarked_rows"):
            read_path(path)
        assert len(read_path(path, unmarked_rows="skip").examples) == done
        assert len(read_path(path, unmarked_rows="keep").examples) == every
    assert marked(read(label_studio(few))) == few  # It exports no annotation for a task to do.


def decision(text, answer, *spans):
    return {"text": text, "spans": as_objects(spans), "answer": answer, "_input_hash": len(text)}


def test_prodigy_s_decisions_on_one_text_are_merged(read, tmp_path):
    rows = [
        decision("Ann met Bo", "accept", [0, 3, "a"]),
        decision("Ann met Bo", "reject", [4, 7, "a"]),
        decision("it is", "reject", [0, 2, "a"]),
        decision("Ann met Bo", "accept", [8, 10, "b"], [0, 3, "a"]),
        decision("to Oslo", "accept", [3, 7, "b"]),
    ]
    file = read(json_lines(rows))
    assert [gold.shown for gold in file.examples.gold] == [["Ann (a)", "Bo (b)"], ["Oslo (b)"]]
    with open_train(DataConfig(train=str(tmp_path / "rows.txt")), Cache.open()) as table:
        assert [number for number, _ in table.numbered_rows()] == [0, 2, 4]
    assert file.has_label.tolist() == [True, False, True]


def test_words_that_prodigy_never_asked_about_are_not_taught_as_no_entity(read):
    suggested = {"_view_id": "ner", "meta": {"score": 0.5}}
    taught = [decision("Ann met Bo", "accept", [0, 3, name]) | suggested for name in "abc"]
    taught = [row | {"_input_hash": number} for number, row in enumerate(taught)]
    with pytest.raises(UserError, match=r"3 of 3 texts.*ner.silver-to-gold"):
        read(json_lines(taught))
    assert len(read(json_lines(taught), unmarked_rows="keep").examples) == 3
    marked = [decision(f"to Oslo {n}", "accept", [3, 7, "b"]) for n in range(2)]
    file = read(json_lines([taught[0], *marked, decision("it is", "accept")]))
    assert file.has_label.tolist() == [False, True, True, True]


def studio_task(text, *annotations):
    results = ([{"value": value, "from_name": "label"} for value in own] for own in annotations)
    return task(text, *({"result": result} for result in results))


def test_annotators_who_mark_the_same_spans_in_another_order_agree(read):
    spans = studio_spans("Ann met Bo", [[0, 3, "a"], [8, 10, "b"]])
    scored = [span | {"score": 0.9} for span in reversed(spans)]
    tasks = [studio_task("Ann met Bo", spans[:1], spans, scored), studio_task("it is", [])]
    assert read(json.dumps(tasks)).examples.gold[0].shown == ["Ann (a)", "Bo (b)"]


def test_a_span_s_second_label_is_counted_as_an_overlap(read):
    (warning,) = read_path(FILES / "two_labels_span.json").warnings
    assert "row 1 and 19 more: has spans that overlap" in warning
    span = {"start": 0, "end": 3, "text": "Ann", "labels": ["b", "a"]}
    file = read(json.dumps([studio_task("it is", []), studio_task("Ann left", [span])]))
    assert file.examples.gold[1].shown == ["Ann (a)"]
    assert "row 2: has spans that overlap" in file.warnings[0]


def test_a_brat_folder_gives_its_entities_and_nothing_else(tmp_path):
    files = {
        "annotation.conf": "[entities]\nPER\n",
        "a/one.txt": "Zoé\r\nmet Bo\r\n",
        "a/one.ann": "T1\tPER 0 3\tZoé\r\nT2\tPER 8 10\tBo\r\nR1\tMet Arg1:T1 Arg2:T2\r\n",
        "b/one.txt": "north and south Oslo",
        "b/one.ann": "T1\tLOC 0 5;16 20\tnorth Oslo\n#1\tAnnotatorNotes T1\tsure\n",
        "b/to do.txt": "Ann left",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content.encode())
    file = read_path(tmp_path)
    shown = [gold.shown for gold in file.examples.gold]
    assert shown == [["Zoé (PER)", "Bo (PER)"], ["north (LOC)", "Oslo (LOC)"]]
    parts, unlabelled = file.warnings
    assert "in several parts" in parts and "file 3: has no label" in unlabelled
    (tmp_path / "b/to do.ann").write_text("\nT1 PER 0 3 Ann\n")
    with pytest.raises(UserError, match=r"to do\.ann, line 2: .* is not in brat's form"):
        read_path(tmp_path)


@pytest.mark.parametrize(
    ("content", "form"),
    [
        ((FILES / "pubtator.txt").read_text(), "PubTator"),
        ("7|t|Flu, again\r\n7|a|\r\n7\t0\t3\tFlu\tDisease\tD1\r\n", "PubTator"),
        ("#FORMAT=WebAnno TSV 3.3\n\n#Text=Ann\n1-1\t0-3\tAnn\tPER\n", "WebAnno"),
        ("T1\tPER 0 3\tAnn\nT2\tLOC 7 11\tOslo\n", "brat"),
        ('DATA = [\n  ("Ann left", {"entities": [(0, 3, "PER")]}),\n]\n', "spaCy's pairs"),
        (json.dumps([{"id": 0, "paragraphs": [{"raw": "Ann", "sentences": []}]}]), "spaCy 2"),
        ("## intent:greet\n- hello\n- hi\n", "Rasa's Markdown"),
        (json.dumps({"rasa_nlu_data": {"common_examples": []}}), "Rasa's JSON"),
        ('version: "3.1"\nintents:\n- greet\n', "Rasa's domain"),
    ],
    ids=lambda value: value[:12],
)
def test_a_form_that_is_not_read_is_refused_by_name(read, content, form):
    with pytest.raises(UserError, match=f"{form}.*does not read"):
        read(content)


@pytest.mark.parametrize(
    "content",
    [(FILES / "spans_comment_line.jsonl").read_text(), "/* May, 2024 */\n" + FORMS["doccano"]],
    ids=["slashes", "block"],
)
def test_a_comment_above_spans_is_refused_with_or_without_the_keys_that_init_writes(read, content):
    for keys in ({}, {"kind": "token_classification", "text": 1, "label": 2}):
        with pytest.raises(UserError, match="line 1: not valid JSON: it has a comment"):
            read(content, "rows.jsonl", **keys)


@pytest.mark.real_data
def test_wnut17_has_its_sentences_and_entities():
    corpus = load_benchmark(DataConfig(task="wnut17"), Cache.open())
    assert corpus.rows() == {"train": 3394, "validation": 1009, "test": 1287}
    entities = [sum(len(gold.spans) for gold in rows.gold) for rows in corpus.splits().values()]
    assert (entities, corpus.warnings) == ([1975, 836, 1079], [])


def test_texts_of_one_length_are_not_the_words_of_one_sentence(read, tmp_path):
    lines = [f"fly from Oslo to {city}" for city in ("Rome", "Lima", "Baku", "Doha")]
    (tmp_path / "new.txt").write_text("\n".join(lines))
    with open_texts(str(tmp_path / "new.txt"), read(KAGGLE).schema, Cache.open(), {}) as opened:
        assert [cells for _, cells in opened[0].rows()] == [[line] for line in lines]


def test_a_skipped_sentence_and_a_repeated_header_keep_their_numbers(tmp_path):
    words = "Ann B-PER\nleft O\n\nBo B-PER\nran\n\nCy B-PER\nsat O\n\nDi B-PER\nhid O\n"
    (tmp_path / "a.conll").write_text(words)
    assert read_path(tmp_path / "a.conll", bad_rows="skip").examples.numbers.tolist() == [0, 2, 3]
    (tmp_path / "a.csv").write_text("text,label\nit came,a\ntext,label\nit broke,b\n")
    assert read_path(tmp_path / "a.csv").examples.numbers.tolist() == [0, 2]


ASPECTS = [
    [f"这家店的速度很好但是物流太差了第{n}次来", word, label]
    for n in range(6)
    for word, label in (("速度", "pos"), ("物流", "neg" if n else "pos"))
]


@pytest.mark.parametrize(
    ("rows", "keys"),
    [
        ([["sentence", "word", "label"], *ASPECTS], {"text": ["sentence", "word"]}),
        (
            [["word", "sent"], *([f"w{n}", "pos" if n < 6 else "neg"] for n in range(12))],
            {"text": "word", "label": "sent"},
        ),
        ([["text", "label"], *([row[0], "O"] for row in ASPECTS), [ASPECTS[0][0], "S-级"]], {}),
        ([["text", "label"], ["see:\nnlu:\nfor more", "a"], ["it broke", "b"], ["fine", "a"]], {}),
    ],
    ids=["aspects", "lexicon", "grades", "quoted yaml"],
)
def test_tables_of_classes_are_taken_for_no_other_form(read, rows, keys):
    file = read(delimited(rows), "rows.csv", **keys)
    assert (file.schema.kind, len(file.examples)) == ("classification", len(rows) - 1)


def test_word_rows_of_documents_may_have_types_with_no_prefix(read):
    words = [("Ann", "per"), ("left", "O"), ("us", "O")]
    rows = [[number, *word] for number in range(4) for word in words]
    file = read(delimited([["doc_id", "token", "label"], *rows, [4, "Oslo", "geo"]]), "rows.csv")
    assert [gold.shown for gold in file.examples.gold] == [*[["Ann (per)"]] * 4, ["Oslo (geo)"]]


def test_entities_inside_a_few_noun_phrases_are_the_tags(read):
    sentence = "old JJ B-NP O\ndear JJ I-NP O\nAnn NN I-NP B-per\nhas V O O\nleft V O O\n\n"
    assert read(sentence * 5 + sentence.replace("per", "geo")).examples.gold[0].shown == [
        "Ann (per)"
    ]


@pytest.mark.parametrize("other", [{"relations": []}, {"meta": {}, "annotation_approver": None}])
def test_an_unfinished_export_with_further_fields_is_asked_about_too(read, other):
    spans = [[[0, 3, "a"]], [[0, 3, "b"]], [], [], []]
    rows = [{"id": n, "text": f"Ann is {n}", "labels": own} | other for n, own in enumerate(spans)]
    content = "\n".join(map(json.dumps, rows))
    with pytest.raises(UserError, match="3 of 5 texts"):
        read(content)
    assert len(read(content, unmarked_rows="skip").examples) == 2


def test_a_span_with_its_trailing_space_shows_the_way_of_counting(read):
    rows = [(f"😀 {name} Lee flew", [[3, 11, name[0].lower()]]) for name in ("Ann", "Bob")]
    assert read(doccano(rows)).examples.gold[0].shown == ["Ann Lee (a)"]


@pytest.mark.parametrize("counted", [0, 1])
def test_brat_s_offsets_may_count_a_byte_order_mark(tmp_path, counted):
    for name, kind in (("Ann", "PER"), ("IBM", "ORG")):
        (tmp_path / f"{name}.txt").write_text(f"I met {name} here", encoding="utf-8-sig")
        (tmp_path / f"{name}.ann").write_text(f"T1\t{kind} {6 + counted} {9 + counted}\t{name}\n")
    assert [gold.shown for gold in read_path(tmp_path).examples.gold] == [
        ["Ann (PER)"],
        ["IBM (ORG)"],
    ]


def test_rasa_s_folder_names_its_file_whose_nested_markup_is_removed(tmp_path):
    example = '- at [noon]{"entity": "time", "value": {"hour": 12}}'
    lines = ["nlu:", "- intent: a", "  examples: |", f"    {example}", "- intent: b"]
    (tmp_path / "nlu.yml").write_text("\n".join([*lines, "  examples: |", "    - bye"]))
    with pytest.raises(UserError, match=r"Rasa project's folder.*nlu\.yml"):
        read_path(tmp_path)
    assert read_path(tmp_path / "nlu.yml").examples.tuples() == [("at noon",), ("bye",)]
