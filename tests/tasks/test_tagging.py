"""Words, windows, decoding and scores, without training."""

import itertools
import os
import random
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import transformers

import nlptrials
from nlptrials import UserError
from nlptrials.config.data import DataConfig
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.examples import Examples, Schema
from nlptrials.data.tokens import Tokens
from nlptrials.data.user_files.loading import read_train
from nlptrials.data.words import find_words
from nlptrials.io.cache import Cache
from nlptrials.io.tables.tools.spans import Span
from nlptrials.models.folder import open_source
from nlptrials.tasks import task_for
from nlptrials.tasks.outputs import ragged
from nlptrials.tasks.token_classification.encoder import NO_WORD, WordEncoder
from nlptrials.tasks.token_classification.tags import Tagged, entities_in
from support.tagged import conll, made_sentences, text_and_spans
from support.tiny import FAMILIES

NER_MODEL = "dslim/bert-base-NER"
TAGS = ["O", "B-location", "I-location", "B-product", "I-product"]
WNUT = Path(os.environ.get("NLPTRIALS_DATA", ""), "wnut17")


def task_of(labels=TAGS, scheme="IOB2"):
    return task_for(Schema("token_classification", labels, options={"scheme": scheme}))


def batch_of(folder, texts, **settings):
    reading = Hyperparameters(**{**task_of().defaults, **settings})
    encoder = WordEncoder.of(open_source(folder, Cache.open()).tokenizer, reading)
    return Tokens(encoder.encode(Examples.of(texts))).batch(np.arange(len(texts)))


def words_of(text, places):
    return [text[int(start) : int(end)] for start, end in places]


def read_file(path):
    return read_train(DataConfig(train=str(path), format="conll"), Cache.open())


def logits_of(task, gold, tags):
    """Logits that say these tags, one for each of the gold row's words."""
    return np.hstack([gold.words, np.equal.outer(tags, task.schema.labels)], dtype=np.float32)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Obama's (U.S.) 42nd", ["Obama", "'", "s", "(", "U", ".", "S", ".", ")", "42nd"]),
        ("नई दिल्ली में", ["नई", "दिल्ली", "में"]),
        ("Zoe\u0301 a\u00adb Oslo\u200e", ["Zoe\u0301", "a\u00adb", "Oslo"]),
        ("在北京的IBM", ["在", "北", "京", "的", "IBM"]),
        ("a \u200b b", ["a", "\u200b", "b"]),
    ],
)
def test_a_word_is_letters_with_their_marks_or_one_other_character(text, words):
    assert words_of(text, find_words(text)) == words


@pytest.mark.parametrize("stride", [None, 0, 7])
@pytest.mark.parametrize("family", FAMILIES)
def test_training_targets_decode_to_the_gold_spans_of_long_texts(tiny, family, stride):
    rows = [text_and_spans(s) for s in made_sentences(6, longest=300)]
    rows += [("", []), ("Unwords, parcel.", [[0, 7, "location"], [9, 15, "product"]])]
    golds = np.array([Tagged(text, tuple(Span(*s) for s in spans)) for text, spans in rows])
    task, texts = task_of(), [text for text, _ in rows]
    batch = batch_of(tiny(family), texts, max_seq_length=16, doc_stride=stride)
    assert batch.lengths.max() == 16 and max(len(text.split()) for text in texts) > 512
    logits = task.row_logits(np.eye(len(TAGS))[task.batch_targets(golds, batch)], batch)
    for text, row in zip(texts, logits, strict=True):
        assert row[:, :2].tolist() == find_words(text).tolist()
    found = task.predictions(logits, Examples.of(texts))
    spans = [[[e["start"], e["end"], e["label"]] for e in row["entities"]] for row in found]
    assert spans == [spans for _, spans in rows]


def test_a_token_is_scored_in_the_window_that_gives_it_most_context(tiny):
    batch = batch_of(tiny("bert"), ["my " * 16], max_seq_length=10, doc_stride=4)
    scored = batch.padded(batch.characters[:, 0], NO_WORD) != NO_WORD
    assert [np.flatnonzero(row).tolist() for row in scored] == [
        [1, 2, 3, 4, 5, 6],
        [3, 4, 5, 6],
        [3, 4, 5, 6, 7, 8],
    ]


@pytest.mark.parametrize("family", ["bert", "roberta", "xlnet"])
def test_a_text_that_is_tokenised_in_pieces_has_the_tokens_of_the_whole(tiny, family, monkeypatch):
    text = "  ".join(text_and_spans(s)[0] + "é\r\n" for s in made_sentences(30))
    whole = batch_of(tiny(family), [text])
    monkeypatch.setattr("nlptrials.tasks.windows.PIECE", 53)
    monkeypatch.setattr("nlptrials.tasks.windows.MARGIN", 30)
    pieces = batch_of(tiny(family), [text])
    assert pieces.ids.tolist() == whole.ids.tolist() and len(text) > 1000
    assert pieces.characters.tolist() == whole.characters.tolist()


def test_windows_that_would_drop_words_are_refused(tiny):
    with pytest.raises(UserError, match="max_windows is 2"):
        batch_of(tiny("bert"), ["my " * 99], max_seq_length=16, max_windows=2)
    with pytest.raises(UserError, match=r"Remove hyperparameters\.truncation"):
        batch_of(tiny("bert"), ["my"], truncation="head")


def test_a_byte_level_tokenizer_sees_the_space_before_a_files_words(tiny, tmp_path):
    (tmp_path / "a.conll").write_text("my\tO\nparcel\tB-a\ncard\tO\n\nit\tO\n")
    text = read_file(tmp_path / "a.conll").examples.gold[0].text
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny("roberta"))
    tokens = tokenizer.convert_ids_to_tokens(batch_of(tiny("roberta"), [text]).ids)
    assert tokens[-3:] == ["Ġparcel", "Ġcard", "</s>"]


@pytest.mark.parametrize("nothing", ["\u200b", "\ufffd", "\u0301"])
def test_a_word_that_tokenises_to_nothing_is_read_as_unknown(tiny, nothing):
    text, tokenizer = f"my {nothing} card", transformers.AutoTokenizer.from_pretrained(tiny("bert"))
    assert tokenizer.tokenize(text) == ["my", "card"]
    batch = batch_of(tiny("bert"), [text])
    assert tokenizer.convert_ids_to_tokens(batch.ids[1:-1]) == ["my", "[UNK]", "card"]
    gold = np.array([Tagged(text, (Span(3, 4, "location"), Span(5, 9, "product")), True)])
    assert task_of().batch_targets(gold, batch).tolist() == [[-1, 0, 1, 3, -1]]


@pytest.mark.parametrize("family", FAMILIES)
def test_accents_and_line_ends_change_no_token_and_move_no_offset(tiny, family):
    composed = "Zoé à\nOrléans"
    raw = unicodedata.normalize("NFD", composed).replace("\n", "\r\n")
    one, other = (batch_of(tiny(family), [text]) for text in (composed, raw))
    assert one.ids.tolist() == other.ids.tolist()
    places = np.unique(other.characters[other.characters[:, 0] != NO_WORD], axis=0)
    assert words_of(raw, places) == raw.split()


def test_an_entity_never_ends_inside_a_word(tiny):
    text, task = "a parcelxyz b", task_of()
    batch = batch_of(tiny("roberta"), [text])
    word = np.flatnonzero(batch.characters[:, 0] == 2)
    tags = np.zeros(len(batch.ids), int)
    tags[word] = [3, 1, 0, 3]  # Each of its pieces says something else.
    logits = task.row_logits(np.eye(5)[tags][None], batch)
    (found,) = task.predictions(logits, Examples.of([text]))
    assert [(e["text"], e["label"]) for e in found["entities"]] == [("parcelxyz", "product")]


def test_decoding_finds_the_likeliest_valid_sequence():
    def is_valid(tags):
        pairs = zip(["O", *tags], tags, strict=False)
        return all(tag[0] != "I" or before[2:] == tag[2:] for before, tag in pairs)

    valid = [p for p in itertools.product(range(5), repeat=4) if is_valid([TAGS[n] for n in p])]
    for logits in np.random.default_rng(0).normal(size=(30, 4, 5)):
        best = max(valid, key=lambda path: logits[range(4), path].sum())
        row = np.hstack([find_words("a b c d"), logits])
        assert task_of().decoder.decode(row).tags == [TAGS[n] for n in best]


def test_touching_words_with_one_plain_tag_are_one():
    task, text = task_of(["NOUN", "PUNCT"], "plain"), "U.S. cars!"
    logits = ragged([logits_of(task, Tagged(text, ()), ["NOUN"] * 5 + ["PUNCT"])])
    (found,) = task.predictions(logits, Examples.of([text]))
    assert [entity["text"] for entity in found["entities"]] == ["U.S.", "cars", "!"]


@pytest.mark.parametrize("prefixes", ["BI", "BIES"])
def test_scores_equal_seqeval_on_generated_sequences(tmp_path, prefixes):
    seqeval = pytest.importorskip("seqeval.metrics")
    labels = ["O", *(f"{prefix}-{name}" for name in ("a", "b-c") for prefix in prefixes)]
    chance, task = random.Random(0), task_of(labels, "any")
    true = [chance.choices(labels, k=chance.randint(1, 9)) for _ in range(400)]
    said = [[t if chance.random() < 0.8 else chance.choice(labels) for t in tags] for tags in true]
    (tmp_path / "gold").write_text(conll([[("w.x", tag) for tag in tags] for tags in true]))
    golds = read_file(tmp_path / "gold").examples.gold
    logits = ragged([logits_of(task, gold, tags) for gold, tags in zip(golds, said, strict=True)])
    report, expected = seqeval.classification_report(true, said, output_dict=True), {}
    for name, suffix in (("micro avg", ""), ("a", "_a"), ("b-c", "_b-c")):
        for score in ("f1-score", "precision", "recall"):
            expected[score.removesuffix("-score") + suffix] = report[name][score]
    assert task.metrics(logits, golds) == pytest.approx(expected)
    rows = np.random.default_rng(0).integers(400, size=400)
    resampled = seqeval.f1_score(*([each[row] for row in rows] for each in (true, said)))
    assert task.scorer("f1", logits, golds)(rows) == pytest.approx(resampled)


def test_bilou_ends_an_entity_as_bioes_does():
    assert entities_in(["B-a", "L-a", "I-a", "U-a"]) == [(0, 2, "a"), (2, 3, "a"), (3, 4, "a")]


def test_the_baseline_gives_each_word_its_commonest_tag(tmp_path):
    (tmp_path / "train").write_text("a N\nrun V\n\nrun V\nrun N\nb N\n")
    (tmp_path / "scored").write_text("run N\nrun V\n\nnew N\na V\nrun V\n")
    train, scored = read_file(tmp_path / "train"), read_file(tmp_path / "scored").examples
    task = task_for(train.schema)
    logits = task.majority_logits(train.examples, [scored])
    assert [row["tags"] for row in task.predictions(logits, scored)] == [list("VV"), list("NNV")]
    assert task.metrics(logits, scored.gold) == {"accuracy": 3 / 5}


@pytest.mark.real_data
def test_the_winner_of_wnut17_gets_its_published_score():
    gold = read_file(WNUT / "emerging.test.annotated")
    task, blocks = (
        task_of(gold.schema.labels, "any"),
        (WNUT / "uh_ritual").read_text().split("\n\n"),
    )
    said = [[line.split("\t")[1] for line in block.split("\n") if line] for block in blocks]
    logits = ragged([logits_of(task, *pair) for pair in zip(gold.examples.gold, said, strict=True)])
    assert task.metric("f1", logits, gold.examples.gold) == pytest.approx(0.4186, abs=5e-5)


@pytest.mark.hub(NER_MODEL)
def test_a_hub_model_finds_an_entity_past_its_512_tokens():
    text = "Wolfgang lives here. " + "It was a day like any other. " * 70 + "He flew to New York."
    (found,) = nlptrials.load(NER_MODEL).predict(text)
    entities = [(e["label"], text[e["start"] : e["end"]]) for e in found["entities"]]
    assert entities == [("PER", "Wolfgang"), ("LOC", "New York")]
