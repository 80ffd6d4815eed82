"""Files of words and tags, or of texts and spans, as people save them."""

import json
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nlptrials import UserError
from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks import load_benchmark
from nlptrials.data.user_files.loading import read_train
from nlptrials.data.user_files.remembered import load_scored
from nlptrials.io.cache import Cache
from support.saved import delimited
from support.tagged import conll, json_lines, made_sentences, text_and_spans
from support.tool_exports import task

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
    "doccano": doccano(MARKED),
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


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_entities(read, form):
    file = read(FORMS[form])
    assert (file.schema.kind, list(file.schema.labels)) == ("token_classification", TAGS)
    assert marked(file) == MARKED
    assert file.warnings == []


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


@pytest.mark.real_data
def test_wnut17_has_its_sentences_and_entities():
    corpus = load_benchmark(DataConfig(task="wnut17"), Cache.open())
    assert corpus.rows() == {"train": 3394, "validation": 1009, "test": 1287}
    entities = [sum(len(gold.spans) for gold in rows.gold) for rows in corpus.splits().values()]
    assert (entities, corpus.warnings) == ([1975, 836, 1079], [])
