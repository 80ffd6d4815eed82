"""What is asked, and what becomes of the answers."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from nlptrials import UserError
from nlptrials.config.experiment import load_experiment
from nlptrials.labelling.wording import score_lines
from nlptrials.recipe.plan import prepare
from support.full_disk import no_file_over
from support.labelling import NAMES, Tab, answer_rightly, labelled, messages, read, topic_of
from support.tiny import write_csv


def test_the_sheet_is_the_users_own_table_and_their_file_is_unchanged(project):
    rows = messages()
    rows[0] |= {"id": "007", "channel": '=HYPERLINK("x")\nsecond, line'}
    project.write(rows)
    before = Path("messages.csv").read_bytes()
    for _ in range(2):  # The second time goes on, and adds no column or row.
        with project.session() as session:
            answer_rightly(session, 8)
            assert session.sheet.other_cells(0) == [("id", "007"), ("channel", rows[0]["channel"])]
    sheet = read()
    assert list(sheet[0]) == ["id", "channel", "text", "label", "labelled_by", "drawn"]
    assert [row["id"] for row in sheet] == [row["id"] for row in rows]
    assert sheet[0]["channel"] == "'" + rows[0]["channel"]
    assert len(labelled()) == 16 and all(topic_of(text) == own for text, own in labelled().items())
    assert {row["labelled_by"] for row in sheet if row["label"]} == {"person"}
    assert Path("messages.csv").read_bytes() == before


def test_the_random_rows_are_the_same_whatever_else_was_asked(project):
    project.write()
    for out, right in (("a.csv", True), ("b.csv", False)):
        with project.session(out) as session:
            for _ in range(100):
                question = session.ask()
                text = session.texts.texts[0][question.row].as_py()
                session.answer(question, [topic_of(text) if right else "card"])
                if session.answered % 10 == 0:
                    session.learn()
            order = session.learner.order.tolist()
        drawn = [n for n, row in enumerate(read(out)) if row["drawn"] == "at random"]
        # Some were asked about as uncertain before the draw reached them.
        assert len(drawn) > 25 and sorted(drawn) == sorted(order[: len(drawn)])


def test_the_labels_of_the_random_rows_do_not_steer_what_is_asked(project):
    project.write()
    asked = []
    for label in ("card", "login"):
        with project.session(f"{label}.csv") as session:
            asked.append([])
            for _ in range(12):
                question = session.ask()
                text = session.texts.texts[0][question.row].as_py()
                session.answer(
                    question, [label if question.drawn == "at random" else topic_of(text)]
                )
                session.learn()
                asked[-1].append(question)
    assert asked[0] == asked[1]


def test_a_topic_that_has_no_name_comes_up_and_can_be_added(project, cli):
    rows = messages(300, (*NAMES * 8, "refund"))
    config = project.write(rows)
    with project.session() as session:
        assert "refund" in map(topic_of, answer_rightly(session, 5))
        session.learn()
        answer_rightly(session, 10)
        session.learn()
        labels, logits = session.logits(299)
        assert labels[logits.argmax()] == "refund"
    result = cli("run", config, "data.train=labelled.csv", "--out", "run", "--json").json
    assert result["schema"]["labels"] == [*NAMES, "refund"]
    tested = write_csv("test.csv", [{"text": f"w900 {n}", "label": n} for n in ("refund", "card")])
    assert cli("evaluate", "run", "--data", tested, "--json").json["rows"] == 2


def test_the_page_and_run_give_one_score(project, cli):
    config = project.write()
    with project.session() as session:
        for count in range(48):
            question = session.ask()
            text = session.texts.texts[0][question.row].as_py()
            session.answer(question, ["card" if count % 3 == 0 else topic_of(text)])
        session.assess()
    result = cli("run", config, "data.train=labelled.csv", "--json").json
    assert session.score.value == result["metrics"]["accuracy"] < 1
    assert session.score.interval == pytest.approx(result["intervals"]["accuracy"])
    assert session.score.rows == sum(row["drawn"] == "at random" for row in read())


def test_labels_that_change_no_answer_have_stopped_paying(project):
    project.write(messages(300))
    with project.session() as session:
        answer_rightly(session, 100)
        session.assess()
        assert "have stopped paying" in score_lines(session)[1]
    project.write([{"text": f"w{n} nothing"} for n in range(300)])
    with project.session("noise.csv") as session:
        for count in range(100):
            session.answer(session.ask(), [NAMES[count % 3]])
        session.assess()
        assert "may still pay" in score_lines(session)[1]


def test_every_text_is_asked_once_and_a_skipped_one_never_again(project):
    project.write([*messages(7), *messages(2), {"id": "x", "channel": "web", "text": " "}])
    with project.session() as session:
        session.answer(session.ask(), None)
    with project.session() as session:
        assert len(set(answer_rightly(session, 6))) == 6 and session.ask() is None


@pytest.mark.parametrize(
    ("name", "line"), [("a.txt", str), ("a.jsonl", lambda text: json.dumps({"text": text}))]
)
def test_an_empty_text_moves_no_label_to_another_row(project, name, line):
    texts = [row["text"] for row in messages(30)]
    Path(name).write_text("\n".join(map(line, [*texts[:2], "", *texts[2:]])))
    project.write(train=name)
    for _ in range(2):
        with project.session() as session:
            answer_rightly(session, 10)
    assert len(read()) == 30 and len(labelled()) == 20
    assert all(topic_of(text) == own for text, own in labelled().items())


def test_several_labels_and_none_are_read_back(project):
    project.write(names=["card, lost", "parcel|box", "login"], kind="multi_label")
    given = [("card, lost", "parcel|box"), (), ("login",)]
    with project.session() as session:
        rows = [session.answer(session.ask(), labels).question.row for labels in given]
    with project.session() as session:
        assert [session.answers[row] for row in rows] == given


def test_rows_that_the_file_gains_join_the_sheet(project):
    project.write(messages(30))
    with project.session() as session:
        answer_rightly(session, 4)
    before = labelled()
    project.write(messages(40)[::-1])
    with project.session():
        assert len(read()) == 40 and labelled() == before


def test_labels_that_the_file_gains_fill_only_rows_that_nobody_has_answered(project):
    project.write([row | {"label": ""} for row in messages(30)])
    with project.session() as session:
        answer_rightly(session, 4)
        session.answer(session.ask(), None)
    before = labelled()
    wrong = [row | {"label": NAMES[(n + 1) % 3]} for n, row in enumerate(messages(30))]
    project.write(wrong)
    expected = {row["text"]: row["label"] for row in wrong} | before
    with project.session():
        assert len(labelled()) == 29 and labelled().items() <= expected.items()


def test_a_row_whose_text_is_corrected_is_known_by_its_id(project):
    project.write(messages(30))
    with project.session() as session:
        answer_rightly(session, 4)
    rows = read()
    rows[7]["text"] += "s"
    write_csv("labelled.csv", rows)
    project.write(messages(31))
    with project.session():
        assert read()[:30] == rows and [row["id"] for row in read()[30:]] == ["T030"]
    project.write([*messages(30), {"id": "T030", "channel": "web", "text": "w30 my login"}])
    with project.session():
        assert [row["text"] for row in read()[30:]] == ["w30 my card", "w30 my login"]


def test_a_new_row_with_an_old_text_keeps_its_own_id(project):
    project.write(messages(30))
    with project.session():
        project.write([messages(30)[0] | {"id": "new"}, *messages(30)])
    with project.session():
        assert [row["id"] for row in read()] == [*(row["id"] for row in messages(30)), "new"]


@pytest.mark.parametrize("shares", [{}, {"validation": 0.3, "test": 0.2}])
def test_with_times_no_row_trains_a_model_that_scores_an_earlier_one(project, shares):
    rows = [row | {"day": f"{1800 + n}-01-20"} for n, row in enumerate(messages(200))]
    config = project.write(rows, time="day", **shares)
    with project.session() as session:
        answer_rightly(session, 100)
    for trained, scored in divided(config):
        assert trained.numbers.max() < scored.numbers.min()
        earlier = [row for row in read()[: trained.numbers.max() + 1] if row["label"]]
        assert len(trained) == len(earlier)


def divided(config):
    """The rows that each model of the sheet trains on, and those that it scores."""
    corpus = prepare(load_experiment(config).with_data({"train": "labelled.csv"})).corpus
    if corpus.folds:
        return [map(corpus.train.take, corpus.folds.split(n)) for n in corpus.folds.numbers]
    return [(corpus.train, corpus.validation), (corpus.train, corpus.test)]


@pytest.mark.parametrize("shares", [{}, {"validation": 0.3, "test": 0.2}])
def test_groups_are_scored_on_their_random_rows_and_train_nothing_that_scores_them(project, shares):
    rows = [row | {"customer": f"c{n % 20}"} for n, row in enumerate(messages(200))]
    config = project.write(rows, group="customer", **shares)
    with project.session() as session:
        session.assess()
        answer_rightly(session, 100)
        session.assess()
    drawn = {n for n, row in enumerate(read()) if row["drawn"] == "at random"}
    assert session.score.rows == len(drawn) >= 25
    for trained, scored in divided(config):
        assert len(scored) and set(scored.numbers) <= drawn < drawn | set(trained.numbers)
        assert set(trained.numbers % 20).isdisjoint(scored.numbers % 20)


@pytest.mark.parametrize(
    ("out", "said"),
    [
        ("messages.csv", "an input is never changed"),
        ("other.csv", "is not a labelling of"),
        ("out.xlsx", ".csv or .tsv"),
    ],
)
def test_no_other_file_is_written_over(project, cli, out, said):
    config = project.write()
    write_csv("other.csv", [{"text": "mine", "label": "kept"}])
    before = {path: path.read_bytes() for path in Path().glob("*.csv")}
    done = cli("label", config, "--out", out, "--port", 0)
    assert done.code == 2 and said in done.err
    assert before == {path: path.read_bytes() for path in Path().glob("*.csv")}


def test_a_second_process_and_an_edit_from_outside_lose_nothing(project):
    project.write()
    with project.session() as session:
        with pytest.raises(UserError, match="Another `nlptrials label`"), project.session():
            pass
        edited = Path("labelled.csv").read_bytes().replace(b"T001,web", b"T001,phone")
        Path("labelled.csv").write_bytes(edited)
        with pytest.raises(UserError, match="Another program has changed"):
            answer_rightly(session, 1)
    assert Path("labelled.csv").read_bytes() == edited


def test_suspects_are_gone_through_and_corrected_in_their_own_column(project):
    rows = [row | {"team": topic_of(row["text"])} for row in messages()]
    rows[3]["team"], rows[7]["team"] = "login", "card"
    project.write(rows, names=None, label="team")
    with project.session(suspects=True) as session:
        assert sorted(answer_rightly(session, 2)) == ["w3 my card", "w7 my parcel"]
        assert session.ask() is None
        session.assess()
    assert all(row["team"] == topic_of(row["text"]) for row in read()) and session.score.rows == 120


def test_two_tabs_get_different_texts_and_neither_overwrites_the_other(project):
    project.write()
    with project.page() as url:
        one, two, copy_of_one = Tab(url), Tab(url, "two"), Tab(url)
        first, second = one.text, two.text
        assert first != second and copy_of_one.text == first
        assert (one.answer("card"), two.answer("login")) == (200, 200)
        assert copy_of_one.answer("parcel") == 409 and "not saved" in copy_of_one.view["error"]
        assert labelled() == {first: "card", second: "login"}
        assert one.send("undo") == 200 and one.text == first
        assert labelled() == {second: "login"}


def test_a_full_disk_confirms_nothing_and_loses_nothing(project):
    project.write()
    with project.page() as url:
        tab = Tab(url)
        first = tab.text
        tab.answer("card")
        second = tab.text
        with no_file_over(1000):
            assert tab.answer("login") == 507
        assert "not saved" in tab.view["error"] and tab.text == second
        assert labelled() == {first: "card"} and len(read()) == 120
        assert tab.answer("login") == 200 and labelled() == {first: "card", second: "login"}


def test_the_page_has_the_servers_guards(project):
    project.write()

    def status(url, body=b'{"tab": "a"}', **headers):
        return requests.post(f"{url}/next", body, headers=headers, timeout=60).status_code

    with project.page() as url:
        assert status(url, Origin="https://example.org") == status(url, Host="example.org") == 403
        assert (status(url, b"[1"), status(url, b" " * 1_000_001), status(url)) == (422, 413, 200)
    with project.page(key="sesame") as url:
        assert (status(url), status(url, Authorization="Bearer sesame")) == (401, 200)


@pytest.mark.slow
def test_kill_9_loses_no_label_that_was_confirmed(project, cli):
    command = [sys.executable, "-m", "nlptrials", "label", project.write(), "--port", "0"]
    confirmed = {}
    for ending in ("kill", "terminate"):
        with subprocess.Popen(
            [*command, "--out", "labelled.csv", "--json"],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                url = next(m[0] for line in process.stderr if (m := re.search(r"http\S+", line)))
                tab = Tab(url)
                for _ in range(25):
                    confirmed[tab.text] = topic_of(tab.text)
                    assert tab.answer(topic_of(tab.text)) == 200
            finally:
                getattr(process, ending)()
            out, err = process.communicate()
        assert labelled() == confirmed
    assert json.loads(out)["labelled"] == len(confirmed) == 50
    arguments = shlex.split(err.partition("nlptrials run")[2])
    assert cli("check", *arguments, "--json").json["rows"]["train"] == 50
