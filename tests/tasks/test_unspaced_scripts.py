"""Answers in scripts that put no spaces between words. The texts are model-written."""

import json
import os

import numpy as np
import pytest

from nlptrials.config.experiment import load_experiment
from nlptrials.data.examples import Answers, Schema
from nlptrials.io.scripts import is_unspaced
from nlptrials.recipe.lengths import measure
from nlptrials.recipe.plan import prepare
from nlptrials.tasks import task_for
from support.tiny import write_csv


def scores(context, said, gold):
    task, start = task_for(Schema("question_answering", pairs=True)), context.index(said)
    logits = np.array([[start, start + len(said), 1, -1]])
    return task.metrics(logits, np.array([Answers(context, (gold,))]))


@pytest.mark.parametrize(
    ("context", "said", "gold", "exact", "f1"),
    [
        ("天国地力金田上人王西长下长小地", "上人王西长下", "上人王西长", 0, 10 / 11),
        ("わたしは東京タワーにいます", "東京タワー", "タワー", 0, 0.75),
        ("ผมกินขนมทอง", "ขนมทอง", "ขนม", 0, 2 / 3),
        ("他在1984年写了《天下》。", "《天下》。", "天下", 1, 1),
        ("他在1984年写了这本书", "1984年", "1984", 0, 2 / 3),
        # SQuAD's rule stays for English that quotes a name.
        ("It was compiled as 大元通制 in the reign of a later ruler.", "大元通", "大元通制", 0, 0),
    ],
)
def test_such_a_script_is_scored_by_character(context, said, gold, exact, f1):
    assert scores(context, said, gold) == pytest.approx({"exact_match": exact, "f1": f1})


@pytest.mark.real_data
@pytest.mark.parametrize("file", ["dev-v1.1.json", "dev-v2.0.json"])
def test_no_context_of_squad_is_scored_by_character(file):
    with open(f"{os.environ['NLPTRIALS_DATA']}/squad/{file}", encoding="utf-8") as opened:
        articles = json.load(opened)["data"]
    assert not any(is_unspaced(p["context"]) for each in articles for p in each["paragraphs"])


@pytest.mark.parametrize("answer", ["上力月地人" * 8, "a-b-" * 10], ids=["chinese", "code"])
def test_an_answer_of_forty_tokens_and_one_word_is_within_reach(config, tmp_path, answer):
    rows = [{"question": "what", "context": f"{n} {answer} .", "answer": answer} for n in range(20)]
    config["data"] = {"train": write_csv(tmp_path / "q.csv", rows), "kind": "question_answering"}
    plan = prepare(load_experiment(config))
    assert plan.task.longest_answer == plan.corpus.schema.options["longest_answer"] == 80


@pytest.mark.parametrize("text", ["这家店的面条味道非常好", "分量很足而且送得特别快下次还会再来"])
def test_a_token_for_each_character_is_not_shredding(config, text):
    tokenizer = prepare(load_experiment(config)).encoder.tokenizer
    assert measure([(text,)], tokenizer).per_word == 1
