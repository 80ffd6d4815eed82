import math
import random
import shutil

import numpy as np
import pytest
import torch

import nlptrials
from nlptrials import UserError
from nlptrials.config.experiment import load_experiment
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.examples import Corpus, Examples, Schema
from nlptrials.data.tokens import Batch
from nlptrials.distillation import teacher as teacher_module
from nlptrials.distillation.teacher import Teacher
from nlptrials.distillation.transfer import Augmenter, transfer_set
from nlptrials.inference.predictor import Predictor
from nlptrials.io.cache import Cache
from nlptrials.models.vectors import read_vectors
from nlptrials.recipe.plan import prepare
from nlptrials.runs.predictions import read_predictions
from nlptrials.tasks import task_for
from nlptrials.training.objective import Objective
from support.tiny import sample_rows, write_csv
from support.training import LSTM, assert_same_run, changed, fit, make_trial

LABELS = ("PRODUCT", "DELIVERY", "BILLING", "ACCOUNT")  # The data's, reversed and in capitals.
TWO = Schema("classification", ["a", "b"])
TEXTS = [row["text"] for row in sample_rows()]
LN3 = math.log(3)
KL = 0.75 * math.log(1.5) + 0.25 * math.log(0.5)  # From (3/4, 1/4) to (1/2, 1/2).


@pytest.fixture
def distilled(tiny, config):
    teacher = tiny("bert", LABELS, initializer_range=0.3)
    return changed(config, {"max_train_rows": 64}, teacher=teacher, **LSTM)


@pytest.mark.parametrize(
    ("kind", "name", "student", "teacher", "expected"),
    [
        ("classification", "mse", [1, 2], [4, 0], (9 + 4) / 2),
        ("classification", "kl_div", [0, 0], [2 * LN3, 0], 4 * KL),
        ("classification", "cross_entropy", [0, LN3], [LN3, 0], math.log(4) - 0.25 * LN3),
        ("multi_label", "mse", [1, 2], [4, 0], (9 + 4) / 2),
        ("multi_label", "kl_div", [0, 1], [2 * LN3, 1], 4 * KL / 2),
        ("multi_label", "cross_entropy", [0, 0], [LN3, 5], math.log(2)),
        ("regression", "mse", [1], [3.5], 6.25),
    ],
)
def test_each_loss_equals_a_value_worked_out_by_hand(kind, name, student, teacher, expected):
    logits = [torch.tensor([row], dtype=torch.float32) for row in (student, teacher)]
    loss = task_for(Schema(kind, ["a", "b"])).teacher_loss(*logits, name, temperature=2)
    assert loss.tolist() == pytest.approx([expected], abs=1e-6)


def test_alpha_weighs_gold_labels_and_only_rows_that_have_one():
    settings = Hyperparameters(loss="mse", alpha=0.25)
    objective = Objective(task_for(TWO), settings, np.array([0]), None, np.full((2, 2), 2, "f"))
    losses = objective.losses(torch.zeros(2, 2), Batch(*[np.array([0, 1])] * 5))
    assert losses.tolist() == pytest.approx([0.25 * math.log(2) + 0.75 * 4, 0.75 * 4])


def corpus_of(train, validation, unlabeled=None):
    train = Examples.of(*train, targets=np.zeros(len(train[0]), np.int64))
    extra = unlabeled and Examples.of(*unlabeled)
    return Corpus(TWO, "accuracy", train, Examples.of(*validation), unlabeled=extra)


def rows_of(corpus, augment, seed=0):
    joined = transfer_set(corpus, augment, "<mask>", seed, Cache.open()).joined()
    return list(zip(*(column.to_pylist() for column in joined.texts), strict=True))


def test_the_transfer_set_has_no_duplicates_and_no_validation_text():
    words = [word for text in TEXTS[:50] for word in text.split()]  # As short n-grams would be.
    validation = [TEXTS[0].upper(), TEXTS[60], *words]
    corpus = corpus_of([TEXTS[:50]], [validation], [[TEXTS[60], TEXTS[1], "new text", "New  text"]])
    texts = [text for (text,) in rows_of(corpus, 5)]
    assert texts[:50] == [*TEXTS[1:50], "new text"]
    assert len({text.casefold() for text in texts}) == len(texts) > 250
    assert not {text.casefold() for text in texts} & {text.casefold() for text in validation}


def test_a_validation_pair_is_kept_out_in_either_order():
    corpus = corpus_of([["a", "c"], ["b", "d"]], [["b"], ["a"]])
    assert rows_of(corpus, 0) == [("c", "d")]


def test_variants_are_seeded_and_a_fraction_is_a_prefix_of_the_whole():
    corpus = corpus_of([TEXTS[:100]], [["x"]])
    half, whole = rows_of(corpus, 0.5), rows_of(corpus, 1)
    assert 145 <= len(half) <= 150
    assert whole[: len(half)] == half != rows_of(corpus, 0.5, seed=1)


def test_variants_mask_replace_and_sample_at_the_papers_rates():
    rows = [
        " ".join(f"{word}{row}" if word % 2 else "of" for word in range(40)) for row in range(500)
    ]
    augmenter = Augmenter(Examples.of(rows), "<mask>", random.Random(0))
    variants = [(row.split(), augmenter.variant((row,))[0].split()) for row in rows]
    whole = [(old, new) for old, new in variants if len(new) == 40]
    assert len(whole) / 500 == pytest.approx(0.75, abs=0.05)
    assert all(len(new) <= 5 or len(new) == 40 for _, new in variants)
    pairs = [pair for old, new in whole for pair in zip(old[1::2], new[1::2], strict=True)]
    assert np.mean([new == "<mask>" for _, new in pairs]) == pytest.approx(0.1, abs=0.015)
    assert np.mean([new not in (old, "<mask>") for old, new in pairs]) == pytest.approx(
        0.1, abs=0.015
    )


def test_a_student_reads_the_teachers_mask_as_its_own(tiny, config):
    plan = prepare(load_experiment(changed(config, teacher=tiny("roberta", LABELS), augment=1)))
    teachers = " ".join(plan.distillation.transfer.joined().texts[0].to_pylist())
    students = " ".join(plan.training.texts[0].to_pylist())
    assert teachers.count("<mask>") == students.count("[MASK]") > 100


def test_the_teachers_logits_come_in_the_datas_order(distilled, tmp_path):
    trial = make_trial(distilled, tmp_path)
    expected = nlptrials.load(distilled["hyperparameters"]["teacher"]).logits(trial.plan.training)
    np.testing.assert_allclose(trial.updater.objective.teacher_logits, expected[:, ::-1], atol=1e-5)


def test_a_second_run_does_not_call_the_teacher(distilled, tmp_path, monkeypatch, cli):
    monkeypatch.setenv("NLPTRIALS_CACHE", str(tmp_path / "cache"))
    (tmp_path / "more.txt").write_text("\n".join(f"{text} Thanks." for text in TEXTS[:40]))
    distilled = changed(distilled, {"unlabeled": str(tmp_path / "more.txt")}, augment=0.5)
    first = nlptrials.run(distilled, out=tmp_path / "first")
    assert 64 + 40 + 28 <= first["distillation"]["transfer_rows"] <= 64 + 40 + 32
    monkeypatch.setattr(teacher_module, "open_predictor", lambda *_: pytest.fail("it was called"))
    printed = cli("run", tmp_path / "first/experiment.yaml", "--out", tmp_path / "second").out
    assert_same_run(tmp_path / "first", tmp_path / "second")
    for line in ("teacher", "parameters", "MB on disk", "rows a second", "agreement"):
        assert line in printed
    assert fit(distilled, tmp_path / "other seed", seed=1)["status"] == "completed"


def test_labelling_goes_on_from_where_it_stopped(distilled, tmp_path, monkeypatch):
    monkeypatch.setattr(teacher_module, "CHUNK_ROWS", 10)
    real, labelled = Predictor.logits, []

    def logits(self, rows):
        labelled.append(len(rows))
        if len(labelled) == 3:
            raise KeyboardInterrupt
        return real(self, rows)

    monkeypatch.setattr(Predictor, "logits", logits)
    schema = Schema("classification", LABELS)
    teacher = Teacher(distilled["hyperparameters"]["teacher"], schema, Cache(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        teacher.label([Examples.of(TEXTS[:35])])
    assert len(teacher.label([Examples.of(TEXTS[:35])])) == 35
    assert labelled == [10, 10, 10, 10, 5]


def test_multi_label_agreement_is_that_of_the_saved_predictions(config, tmp_path):
    rows = [
        row | {"label": row["label"] + "|long" * (len(row["text"]) > 60)} for row in sample_rows()
    ]
    data = {"train": write_csv(tmp_path / "tags.csv", rows[:200]), "kind": "multi_label"}
    fit(config, tmp_path / "teacher", data, epochs=3)
    config = changed(config, data, teacher=str(tmp_path / "teacher"), **LSTM)
    found = nlptrials.run(config, out=tmp_path / "student")["distillation"]["agreement"]
    saved = zip(*(read_predictions(tmp_path / run) for run in ("teacher", "student")), strict=True)
    assert found == np.mean([theirs["labels"] == ours["labels"] for theirs, ours in saved])


@pytest.mark.parametrize(
    ("kind", "student", "loss"),
    [
        ("classification", "lstm", "kl_div"),
        ("regression", "distilbert", "mse"),
        ("multi_label", "lstm", "cross_entropy"),
    ],
)
def test_a_student_learns_pairs_from_its_teacher_alone(tiny, config, tmp_path, kind, student, loss):
    """The student's own file has the wrong labels, so what it learns came from the teacher."""
    cells = {"classification": "ab", "regression": (0.5, 2.5), "multi_label": ("a|b", "c")}[kind]

    def data(name, labels):
        rows = [{"text": TEXTS[i], "pair": TEXTS[-i], "label": labels[i % 2]} for i in range(8)]
        shifted = [row | {"text": row["text"] + " ."} for row in rows]
        files = {"train": write_csv(tmp_path / f"{name}.csv", rows), "text": ["text", "pair"]}
        return files | {
            "validation": write_csv(tmp_path / f"{name}-dev.csv", shifted),
            "kind": kind,
        }

    steps = {"num_training_steps": 60, "validation_interval": 60, "learning_rate": 0.01}
    config = changed(
        config, dropout=0, model_name_or_path=tiny("bert", initializer_range=0.2), **steps
    )
    fit(config, tmp_path / "teacher", data("right", cells))
    settings = (
        LSTM if student == "lstm" else {"model_name_or_path": tiny(student, initializer_range=0.2)}
    )
    config = changed(
        config, data("wrong", cells[::-1]), teacher=str(tmp_path / "teacher"), loss=loss
    )
    nlptrials.run(changed(config, **settings), out=tmp_path / "student")
    rows = [(TEXTS[i], TEXTS[-i]) for i in range(8)]
    learnt, expected = (
        nlptrials.load(tmp_path / name).logits(Examples.of(*zip(*rows, strict=True)))
        for name in ("student", "teacher")
    )
    assert np.corrcoef(learnt[:, 0], expected[:, 0])[0, 1] > 0.95


def test_a_students_embeddings_are_the_teachers_principal_components(distilled, tmp_path):
    ours = make_trial(distilled, tmp_path).model.word_embeddings.weight.detach()
    theirs = nlptrials.load(distilled["hyperparameters"]["teacher"]).model.word_embeddings.weight
    left, sizes, _ = torch.linalg.svd(theirs - theirs.mean(0), full_matrices=False)
    expected = (left * sizes)[:, :16].detach()
    cosines = torch.cosine_similarity(ours[: len(theirs)], expected, dim=0).abs()
    assert cosines.min() > 0.99


@pytest.mark.parametrize("header", ["", "3 2\n"], ids=["glove", "fasttext"])
def test_embeddings_start_from_a_text_file(config, tmp_path, header):
    (tmp_path / "vectors.txt").write_text(f'{header}the 1 2 \n" 0 3\n. . . 5 5\nmy -2 -4\n')
    settings = LSTM | {"embedding_size": None, "embeddings": str(tmp_path / "vectors.txt")}
    model = make_trial(config, tmp_path, **settings).model
    the, my = (model.words.weight[model.tokenizer.token_to_id(word)] for word in ("the", "my"))
    assert (the / the[0]).tolist() == pytest.approx([1, 2])
    assert (my / the[0]).tolist() == pytest.approx([-2, -4])


@pytest.mark.parametrize("text", ["a 1 2\nb 1\n", "a 1 2\nb 1 x\n", "a 1 2\nb 1 nan\n"])
def test_a_broken_vector_file_is_refused_with_its_line(tmp_path, text):
    (tmp_path / "vectors.txt").write_text(text)
    with pytest.raises(UserError, match="line 2"):
        read_vectors(tmp_path / "vectors.txt", {"a", "b"}, None)


@pytest.mark.parametrize(
    ("labels", "reason"), [(None, "has no head"), (("x", "y"), "do not match")]
)
def test_a_teacher_of_something_else_is_refused(tiny, distilled, labels, reason):
    with pytest.raises(UserError, match=reason):
        prepare(load_experiment(changed(distilled, teacher=tiny("bert", labels))))


def test_a_run_does_not_resume_with_another_teacher(tiny, distilled, tmp_path):
    teacher = shutil.copytree(distilled["hyperparameters"]["teacher"], tmp_path / "teacher")
    fit(distilled, tmp_path / "run", teacher=str(teacher))
    shutil.copytree(tiny("bert", LABELS), teacher, dirs_exist_ok=True)
    with pytest.raises(UserError, match="teacher"):
        fit(distilled, tmp_path / "run", teacher=str(teacher))


def test_no_sentence_of_a_held_out_row_is_distilled_on(distilled, tmp_path):
    rows = [
        row | {"text": f"This is number {n}. It follows {n - 1}."}
        for n, row in enumerate(sample_rows())
    ]
    path = write_csv(tmp_path / "two.csv", rows)
    data = {"train": path, "unlabeled": path, "unlabeled_sentences": True, "test": 0.2}
    plan = prepare(load_experiment(changed(distilled, data)))
    held = " ".join(
        t for s in (plan.corpus.validation, plan.corpus.test) for t in s.texts[0].to_pylist()
    )
    assert len(plan.training) > 500
    assert not [text for text in plan.training.texts[0].to_pylist() if text in held]


def test_a_regression_teacher_labels_in_full_precision(tiny, monkeypatch):
    monkeypatch.setattr(teacher_module, "fastest_precision", lambda _: "bf16")
    teacher = Teacher(tiny("bert", ("value",), hidden_size=256), Schema("regression"), Cache.open())
    rows = Examples.of(TEXTS[:8])
    np.testing.assert_allclose(teacher.label([rows]), teacher.exact_logits(rows), atol=1e-6)


def test_class_weights_without_gold_labels_get_a_warning(distilled):
    (warning,) = prepare(load_experiment(changed(distilled, class_weights="balanced"))).warnings
    assert "Raise hyperparameters.alpha" in warning


def test_a_search_is_refused_once_its_teacher_has_changed(distilled, tiny, tmp_path):
    teacher = shutil.copytree(distilled["hyperparameters"]["teacher"], tmp_path / "teacher")
    seeds = {"type": "categorical", "vals": [0, 1]}
    search = changed(distilled, teacher=str(teacher), seed=seeds) | {"searcher": {"name": "grid"}}
    nlptrials.run(search, out=tmp_path / "run")
    shutil.copytree(tiny("bert", LABELS), teacher, dirs_exist_ok=True)
    with pytest.raises(UserError, match="the teacher has changed"):
        nlptrials.run(search, out=tmp_path / "run")
