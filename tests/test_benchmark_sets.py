"""The wide benchmark's readers, on made-up corpora. No label or source may leak into a test row."""

import importlib
import json

import pytest

from support.tiny import ROOT

SPLITS = ("train", "test")
STEMS = ("able", "bold", "calm", "dark", "easy")


@pytest.fixture
def cases(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("wide_cases")


@pytest.fixture
def read(cases, tmp_path):
    """Writes these files' lines under NLTK's corpora, and gives a set's train and test rows."""

    def write_and_read(name, files):
        corpora = tmp_path / "nltk_data/corpora"
        corpora.mkdir(parents=True)
        for file, lines in files.items():
            (corpora / file).parent.mkdir(parents=True, exist_ok=True)
            (corpora / file).write_text("".join(f"{line}\n" for line in lines))
        return [cases.READERS[name](tmp_path, split) for split in SPLITS]

    return write_and_read


def texts(rows):
    return {row[0] for row in rows}


def test_a_bug_report_keeps_every_word_and_is_in_one_split(read):
    projects = ("apache", "eclipse", "firefox", "linux", "openoffice")
    lines = [f"I/O/NN {n % 5}/CD fails" for n in range(10)]
    train, test = read("bug_reports", {f"problem_reports/{each}": lines for each in projects})
    assert texts(test) == {"I/O 0 fails"}
    assert texts(train) == {f"I/O {n} fails" for n in range(1, 5)}


def test_a_chat_post_is_in_one_split_whatever_its_case(read):
    posts = [f'<Post class="Greet">{text}</Post>' for text in ("hi", " Hi ", "", "hello")]
    train, test = read("chat_acts", {"nps_chat/a_posts.xml": ["<Posts>", *posts, "</Posts>"]})
    assert (train, test) == ([["hello", "Greet"]], [["hi", "Greet"]])


def test_a_newspapers_page_header_is_no_row(read):
    words = ["Editoria", ":", "Esporte", ".", "Um", "gol", ".", "Outro", "gol", "."]
    _, test = read("sections_pt", {"mac_morpho/es94.txt": [f"{word}_N" for word in words]})
    assert test == [["Um gol .", "esporte"], ["Outro gol .", "esporte"]]


def test_a_tweet_loses_its_face_and_stays_with_its_author(read):
    tweets = {
        "positive": [(1, "sun :) at last"), (2, "lunch ;-D")],
        "negative": [(2, "rain &gt;:("), (1, "late :-((")],
    }
    files = {
        f"twitter_samples/{mood}_tweets.json": [
            json.dumps({"user": {"id": author}, "text": text}) for author, text in own
        ]
        for mood, own in tweets.items()
    }
    train, test = read("tweets", files)
    assert train == [["lunch", "positive"], ["rain", "negative"]]
    assert test == [["sun  at last", "positive"], ["late", "negative"]]


def test_a_definition_has_no_examples_and_one_of_the_eight_kinds(read):
    nouns = [
        "  1 The licence is indented.",
        '001 05 n 01 cat 0 | a small feline; "the cat purred"',
        "002 28 n 01 hour 0 | sixty minutes",
        "003 13 n 01 bun 0 | a small roll",
    ]
    kinds = ["05\tnoun.animal\t1", "13\tnoun.food\t1", "28\tnoun.time\t1"]
    train, test = read("definitions", {"wordnet/lexnames": kinds, "wordnet/data.noun": nouns})
    assert (train, test) == ([["a small roll", "food"]], [["a small feline", "animal"]])


def test_a_usage_fits_only_its_own_sense_and_stays_with_its_verb(read):
    verbs = [f'0 29 v 01 {v} 0 | means {v} {n}; "shows {v} {n}"' for v in STEMS for n in range(8)]
    files = {"wordnet/lexnames": ["29\tverb.body\t2"], "wordnet/data.verb": verbs}
    train, test = read("usage", files)
    assert {row[0].split()[1] for row in test} == {"able"}
    assert {row[0].split()[1] for row in train} == set(STEMS[1:])
    assert {row[2] for row in train} == {"fits", "other sense"}
    for example, definition, label in train + test:
        assert example.split()[1] == definition.split()[1]
        assert (example.split()[2] == definition.split()[2]) == (label == "fits")


def test_a_comparison_has_neither_its_tags_nor_its_relations(read):
    lines = ["***", "it works .", "<cs-1>", "a beats b .", "</cs-1>", " 1_a 2_b (beats)", "bye ."]
    train, test = read("comparisons", {"comparative_sentences/labeledSentences.txt": lines})
    assert test + train == [
        ["it works .", "other"],
        ["a beats b .", "comparison"],
        ["bye .", "other"],
    ]


def test_a_genres_sentences_lose_their_tags_and_stay_with_their_document(read):
    files = {
        "brown/cats.txt": ["a news", "b romance", "c humor"],
        "brown/a": ["\tHalf/abn is/bez 1/2/cd", "", "\tYes/rb"],
        "brown/b": ["\tShe/pps left/vbd"],
    }
    train, test = read("genres", files)
    assert train == [["She left", "romance"]]
    assert test == [["Half is 1/2", "news"], ["Yes", "news"]]


def test_a_film_review_is_read_whole(read):
    files = {"movie_reviews/neg/a.txt": ["dull .", "long ."], "movie_reviews/pos/b.txt": ["fun ."]}
    assert read("film_reviews", files) == [[["fun .", "pos"]], [["dull .\nlong .", "neg"]]]


def test_words_of_one_stem_are_in_one_split(read):
    words = [":-)", *(stem + end for stem in STEMS for end in ("", "ness"))]
    lexicon = {"../sentiment/vader_lexicon/vader_lexicon.txt": [f"{w}\t1.5\t0.5" for w in words]}
    train, test = read("valence", lexicon)
    assert test == [["able", "1.5"], ["ableness", "1.5"]]
    assert texts(train) == set(words[3:])


def test_dutch_entities_are_scored_on_another_file_than_mentions(read):
    files = {
        "conll2002/ned.train": ["Jan N B-PER", "lacht V O"],
        "conll2002/ned.testa": ["Ajax N B-ORG"],
        "conll2002/ned.testb": ["Gent N B-LOC"],
    }
    assert read("entities_nl", files) == [[["Jan lacht", "B-PER O"]], [["Gent", "B-LOC"]]]


def test_a_sentences_mentions_are_the_types_of_its_entities(read):
    tagged = ["-DOCSTART- -DOCSTART- O", "Jan N B-PER", "in Prep O", "Gent N B-LOC", "", "Nee N O"]
    files = {"conll2002/ned.train": tagged, "conll2002/ned.testa": ["Ajax N B-ORG"]}
    assert read("mentions_nl", files) == [[["Jan in Gent", "LOC;PER"]], [["Ajax", "ORG"]]]


def test_rtes_test_rows_have_no_premise_that_glue_shows(read):
    pairs = [("value", "TRUE", "trained"), ("value", "TRUE", "new"), ("entailment", "NO", "too")]
    marked = [f'<pair {key}="{said}"><t>{t}</t><h>so</h></pair>' for key, said, t in pairs]
    files = {f"../../glue/RTE/{part}.tsv": ["", "0\ttrained\tthus\tx"] for part in ("train", "dev")}
    _, test = read("rte_test", files | {"rte/rte1_test.xml": ["<all>", *marked, "</all>"]})
    assert test == [["new", "so", "entailment"], ["too", "so", "not_entailment"]]


def test_dev_reads_no_test_file_and_scores_only_labels_that_train(cases, monkeypatch, tmp_path):
    rows = [[f"text {n}", f"usual;rare {n}" if n % 2 else "usual"] for n in range(40)]
    monkeypatch.setitem(cases.READERS, "made_up", lambda _, split: {"train": list(rows)}[split])
    train, scored = cases.Case("made_up").rows(tmp_path, 0, dev=True)
    assert len(train) == 20 and not texts(train) & texts(scored)
    assert texts(scored) == texts(rows[::2]) - texts(train) != set()
