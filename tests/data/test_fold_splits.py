"""Which rows each fold trains on and scores."""

import collections
import csv
import random

import pytest

from nlptrials import UserError
from nlptrials.config.experiment import load_experiment
from nlptrials.data.corpus import load_corpus
from nlptrials.io.cache import Cache
from support.tagged import made_sentences, write_conll


def corpus_of(tmp_path, rows, **keys):
    path = tmp_path / "rows.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label", "extra"), *rows])
    data = {"train": str(path), "text": "text", "label": "label", "folds": 4, **keys}
    return load_corpus(load_experiment({"data": data}).data, Cache.open())


def folds_of(corpus):
    """For each fold, the texts that it trains on and those that it scores."""
    texts = corpus.train.texts[0].to_pylist()
    sides = map(corpus.folds.split, corpus.folds.numbers)
    return [([texts[i] for i in train], [texts[i] for i in held]) for train, held in sides]


def labelled(**counts):
    return [(f"{label} {n}", label, "") for label, count in counts.items() for n in range(count)]


def test_every_row_but_the_test_rows_is_scored_once_with_classes_in_proportion(tmp_path):
    rows = labelled(a=101, b=33, c=7)
    corpus = corpus_of(tmp_path, rows, test=0.2)
    rest = {row[0] for row in rows} - set(corpus.test.texts[0].to_pylist())
    folds = folds_of(corpus)
    assert sorted(text for _, held in folds for text in held) == sorted(rest)
    assert all(set(train) == rest - set(held) for train, held in folds)
    for label in ("a", "b", "c", ""):
        counts = [sum(text.startswith(label) for text in held) for _, held in folds]
        assert max(counts) - min(counts) <= 1
    assert corpus.test.digest == corpus_of(tmp_path, rows, test=0.2, folds=None).test.digest


def test_folds_follow_the_seed_and_not_the_order_of_the_file(tmp_path):
    def held(rows, **keys):
        return [set(held) for _, held in folds_of(corpus_of(tmp_path, rows, **keys))]

    rows = labelled(a=20, b=12)
    assert held(rows) == held(rows[::-1]) != held(rows, split_seed=1)


def test_groups_and_duplicates_stay_in_one_fold(tmp_path):
    chance = random.Random(0)
    rows = [(f"text {n}", chance.choice("aab"), f"user {chance.randrange(40)}") for n in range(200)]
    rows += [(text.upper(), label, "") for text, label, _ in rows[:30]]
    folds = folds_of(corpus_of(tmp_path, rows, group="extra"))
    user = {text: group for text, _, group in rows[:200]}
    for train, held in folds:
        assert not {user[t.lower()] for t in train} & {user[t.lower()] for t in held}
        assert abs(len(held) - 230 / 4) <= 6


def test_each_label_of_a_multi_label_file_is_spread_over_the_folds(tmp_path):
    rows = [(f"text {n}", "a,rare" if n < 8 else "a,b" if n % 3 else "b", "") for n in range(60)]
    corpus = corpus_of(tmp_path, rows, kind="multi_label")
    rare = corpus.train.gold[:, corpus.schema.labels.index("rare")]
    assert collections.Counter(corpus.folds.of_rows[rare].tolist()) == {1: 2, 2: 2, 3: 2, 4: 2}


def test_with_times_a_fold_trains_only_on_earlier_rows(tmp_path):
    rows = [(f"{n // 2:02} {n}", "ab"[n % 2], f"2024-01-{n // 2 + 1:02}") for n in range(50)]
    random.Random(0).shuffle(rows)
    corpus = corpus_of(tmp_path, rows, time="extra")
    folds = folds_of(corpus)
    assert [(len(train), len(held)) for train, held in folds] == [(n, 10) for n in (10, 20, 30, 40)]
    assert all(max(train)[:2] < min(held)[:2] for train, held in folds)
    assert corpus.rows() == {"train": 50} and len(corpus.validation) == 40
    assert not corpus.warnings


def test_a_class_of_one_row_is_scored_with_a_warning(tmp_path):
    corpus = corpus_of(tmp_path, labelled(a=8, b=8, lone=1))
    (warning,) = corpus.warnings
    assert len(corpus.validation) == 17 and "no row to train on" in warning and "lone" in warning


def test_the_warning_names_an_entity_type_of_one_sentence(tmp_path):
    sentences = [*made_sentences(20), [("ask", "O"), ("Ada", "B-person")]]
    data = {"train": write_conll(tmp_path / "train.conll", sentences), "folds": 4}
    corpus = load_corpus(load_experiment({"data": data}).data, Cache.open())
    assert [line.split(": ")[1] for line in corpus.warnings if "a fold" in line] == ["person."]


def test_max_train_rows_is_what_the_folds_divide(tmp_path):
    corpus = corpus_of(tmp_path, labelled(a=50, b=50), max_train_rows=20)
    assert [len(held) for _, held in folds_of(corpus)] == [5] * 4


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"folds": 1}, "data.folds is 1"),
        ({"group": "extra"}, "Set data.folds to 3 or less"),
        ({"time": "extra"}, "Set data.folds to 2 or less"),
        ({"validation": "other.csv"}, "Name the file in data.test"),
        ({"max_validation_rows": 5}, "data.folds scores every row"),
    ],
)
def test_folds_that_cannot_be_made_are_refused(tmp_path, keys, message):
    rows = [(f"text {n}", "ab"[n % 2], f"2024-01-0{n % 3 + 1}") for n in range(30)]
    with pytest.raises(UserError, match=message):
        corpus_of(tmp_path, rows, **keys)


def test_a_benchmarks_dev_set_is_its_test_set(benchmarks):
    def load(**keys):
        return load_corpus(load_experiment({"data": {"task": "mnli", **keys}}).data, Cache.open())

    plain, folded = load(), load(folds=2)
    assert folded.validation.digest == folded.train.digest == plain.train.digest
    assert folded.test.digest == plain.validation.digest
    assert list(folded.also_test) == ["mismatched"] and not folded.also_validation
