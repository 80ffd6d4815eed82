"""A model from the labels' names, and the score of a file that is partly labelled."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import yaml

import nlptrials
from nlptrials.data.examples import Schema
from nlptrials.probe.names import fit_from_names
from nlptrials.tasks import task_for
from support.labelling import NAMES, answer_rightly, embed, messages, topic_of
from support.tiny import write_csv


def logits_of(run, texts):
    layer = nlptrials.load(run).model.output_layer
    return embed(texts) @ layer.weight.detach().numpy().T + layer.bias.detach().numpy()


def test_texts_and_names_give_a_model_that_claims_no_score(project, cli):
    project.write([row | {"priority": 1 + n % 3} for n, row in enumerate(messages())])
    model = f"hyperparameters.model_name_or_path={project.encoder}"
    assert (
        cli("init", "messages.csv", "--label-names", "names.txt", model, "--out", "a.yaml").code
        == 0
    )
    done = cli("run", "a.yaml", "--out", "run")
    result = json.loads(Path("run/result.json").read_text())
    assert "No score" in done.out and "has no score" in Path("run/report.html").read_text()
    assert result["metrics"] == {} and "intervals" not in result and not result["baselines"]
    assert result["rows"] == {"train": 0, "pool": 120}
    assert logits_of("run", ["w900 login", "w901 card"]).argmax(1).tolist() == [2, 0]
    assert "finished already" in cli("run", "a.yaml", "--out", "run").err
    assert cli("check", "a.yaml", "--json").json["steps"] == 0
    assert "no labelled rows" in cli("compare", "run", "run").err


def test_a_file_of_plain_lines_needs_no_header(project, cli):
    Path("lines.txt").write_text("\n".join(f"{row['text']}, thanks" for row in messages(9)))
    found = cli("check", project.write(train="lines.txt"), "--json").json
    assert found["rows"]["pool"] == 9 and found["preview"][0]["text"] == "w0 my card, thanks"


def test_a_description_says_what_a_name_does_not(project, cli):
    config = project.write(names=["A: my card", "B: a parcel", "C: login: failed"])
    result = cli("run", config, "--out", "run", "--json").json
    assert result["schema"]["labels"] == ["A", "B", "C"]
    assert logits_of("run", ["w900 parcel", "w901 login"]).argmax(1).tolist() == [1, 2]
    assert "say little" in cli("check", project.write(names=["A", "B"])).err


def test_names_give_several_labels_a_row(project, cli):
    rows = messages(topics=(*NAMES, *NAMES, "card and login"))
    assert cli("run", project.write(rows, kind="multi_label"), "--out", "run").code == 0
    chosen = logits_of("run", ["parcel", "card login"]) > 0
    assert chosen.tolist() == [[False, True, False], [True, False, True]]


def test_a_test_file_scores_a_model_from_names(project, cli):
    tested = [{"text": f"w{900 + n} {name}", "label": name} for n, name in enumerate(NAMES * 4)]
    done = cli("run", project.write(test=write_csv("test.csv", tested)), "--out", "run")
    result = json.loads(Path("run/result.json").read_text())
    assert result["test_metrics"]["accuracy"] == 1 and result["metrics"] == {}
    assert "on 12 test rows" in done.out


@pytest.mark.parametrize(
    ("names", "written"),
    [
        (["my card", "my parcel"], ["my card", "my parcel"]),
        (["my card", "my parcel"], ["0", "1"]),
        (["US: card", "us: parcel"], ["US", "us"]),
        (["1: card", "2: parcel"], ["1", "2"]),
    ],
)
def test_a_scored_file_may_have_a_label_beyond_the_names(project, cli, tiny, names, written):
    assert cli("run", project.write(names=names), "--out", "run").code == 0
    texts = [f"w{900 + n} {topic}" for n, topic in enumerate(("card", "parcel", "refund") * 4)]
    rows = [{"text": text, "label": [*written, "other"][n % 3]} for n, text in enumerate(texts)]
    given = ("--data", write_csv("test.csv", rows), "--json")
    assert "test.csv, line 4: label 'other'" in cli("evaluate", "run", *given).err

    model, inside = nlptrials.load("run"), [row for row in rows if row["label"] != "other"]
    answers = [model.schema.labels.index(model.predict(r["text"])[0]["label"]) for r in inside]
    right = sum(written[at] == row["label"] for at, row in zip(answers, inside, strict=True))
    found = cli("evaluate", "run", "data.out_of_scope=other", *given).json
    assert found["metrics"]["accuracy"] == right / 8
    assert found["confidence"]["out_of_scope"]["rows"] == 4
    wider = tiny("bert", (*model.schema.labels, "other"))
    found = cli("compare", wider, "run", "--metric", "accuracy", *given).json
    assert found["runs"][1]["mean"] == pytest.approx(right / 12)


def test_models_are_compared_on_a_file_of_only_the_added_label(project, cli):
    assert cli("run", project.write(), "--out", "old").code == 0
    assert cli("run", project.write(names=[*NAMES, "refund"]), "--out", "new").code == 0
    rows = [{"text": f"w{900 + n} refund", "label": "refund"} for n in range(8)]
    given = ("--data", write_csv("test.csv", rows), "--metric", "accuracy", "--json")
    for order in (("old", "new"), ("new", "old")):
        found = cli("compare", *order, *given).json
        assert found["rows"] == 8 and found["runs"][order.index("old")]["mean"] == 0


def test_a_model_of_several_named_labels_misses_one_that_it_lacks(project, cli, tiny):
    assert cli("run", project.write(kind="multi_label"), "--out", "run").code == 0
    rows = [{"text": f"w{900 + n} card", "label": ["card", "card;other"][n % 2]} for n in range(8)]
    wider = tiny("bert", (*NAMES, "other"), problem_type="multi_label_classification")
    found = cli("compare", wider, "run", "--data", write_csv("test.csv", rows), "--json").json
    assert "lacks other" in found["warnings"][0]


@pytest.mark.parametrize("kind", ["classification", "multi_label"])
def test_minus_one_leaves_a_row_unlabelled(project, cli, kind):
    rows = [{"text": row["text"], "label": n % 4 - 1} for n, row in enumerate(messages())]
    assert cli("check", project.write(rows, kind=kind), "--json").json["rows"]["train"] == 90


def test_names_given_in_place_of_their_file_are_told_of_it(project, cli):
    project.write()
    done = cli("init", "messages.csv", "--label-names", "card,parcel")
    assert done.code == 2 and "has a name on each line" in done.err


@pytest.mark.parametrize("setting", ["epochs=1", "probe=false", "names_as_rows=false"])
def test_what_needs_labels_is_refused_without_them(project, cli, setting):
    done = cli("run", project.write(), f"hyperparameters.{setting}", "--out", "run")
    assert done.code == 2 and "no labelled row" in done.err


def test_a_model_with_no_labels_accepts_no_row(project, cli):
    cli("run", project.write(), "hyperparameters.target_precision=0.9", "--out", "run")
    assert not nlptrials.load("run").predict("my card")[0]["accepted"]


def test_a_file_with_no_labels_and_no_names_is_told_of_the_flag(project, cli):
    project.write([{"id": row["id"], "text": row["text"]} for row in messages()])
    assert "--label-names" in cli("init", "messages.csv").err


def test_names_still_stand_for_a_files_numbers(project, cli):
    rows = [{"text": row["text"], "code": n % 3} for n, row in enumerate(messages())]
    found = cli("check", project.write(rows), "--json").json
    assert found["labels"] == dict.fromkeys(NAMES, 40) and "pool" not in found["rows"]


@pytest.mark.parametrize(
    ("added", "label"),
    [
        ({"attachments": lambda n: n % 3}, False),
        ({"class": lambda n: ["gold", "silver"][n % 2]}, False),
        ({"prediction": lambda n: NAMES[n % 3]}, False),
        ({"label_id": lambda n: n % 2}, "label_id"),
        ({"team": lambda n: NAMES[n % 3] * (n < 9)}, "team"),
        ({"old_guess": lambda n: "card", "label": lambda n: NAMES[n % 3] * (n < 9)}, "label"),
    ],
)
def test_only_a_plain_column_of_labels_is_taken_for_one(project, cli, added, label):
    cells = [{name: cell(n) for name, cell in added.items()} for n in range(120)]
    project.write([row | own for row, own in zip(messages(), cells, strict=True)])
    model = f"hyperparameters.model_name_or_path={project.encoder}"
    cli("init", "messages.csv", "--label-names", "names.txt", model, "--out", "messages2.yaml")
    assert yaml.safe_load(Path("messages2.yaml").read_text())["data"]["label"] == label
    assert (cli("check", "messages2.yaml", "--json").json["rows"]["train"] == 0) == (label is False)
    if label is False:  # The same YAML finds the labels in a sheet.
        Path("messages2.yaml").replace("messages.yaml")
        with project.session() as session:
            answer_rightly(session, 3)
        found = cli("check", "messages.yaml", "data.train=labelled.csv", "--json").json
        assert found["rows"]["train"] == 3
        with open("labelled.csv", encoding="utf-8-sig", newline="") as file:
            rows = [{"text": row["text"], "label": row["label"]} for row in csv.DictReader(file)]
        found = cli("check", "messages.yaml", f"data.train={write_csv('bare.csv', rows)}", "--json")
        assert found.json["rows"]["train"] == 3


def test_names_that_are_numbers_are_the_labels_themselves(project, cli):
    config = project.write(names=["1: card", "2: parcel", "3: login"])
    with project.session() as session:
        session.answer(session.ask(), ["1"])
        session.answer(session.ask(), ["3"])
    tested = write_csv(
        "test.csv", [{"text": "w900 card", "label": 1}, {"text": "login", "label": 3}]
    )
    found = cli("check", config, "data.train=labelled.csv", f"data.test={tested}", "--json").json
    assert found["labels"] == {"1": 2, "2": 0, "3": 2}
    rows = [{"text": row["text"], "label": n % 3} for n, row in enumerate(messages(30))]
    found = cli("check", project.write(rows, names="123"), "--json").json
    assert found["preview"][0]["label"] == "1"
    assert "confused" in cli("label", config, "--out", "other.csv", "--port", 0).err


def sheet(*parts):
    """Each part is a count of rows, their labeller, and why they were asked."""
    rows = iter(messages(400))
    marked = [
        (row := next(rows)) | {"label": topic_of(row["text"]), "labelled_by": by, "drawn": drawn}
        for count, by, drawn in parts
        for _ in range(count)
    ]
    return marked + [row | {"label": "", "labelled_by": "", "drawn": ""} for row in rows]


RANDOM, UNCERTAIN = "at random", "uncertain"


@pytest.mark.parametrize(
    ("parts", "scored", "is_agreement"),
    [
        ([(12, "person", RANDOM), (30, "person", UNCERTAIN), (20, "", "")], 12, False),
        ([(20, "", "")], 0, False),
        ([(9, "person", RANDOM), (30, "person", UNCERTAIN)], 0, False),
        ([(3, "person", RANDOM), (12, "model: m", RANDOM), (30, "model: m", UNCERTAIN)], 15, True),
        ([(11, "person", RANDOM), (40, "model: m", RANDOM)], 11, False),
        ([(100, "", ""), (2, "person", RANDOM), (6, "person", UNCERTAIN)], 102, False),
    ],
)
def test_only_a_fair_sample_is_scored(project, cli, parts, scored, is_agreement):
    done = cli("run", project.write(sheet(*parts)), "hyperparameters.epochs=0", "--out", "run")
    result = json.loads(Path("run/result.json").read_text())
    lines = Path("run/predictions.jsonl").read_text().splitlines()
    assert [json.loads(line)["row"] for line in lines] == list(range(scored))
    assert result["rows"]["train"] == sum(count for count, *_ in parts)
    assert result.get("model_labelled") == (["validation"] if is_agreement else None)
    for shown in (done.out, Path("run/report.html").read_text()):
        assert ("agreement (" in shown) == is_agreement


@pytest.mark.parametrize(
    ("count", "given", "scored"), [(300, 28, 0), (50, 28, 28), (300, 100, 100)]
)
def test_a_few_examples_in_any_file_are_not_scored(project, cli, count, given, scored):
    rows = [row | {"label": ""} for row in messages(count)]
    for row in rows[:given]:
        row["label"] = topic_of(row["text"])
    cli("run", project.write(rows), "hyperparameters.epochs=0", "--out", "run")
    assert len(Path("run/predictions.jsonl").read_text().splitlines()) == scored


def test_a_sheet_is_known_when_its_columns_are_written_as_words(project, cli):
    rows = sheet((12, "person", RANDOM), (30, "person", UNCERTAIN))
    rows = [{name.replace("_", " ").title(): cell for name, cell in row.items()} for row in rows]
    folds = cli("check", project.write(rows), "--json").json["folds"]
    assert sum(fold["rows"]["validation"] for fold in folds) == 12


def test_a_share_is_of_the_rows_that_were_drawn_at_random(project, cli):
    rows = sheet((60, "model: m", RANDOM), (180, "model: m", UNCERTAIN))
    done = cli("run", project.write(rows, validation=0.3, test=0.2), "--out", "run")
    assert "The agreement (accuracy) is" in done.out
    for name, count in (("predictions", 18), ("test_predictions", 12)):
        lines = Path(f"run/{name}.jsonl").read_text().splitlines()
        assert [json.loads(line)["columns"]["drawn"] for line in lines] == [RANDOM] * count


def test_evaluate_says_that_model_labelled_rows_give_an_agreement(project, cli):
    cli("run", project.write(), "--out", "run")
    done = cli(
        "evaluate", "run", "--data", write_csv("by_llm.csv", sheet((20, "model: m", RANDOM)))
    )
    assert done.code == 0 and "is agreement with that model" in done.err


def test_a_file_with_enough_labels_is_fine_tuned_from_that_probe(project, cli):
    rows = sheet((100, "person", RANDOM), (20, "person", UNCERTAIN))
    result = cli("run", project.write(rows), "hyperparameters.epochs=0.2", "--json").json
    assert result["steps"] and result["baselines"]["probe"]["metrics"]
    assert sum(fold["rows"]["validation"] for fold in result["folds"]) == 100
    assert cli("check", "messages.yaml", "--json").json["steps"] > 0


class World:
    """Ten classes, whose names are only roughly where their rows are."""

    def __init__(self):
        self.random = np.random.default_rng(0)
        self.means = self.random.normal(size=(10, 64))
        self.names = (self.means + 2 * self.random.normal(size=(10, 64))).astype(np.float32)
        self.task = task_for(Schema("classification", list("abcdefghij")))

    def rows(self, count, shares=None):
        labels = self.random.choice(10, count, p=shares)
        return (self.means[labels] + 2 * self.random.normal(size=(count, 64))).astype("f4"), labels

    def accuracies(self, labelled, shares=None, names=None):
        """Of the names alone, and of the probe."""
        names = self.names if names is None else names
        head = fit_from_names(self.task, names, self.rows(1000, shares)[0], *self.rows(labelled))
        tested, gold = self.rows(2000, shares)
        centred = names - names.mean(0)
        alone = (tested - names.mean(0)) @ (centred.T / np.linalg.norm(centred, axis=1))
        return [(logits.argmax(1) == gold).mean() for logits in (alone, head.logits(tested))]


def test_unlabelled_rows_improve_on_the_names():
    alone, ours = World().accuracies(0)
    assert ours > alone + 0.15


def test_a_class_with_most_of_the_rows_is_not_shared_out():
    alone, ours = World().accuracies(0, [0.7, *[0.3 / 9] * 9])
    assert ours > alone


def test_a_pool_too_small_for_most_classes_leaves_them_their_names():
    world = World()
    few = world.rows(12, [0.7, 0.3, *[0] * 8])[0]
    head = fit_from_names(world.task, world.means.astype("f4"), few, *world.rows(0))
    tested, gold = world.rows(2000)
    assert (head.logits(tested).argmax(1) == gold).mean() > 0.93


def test_the_first_labels_do_not_rule_out_the_classes_that_they_lack():
    assert World().accuracies(4)[1] > World().accuracies(0)[1] - 0.02


def test_first_labels_of_one_class_barely_raise_its_share_where_the_names_are_good():
    world = World()
    world.means *= 0.5
    pool, tested, labelled = world.rows(1000)[0], world.rows(2000)[0], world.rows(25, np.eye(10)[0])
    head = fit_from_names(world.task, world.means.astype("f4"), pool, *labelled)
    assert (head.logits(tested).argmax(1) == 0).mean() < 0.17  # It has a tenth of the rows.


def test_names_that_say_nothing_do_not_hold_the_first_labels_back():
    world = World()
    codes = world.random.normal(size=(10, 64)).astype("f4")
    assert world.accuracies(25, names=codes)[1] > 0.52  # Averaged with them, it is 0.40.


def test_the_first_labels_show_the_common_class_where_the_names_say_nothing():
    world = World()
    codes = world.random.normal(size=(10, 64)).astype("f4")
    assert world.accuracies(25, [0.7, *[0.3 / 9] * 9], codes)[1] > 0.65


def test_labels_win_over_names_that_mislead():
    world = World()
    alone, ours = world.accuracies(200, names=np.roll(world.names, 1, 0))
    assert alone < 0.15 and ours > 0.9


def test_a_few_odd_labels_move_few_answers():
    """Five of 15 rows are given the first class, though each is far nearer another."""
    world = World()
    pool, (tested, gold), (usual, labels) = world.rows(1000)[0], world.rows(2000), world.rows(10)
    odd = (0.5 * world.means[0] + 1.5 * world.means[1:6]).astype("f4")
    labelled = np.concatenate([usual, odd]), np.concatenate([labels, [0] * 5])

    def accuracy(rows):
        head = fit_from_names(world.task, world.names, pool, *rows)
        return (head.logits(tested).argmax(1) == gold).mean()

    assert accuracy(labelled) > accuracy(world.rows(0)) - 0.01


def test_labels_beside_a_small_kind_of_text_do_not_carry_it_off():
    """It is of the first class, and has no label. Eight rows of the second lie half way to it.

    With this seed, the kind is near enough to the border for the rounds alone to take most of it.
    """
    world = World()
    world.random, world.means = np.random.default_rng(2), world.means * 0.6
    normal = world.random.normal
    kind = 0.7 * world.means[0] + 0.3 * world.means[1] + normal(size=64)
    pool = np.concatenate([world.rows(1000)[0], kind + 0.7 * normal(size=(50, 64))], dtype="f4")
    usual, labels = world.rows(17)
    beside = (world.means[1] + kind) / 2 + 2 * normal(size=(8, 64))
    labelled = np.concatenate([usual, beside], dtype="f4"), np.concatenate([labels, [1] * 8])
    head = fit_from_names(world.task, world.means.astype("f4"), pool, *labelled)
    tested = (kind + 0.7 * normal(size=(300, 64))).astype("f4")
    assert (head.logits(tested).argmax(1) == 0).mean() > 0.75


def test_labels_of_a_small_kind_of_text_take_it_from_the_name_that_it_is_like():
    world = World()
    world.random = np.random.default_rng(1)
    kind = 0.6 * world.means[0] + world.random.normal(size=64)

    def of_kind(count):
        return (kind + 0.7 * world.random.normal(size=(count, 64))).astype("f4")

    pool, (usual, labels) = np.concatenate([world.rows(1000)[0], of_kind(50)]), world.rows(25)
    labelled = np.concatenate([usual, of_kind(20)]), np.concatenate([labels, [1] * 20])
    head = fit_from_names(world.task, world.means.astype("f4"), pool, *labelled)
    assert (head.logits(of_kind(300)).argmax(1) == 1).mean() > 0.8
