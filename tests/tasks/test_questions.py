import json
import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers

import nlptrials
from nlptrials import UserError
from nlptrials.config.data import DataConfig
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.benchmarks import load_benchmark, load_dev
from nlptrials.data.corpus import load_corpus
from nlptrials.data.examples import Answers, Examples, Schema
from nlptrials.data.tokens import Tokens
from nlptrials.io.cache import Cache
from nlptrials.models.folder import open_source
from nlptrials.tasks import task_for
from nlptrials.tasks.question_answering.encoder import NO_ANSWER, QuestionEncoder
from nlptrials.tasks.question_answering.scores import answer_scores
from support.questions import made_questions, write_squad
from support.tiny import FAMILIES, write_csv
from support.training import LSTM, changed, fit

SQUAD_MODEL = "distilbert/distilbert-base-cased-distilled-squad"
LONG = " ".join(["the parcel was charged and my account is for it"] * 30)


def task_of(no_answer=False):
    return task_for(Schema("question_answering", pairs=True, options={"no_answer": no_answer}))


def batch_of(folder, questions, contexts, **settings):
    reading = Hyperparameters(**{**task_of().defaults, **settings})
    encoder = QuestionEncoder.of(open_source(folder, Cache.open()).tokenizer, reading)
    return Tokens(encoder.encode(Examples.of(questions, contexts))).batch(np.arange(len(contexts)))


@pytest.fixture
def asking(config, tmp_path):
    train = write_csv(tmp_path / "questions.csv", made_questions(300, unanswerable=0.25))
    return changed(
        config | {"data": {"train": train, "validation": 0.2}},
        epochs=8,
        global_batch_size=16,
        dropout=0,
        max_seq_length=32,
    )


@pytest.mark.parametrize(
    ("answer", "gold", "no_answer", "expected"),
    [
        ("The Denver  Broncos!", ["denver broncos"], False, (1, 1)),
        ("Denver team", ["Denver Broncos", "the team of Denver"], False, (0, 0.8)),
        ("Carolina", ["Denver"], False, (0, 0)),
        ("", ["Denver"], True, (0, 0)),
        ("", [], True, (1, 1)),
        ("Denver", [], True, (0, 0)),
        ("", [".", "Denver"], True, (0, 0)),  # 2.0 drops a gold answer that has no words.
        ("", [".", "Denver"], False, (1, 0)),
    ],
)
def test_scores_follow_the_official_rules(answer, gold, no_answer, expected):
    assert answer_scores(answer, gold, no_answer) == pytest.approx(expected)


@pytest.mark.parametrize("stride", [None, 0, 16])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_token_of_a_context_is_in_a_window(tiny, family, stride):
    batch = batch_of(
        tiny(family), ["what is it? " * 9], [LONG], max_seq_length=32, doc_stride=stride
    )
    covered = {at for start, end in batch.characters for at in range(start, end)}
    assert covered >= {at for at, character in enumerate(LONG) if character != " "}
    assert batch.lengths.max() == 32
    summaries = batch.offsets[1:] - 1 if family == "xlnet" else batch.offsets[:-1]
    assert np.flatnonzero(batch.characters[:, 0] == NO_ANSWER).tolist() == summaries.tolist()


def test_windows_that_would_skip_or_stall_are_refused(tiny):
    with pytest.raises(UserError, match=r"doc_stride is 128.*64 or less"):
        batch_of(tiny("bert"), ["a"], [LONG], max_seq_length=128, doc_stride=128)
    with pytest.raises(UserError, match="max_windows is 2"):
        batch_of(tiny("bert"), ["a"], [LONG], max_seq_length=32, max_windows=2)


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_that_point_at_the_training_targets_give_back_the_answers(tiny, family):
    contexts = [f"{LONG} é😀 order refund card. {LONG}", "password", LONG, ""]
    answers = ["refund card", "password", "", ""]
    gold = [
        Answers(c, (a,), (c.index(a), c.index(a) + len(a))) if a else Answers(c, ())
        for c, a in zip(contexts, answers, strict=True)
    ]
    batch, task = batch_of(tiny(family), ["what?"] * 4, contexts, max_seq_length=32), task_of(True)
    targets = task.batch_targets(np.array(gold), batch)
    logits = np.zeros((*batch.real.shape, 2), np.float32)
    for side in (0, 1):
        logits[np.arange(len(targets)), targets[:, side], side] = 20
    kept = task.row_logits(logits, batch)
    found = task.predictions(kept, Examples.of(["what?"] * 4, contexts))
    assert [each["answer"] for each in found] == answers
    assert (found[0]["start"], found[0]["end"]) == gold[0].span
    assert set(task.metrics(kept, np.array(gold)).values()) == {1.0}
    uniform = task.losses(torch.zeros(logits.shape), torch.tensor(targets))
    assert uniform.sum().item() == pytest.approx(4 * math.log(32))  # Each row counts once.


@pytest.mark.parametrize("family", [*FAMILIES, "electra"])
def test_token_logits_equal_transformers_alone_and_in_a_batch(tiny, family):
    folder = tiny(family, answers=True, initializer_range=0.2)
    contexts = ["the parcel", LONG[:200], "my account was charged"]
    batch = batch_of(folder, ["what is it?"] * 3, contexts)
    with torch.no_grad():
        ours = nlptrials.load(folder).model(batch)
    network = transformers.AutoModelForQuestionAnswering.from_pretrained(folder).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for row, context in enumerate(contexts):
        pair = (context, "what is it?") if family == "xlnet" else ("what is it?", context)
        theirs = network(**tokenizer(*pair, return_tensors="pt"))
        expected = torch.stack([theirs.start_logits[0], theirs.end_logits[0]], 1)
        torch.testing.assert_close(ours[row, : len(expected)], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_learns_to_answer_and_to_abstain(tiny, asking, tmp_path, family):
    result = fit(asking, tmp_path / "run", model_name_or_path=tiny(family))
    assert min(result["metrics"].values()) > 0.8


def test_a_file_of_questions_goes_from_init_to_answers(cli, tiny, asking, tmp_path):
    file = write_squad(tmp_path / "squad.json", made_questions(300, unanswerable=0.25))
    changes = [
        f"hyperparameters.model_name_or_path={tiny('bert')}",
        "hyperparameters.learning_rate=3e-3",
    ]
    assert cli("init", file, *changes, "--out", tmp_path / "q.yaml").code == 0
    assert cli("check", tmp_path / "q.yaml", "--json").json["kind"] == "question_answering"
    run = tmp_path / "run"
    result = cli("run", tmp_path / "q.yaml", "--out", run, "--json").json
    assert (
        result["test_metrics"]["f1"] > 0.8 > result["baselines"]["majority"]["test_metrics"]["f1"]
    )
    assert "<h2>Most confident mistakes" in (run / "report.html").read_text()
    assert cli("compare", run, run, "--json").json["runs"][0]["mean"] == result["metrics"]["f1"]
    assert (
        cli("evaluate", run, "--data", asking["data"]["train"], "--json").json["metrics"]["f1"]
        > 0.8
    )
    context = "my e\u0301\r\n order Refund was it."
    (found,) = cli("predict", run, "--text", "What is it?", "--pair", context, "--json").json
    assert found["answer"] == context[found["start"] : found["end"]] == "Refund"
    assert cli("predict", run, file, "--json").json[3]["columns"]["id"] == "q3"
    assert transformers.AutoModelForQuestionAnswering.from_pretrained(run / "model").qa_outputs


def test_a_run_on_questions_starts_a_classifier_and_the_reverse(
    tiny, asking, config, tmp_path, capsys
):
    fit(
        asking, tmp_path / "a", model_name_or_path=tiny("bert", ("no", "yes")), num_training_steps=1
    )
    fit(
        config,
        tmp_path / "b",
        model_name_or_path=str(tmp_path / "a"),
        num_training_steps=1,
        max_seq_length=32,
    )
    assert capsys.readouterr().err.count("starts a new head") == 2


CONTEXT = "Monday or Mondays? The parcel came on Monday, in 1999."


@pytest.mark.parametrize(
    ("cells", "span"),
    [
        ({"answer": "Monday"}, (0, 6)),
        ({"answer": "Monday", "answer_start": 38}, (38, 44)),
        ({"answer": "Monday", "answer_start": 40.0}, (38, 44)),
        ({"answer": " the  PARCEL"}, (19, 29)),
        ({"answer": 1999}, (49, 53)),
        ({"answers": ["parcel", "The parcel"]}, (23, 29)),
        ({"answers": [{"text": "Monday", "answer_start": 38}]}, (38, 44)),
        ({"answers": {"text": ["Monday"], "answer_start": [38]}}, (38, 44)),
        ({"answers": {"text": [], "answer_start": []}}, (0, 0)),
        ({"answer": ""}, (0, 0)),
    ],
)
@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_an_answer_is_found_however_it_is_written(tmp_path, cells, span, form):
    rows = [{"Question": "When?", "Context": CONTEXT + "!" * n, **cells} for n in range(4)]
    file = tmp_path / f"rows.{form}"
    file.write_text("\n".join(map(json.dumps, rows)))
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), file)
    data = DataConfig(
        train=str(file), validation=str(file), include_seen=True, kind="question_answering"
    )
    assert load_corpus(data, Cache.open()).train.gold[0].span == span


def test_an_answer_that_is_not_in_its_context_is_refused_with_its_line(tmp_path):
    rows = made_questions(40)
    rows[5]["answer"] = "Tuesday"
    data = DataConfig(train=write_csv(tmp_path / "q.csv", rows))
    with pytest.raises(UserError, match=r"line 7: the answer 'Tuesday' is not in the context"):
        load_corpus(data, Cache.open())
    corpus = load_corpus(data.model_copy(update={"bad_rows": "skip"}), Cache.open())
    assert sum(corpus.rows().values()) == 39
    assert "line 7" in corpus.warnings[0]


def test_yes_and_no_are_classes_and_a_context_stays_on_one_side(tmp_path):
    rows = [row | {"question": f"Is it {n}?"} for row in made_questions(30) for n in range(4)]
    corpus = load_corpus(DataConfig(train=write_csv(tmp_path / "a.csv", rows)), Cache.open())
    train, held = ({*split.texts[1].to_pylist()} for split in (corpus.train, corpus.validation))
    assert held and not held & train
    rows = [row | {"answer": ("yes", "no")[n % 2]} for n, row in enumerate(rows)]
    schema = load_corpus(DataConfig(train=write_csv(tmp_path / "b.csv", rows)), Cache.open()).schema
    assert (schema.kind, schema.pairs) == ("classification", True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (LSTM, "needs a transformer"),
        ({"teacher": "."}, "cannot be distilled"),
        ({"class_weights": "balanced"}, "has no classes"),
        ({"truncation": "head"}, "anywhere"),
    ],
)
def test_what_cannot_answer_questions_is_refused(asking, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        fit(asking, tmp_path / "run", **settings)


@pytest.mark.real_data
def test_squad_has_its_questions_and_exact_spans():
    corpus = load_benchmark(DataConfig(task="SQuAD", holdout=0.1), Cache.open())
    assert len(corpus.test) == 10_570
    assert all(
        gold.context[slice(*gold.span)] == gold.texts[0].strip() for gold in corpus.test.gold
    )
    assert not {gold.context for gold in corpus.train.gold} & {
        g.context for g in corpus.validation.gold
    }


@pytest.mark.real_data
def test_never_answering_scores_the_share_of_unanswerable_questions():
    schema, splits = load_dev(DataConfig(task="squad_v2"), Cache.open())
    task, gold = task_for(schema), splits[""].gold
    share = sum(not each.texts for each in gold) / len(gold)
    metrics = task.metrics(np.tile(task.constant_logits(gold), (len(gold), 1)), gold)
    assert 0.4 < share < 0.6
    assert metrics == {"exact_match": share, "f1": share, "f1_answerable": 0, "f1_unanswerable": 1}


@pytest.mark.hub(SQUAD_MODEL)
def test_a_real_checkpoint_finds_an_answer_in_a_late_window():
    context = "The weather was mild that year. " * 70 + "The bridge was opened in 1932."
    (found,) = nlptrials.load(SQUAD_MODEL).predict("When was the bridge opened?", context)
    assert (found["answer"], found["end"]) == ("1932", len(context) - 1)


def test_no_answer_is_not_the_brackets_of_a_context(tmp_path):
    rows = [
        {"question": "Which?", "context": f"int[] x{n};", "answers": ["int"] * n} for n in (0, 1)
    ]
    (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = DataConfig(
        train=str(tmp_path / "q.jsonl"), validation=str(tmp_path / "q.jsonl"), include_seen=True
    )
    assert [gold.texts for gold in load_corpus(data, Cache.open()).train.gold] == [(), ("int",)]


def test_a_model_that_always_answers_scores_nothing_on_the_unanswerable(cli, asking, tmp_path):
    answerable = {"train": write_csv(tmp_path / "all.csv", made_questions(40))}
    fit(asking, tmp_path / "run", answerable, num_training_steps=1)
    scored = cli("evaluate", tmp_path / "run", "--data", asking["data"]["train"], "--json").json
    assert scored["metrics"]["f1_unanswerable"] < 0.5 and scored["metrics"]["f1_answerable"] > 0
