"""report.html, for every kind of task."""

import html.parser
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

import nlptrials
from nlptrials.analysis.report import charts, shading
from nlptrials.analysis.report.predictions import Confusion, findings
from nlptrials.data.examples import Schema
from nlptrials.tasks import task_for
from support.browser import ODD_LABELS, assert_reads_well
from support.saved import save
from support.tasks import variant
from support.tiny import sample_rows, write_csv
from support.training import changed

MARKUP = "</td><script>alert(1)</script><img src=//x> {{ 7*7 }} &amp;"
TARGETS = {
    "classification": lambda n: ["<img src=a>", "b", "c"][n % 3],
    "multi_label": lambda n: ["<img src=a>", "<img src=a>|b", "c"][n % 3],
    "regression": lambda n: n % 7 / 2,
}
PARTS = {
    "classification": ["Confusion matrix", "Each class", "Most confident mistakes", "<img src=a>"],
    "multi_label": ["Each class", "Most confident mistakes", "<img src=a>"],
    "regression": ["Predicted against true", "Largest errors", "constant baseline"],
}


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text.append(data)


@pytest.mark.parametrize("kind", TARGETS)
def test_a_run_of_any_kind_gets_one_inert_page(config, tmp_path, cli, kind):
    rows = [
        {"text": f"{MARKUP} {row['text']}", "label": TARGETS[kind](n)}
        for n, row in enumerate(sample_rows()[:60])
    ]
    config["data"] |= {"train": write_csv(tmp_path / "rows.csv", rows), "kind": kind, "test": 0.2}
    out = tmp_path / "out"
    result = nlptrials.run(config | {"name": MARKUP}, out=out)

    page, metric = Page(out / "report.html"), result["metric"]
    assert not page.tags & {"script", "img", "link", "a", "iframe"}
    assert not page.attributes & {"src", "href"} and "url(" not in "".join(page.text)
    assert "".join(page.text).count(MARKUP) > 3
    tables = (result, *result["baselines"].values())
    scores = [
        f"{table[key][metric]:.4f}" for table in tables for key in ("metrics", "test_metrics")
    ]
    wanted = [*PARTS[kind], *scores, "TF-IDF baseline", "Loss", "learning_rate", "rows_per_second"]
    wanted += [
        "Predictions on the test rows",
        "{:.4f} to {:.4f}".format(*result["intervals"][metric]),
    ]
    wanted += ["Reliability", "Precision against coverage"] * (kind != "regression")
    assert ("majority baseline" in page.text) == (kind != "regression")
    assert [part for part in wanted if part not in page.text] == []
    # compare works from the saved predictions, and must arrive at the run's own score.
    for key, options in (("test_metrics", []), ("metrics", ["--split", "validation"])):
        line = cli("compare", out, out, *options, "--json").json["runs"][1]
        assert line["mean"] == pytest.approx(result[key][metric]) and line["verdict"] == "noise"


def test_a_student_is_shown_beside_its_teacher(config, tmp_path):
    config["data"]["max_train_rows"] = 32
    nlptrials.run(config, out=tmp_path / "teacher")
    student = {"model_type": "lstm", "epochs": 1, "teacher": str(tmp_path / "teacher")}
    result = nlptrials.run(config | {"hyperparameters": student}, out=tmp_path / "student")
    teacher, text = result["distillation"]["teacher"], Page(tmp_path / "student/report.html").text
    assert f"{teacher['parameters']:,}" in text and f"{teacher['metrics']['loss']:.4f}" in text


def test_a_probe_alone_has_no_steps_to_show(config, tmp_path):
    config["data"] |= {"max_train_rows": 32, "folds": 2}
    config["hyperparameters"] |= {"probe": True, "learning_rate": None, "epochs": None}
    nlptrials.run(config, out=tmp_path)
    text = "".join(Page(tmp_path / "report.html").text)
    assert "The final model trained" in text and "step 0" not in text and "Training" not in text


def classifier(names, confidence):
    task = task_for(Schema("classification", names))
    task.confidence = confidence
    return task


def test_class_scores_confusions_and_mistakes():
    names, gold, chosen = list("abcd"), list("aaabbbccab"), list("abcbbacaaa")
    rows = [
        {"gold": g, "label": c, "p": n} for n, (g, c) in enumerate(zip(gold, chosen, strict=True))
    ]
    found = findings(rows, classifier(names, lambda row: row["p"]))
    expected = metrics.precision_recall_fscore_support(gold, chosen, labels=names, zero_division=0)
    for field, values in zip(("precision", "recall", "f1", "rows"), expected, strict=True):
        assert [getattr(score, field) for score in found.classes] == pytest.approx(values)
    assert found.matrix.counts == metrics.confusion_matrix(gold, chosen, labels=names).tolist()
    assert [mistake.size for mistake in found.mistakes] == [9, 7, 5, 2, 1]


def test_many_classes_get_their_worst_confusions_and_weakest_classes_first():
    names = [json.dumps(n) for n in range(77)]
    pairs = [*zip(names, names, strict=True), *[("70", "3")] * 3, ("5", "70")]
    rows = [{"gold": gold, "label": label} for gold, label in pairs]
    found = findings(rows, classifier(names, lambda _: None))
    assert found.matrix is None and found.classes[0].name == "70"
    assert found.confusions == [Confusion("70", "3", 3, 0.75), Confusion("5", "70", 1, 0.5)]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(-1e305, 1e305), max_size=4))
def test_an_axis_holds_any_values_and_has_distinct_labels(values):
    axis = charts.linear("", values)
    assert all(0 <= axis.share(value) <= 1 for value in values)
    assert 2 <= len(axis.ticks) == len({text for _, text in axis.ticks}) <= 8


@pytest.mark.parametrize("labels", [("上", "下"), ("très bien", "médiocre")])
def test_the_warning_of_one_answer_shows_it_in_its_own_characters(config, tmp_path, labels):
    rows = [{"text": f"card {'上' * (n + 1)}", "label": labels[n % 2]} for n in range(20)]
    data = {"train": write_csv(tmp_path / "rows.csv", rows)}
    result = nlptrials.run(changed(config, data, learning_rate=1e-9), out=tmp_path / "run")
    (warning,) = (each for each in result["warnings"] if "the same prediction" in each)
    assert any(label in warning for label in labels)


def saved_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("data", [{}, {"folds": 2, "validation": None}], ids=["share", "folds"])
def test_predictions_and_mistakes_point_at_their_rows_of_the_file(config, tmp_path, data):
    rows = [row | {"note": MARKUP} for row in sample_rows()[:80]]
    rows[3]["label"] = rows[10]["label"] = ""  # Left out, but they keep their numbers.
    data = data | {"train": write_csv(tmp_path / "own.csv", rows), "test": 0.4}
    nlptrials.run(changed(config, data, probe=True, epochs=0), out=tmp_path / "run")
    tested = saved_lines(tmp_path / "run/test_predictions.jsonl")
    for line in tested + saved_lines(tmp_path / "run/predictions.jsonl"):
        own = rows[line["row"]]
        assert (line["text"], line["gold"]) == (own["text"], own["label"])
        assert line["columns"] == {"id": own["id"], "note": MARKUP}
    page = Page(tmp_path / "run/report.html")
    wrong = max(
        (line for line in tested if line["label"] != line["gold"]),
        key=lambda line: max(line["probabilities"].values()),
    )
    shown = "".join(page.text).replace("\n", "")
    assert f"{wrong['text']}row {wrong['row']}id: {rows[wrong['row']]['id']}" in shown
    assert "script" not in page.tags


def test_rows_keep_their_numbers_past_skipped_lines(config, tmp_path, cli):
    rows = [
        [n, f"see w{n} now" + " now" * (n % 4), json.dumps([[0, 3, "XY"[n % 2]]])]
        for n in range(30)
    ]
    rows[2] += ["one cell", "too many"]
    file = save(tmp_path, [["id", "text", "spans"], *rows])
    data = {"train": str(file), "bad_rows": "skip", "validation": 0.5}
    nlptrials.run(changed(config | {"data": data}), out=tmp_path / "run")
    predicted = cli("predict", tmp_path / "run", file, "data.bad_rows=skip", "--json").json
    assert len(predicted) == 29
    for line in predicted + saved_lines(tmp_path / "run/predictions.jsonl"):
        assert int(line["columns"]["id"]) == line["row"] and f"w{line['row']} " in line["text"]


@pytest.mark.parametrize("settings", [{}, {"probe": True, "epochs": 0}], ids=["tuned", "probe"])
def test_a_runs_predictions_mark_and_count_the_truncated_rows(config, tmp_path, settings):
    rows = [
        row | {"text": f"{n} " + "order " * (40 if n % 2 else 1)}
        for n, row in enumerate(sample_rows()[:40])
    ]
    data = {"train": write_csv(tmp_path / "own.csv", rows), "test": 0.4}
    result = nlptrials.run(changed(config, data, max_seq_length=16, **settings), out=tmp_path / "r")
    tested = saved_lines(tmp_path / "r/test_predictions.jsonl")
    for line in tested + saved_lines(tmp_path / "r/predictions.jsonl"):
        assert line.get("truncated", False) == bool(line["row"] % 2)
    count = sum(line["row"] % 2 for line in tested)
    assert any(line.startswith(f"{count} of 16 row(s) are trunc") for line in result["warnings"])


def found(browser, selector):
    return [each.text for each in browser.find_elements("css selector", selector)]


def test_a_searchs_report_reads_well_with_odd_labels(config, tmp_path, browser):
    rows = [
        row | {"label": ODD_LABELS[n % 4], "channel": ODD_LABELS[n % 3]}
        for n, row in enumerate(sample_rows()[:200])
    ]
    data = {"train": write_csv(tmp_path / "own.csv", rows), "test": 0.3, "slices": "channel"}
    grid = {"type": "categorical", "vals": [1e-3, 1e-2]}
    own = changed(config, data, learning_rate=grid) | {"searcher": {"name": "grid"}}
    result = nlptrials.run(own, out=tmp_path / "run")
    browser.get((tmp_path / "run/report.html").as_uri())
    assert_reads_well(browser, "report")

    tested = saved_lines(tmp_path / "run/test_predictions.jsonl")
    wrong = [line for line in tested if line["label"] != line["gold"]]
    worst = max(wrong, key=lambda line: max(line["probabilities"].values()))
    (page,) = found(browser, "body")
    assert f"These are 15 of {len(wrong)} mistakes" in page and "perplexity" not in page
    assert f"Trial {result['search']['best_trial']} is kept, as it" in page
    assert "validation accuracy" in found(browser, "th")
    assert {name.partition(". ")[2] for name in found(browser, ".matrix .name")} == set(ODD_LABELS)
    assert found(browser, ".mistakes dd")[:2] == [worst["gold"], worst["label"]]
    words = nlptrials.load(tmp_path / "run/model").predict(worst["text"], explain=True)[0]["words"]
    word = max(words, key=lambda word: abs(word["weight"]))
    darkest = found(browser, ".mistakes li:first-child mark[style*='50%']")
    assert worst["text"][word["start"] : word["end"]] in darkest


@pytest.mark.parametrize("name", ["tags", "questions", "regression"])
def test_no_section_is_empty_and_no_figure_is_there_twice(name, config, tiny, tmp_path, browser):
    result = nlptrials.run(variant(name, config, tiny, tmp_path), out=tmp_path / "run")
    browser.get((tmp_path / "run/report.html").as_uri())
    assert_reads_well(browser, f"report-{name}")
    assert all(found(browser, ".row"))
    if name == "tags":
        of_types = {metric for metric in result["metrics"] if metric.startswith("f1_")}
        assert of_types and not of_types & set(found(browser, "th"))
        assert {metric[3:] for metric in of_types} <= set(found(browser, "td.name"))


def test_a_legend_names_only_the_lines_that_are_drawn():
    series = [charts.Series([(0, 1), (1, 2)], "train", "training"), charts.Series([], "best", "x")]
    legend = [(one.style, one.title) for one in series]
    assert charts.chart("Loss", "step", "", series, legend).legend == [("train", "training")]


def test_an_out_of_fold_mistake_is_shaded_by_the_probe_that_made_it(config, tmp_path, monkeypatch):
    answered, explain = [], shading.explain

    def noting(predictor, texts, logits, tokens):
        answered.append((predictor.logits(predictor.prepared([texts]))[0], logits))
        return explain(predictor, texts, logits, tokens)

    monkeypatch.setattr(shading, "explain", noting)
    data = {"validation": None, "folds": 3, "max_train_rows": 90}
    nlptrials.run(changed(config, data, probe=True, epochs=0), out=tmp_path)
    assert len(answered) == 15
    assert all(own == pytest.approx(saved, abs=1e-3) for own, saved in answered)


def test_only_the_first_long_mistakes_are_shaded(config, tmp_path):
    rows = [row | {"text": row["text"] + " order" * 500} for row in sample_rows()[:60]]
    data = {"train": write_csv(tmp_path / "own.csv", rows), "validation": 0.5}
    nlptrials.run(changed(config, data, probe=True, epochs=0), out=tmp_path / "run")
    page = (tmp_path / "run/report.html").read_text()
    mistakes = page.split("<li>")[1:]
    assert "<mark" in mistakes[0] and "<mark" not in "".join(mistakes[4:])
    assert len(mistakes) > 4 and "only the first are shaded" in page
