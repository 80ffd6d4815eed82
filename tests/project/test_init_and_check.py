import json
import shutil

import pytest
import yaml

from nlptrials.data import corpus
from nlptrials.recipe import resolve
from support.saved import delimited, labelled, save
from support.tiny import sample_rows
from support.training import write_config

CLASSES = ["account", "billing", "delivery", "product"]
DISTILBERT = "distilbert/distilbert-base-uncased"


@pytest.fixture(autouse=True)
def default_model(tiny, monkeypatch, tmp_path):
    """A folder is preferred to the hub model of the same name."""
    monkeypatch.chdir(tmp_path)
    for name in (resolve.GENERAL_ENCODER, resolve.MULTILINGUAL_ENCODER, DISTILBERT):
        shutil.copytree(tiny("bert"), name)


def users_file(form):
    rows = sample_rows()[:60]
    if form == "headed":
        return delimited([list(rows[0]), *(row.values() for row in rows)])
    if form == "headerless":
        return delimited([[row["label"], row["text"]] for row in rows], delimiter=";")
    flags = [[row["text"], *(int(row["label"] == name) for name in CLASSES)] for row in rows]
    if form == "flags":
        flags[0][1:3] = [1, 1]
    return delimited([["comment", *CLASSES], *flags])


@pytest.mark.parametrize(
    ("form", "kind", "answer"),
    [
        ("headed", "classification", "label"),
        ("headerless", "classification", "label"),
        ("one-hot", "classification", "label"),
        ("flags", "multi_label", "labels"),
    ],
)
def test_init_then_run_works_unedited_and_later_files_need_no_flags(
    cli, tmp_path, form, kind, answer
):
    save(tmp_path, users_file(form), "my reviews.csv")
    save(tmp_path, cli("init", "my reviews.csv").out, "reviews.yaml")
    result = cli("run", "reviews.yaml", "--out", "run", "--json").json
    assert (result["schema"]["kind"], result["schema"]["labels"]) == (kind, CLASSES)
    assert sum(result["rows"].values()) == 60 and result["folds"]
    again = cli("evaluate", "run", "--data", "my reviews.csv", "--include-seen", "--json")
    assert again.json["rows"] == 60
    predictions = cli("predict", "run", "my reviews.csv", "--json").json
    assert [row["text"] for row in predictions] == [row["text"] for row in sample_rows()[:60]]
    assert answer in predictions[0]


def test_names_that_yaml_would_misread_survive_init(cli, tmp_path):
    rows = [[f"row {n} of text", f"other {n} text here", ["no", "yes"][n % 2]] for n in range(20)]
    save(tmp_path, [["a: #b", "1e3", "null"], *rows], "it's #1.csv")
    arguments = ["--text", "a: #b", "--text", "1", "--label", "null", "--out", "configs/x.yaml"]
    assert cli("init", "it's #1.csv", *arguments).code == 0
    found = cli("check", "configs/x.yaml", "--json").json
    assert found["preview"][1] == {"text": rows[1][0], "pair": rows[1][1], "label": "yes"}
    assert "exists already" in cli("init", "it's #1.csv", *arguments).err


def test_init_keeps_the_keys_that_settle_a_file(cli, tmp_path):
    path = save(tmp_path, labelled(f"{n},250" for n in range(1, 20)))
    assert cli("init", path).code == 2
    assert cli("init", path, "data.decimal=comma", "--json").json["data"]["decimal"] == "comma"


@pytest.mark.parametrize("labels", [[f"topic {c}" for c in "abcdefghijklmno"], CLASSES * 4])
def test_init_holds_out_no_test_rows_if_it_is_asked_for_none(cli, tmp_path, labels):
    done = cli("init", save(tmp_path, labelled(labels[:15])), "data.test=null", "--out", "a.yaml")
    assert done.code == 0 and "test" not in done.err
    assert cli("check", "a.yaml", "--json").json["rows"] == {"train": 15}


SETSWANA = (
    "Morutabana o ne a re bana ba a ithuta sentle mo sekolong",
    "Mme a re o itumeletse thuso e a e boneng kwa kokelong",
    "Molemi a re dikgomo di a swa ka ntlha ya leuba",
    "Monna a re ga a na tiro e bile ga a na madi",
)
SCOTTISH_GAELIC = (
    "Tha an duine a' fuireach an seo agus is toigh leis am baile",
    "Is e an latha a bha ann a bha math do na daoine",
    "Cha do thàinig am parsail a dh'òrdaich mi an t-seachdain a chaidh",
    "Tha am biadh a bha againn a-raoir air a bhith fuar",
)


@pytest.mark.parametrize("sentences", [SETSWANA, SCOTTISH_GAELIC], ids=["tn", "gd"])
def test_short_words_that_english_has_too_do_not_make_a_file_english(cli, tmp_path, sentences):
    rows = [[f"{sentences[n % 4]} {n}.", "ab"[n % 2]] for n in range(24)]
    written = cli("init", save(tmp_path, [["text", "label"], *rows])).out
    assert f"model_name_or_path: {resolve.MULTILINGUAL_ENCODER}" in written


@pytest.mark.parametrize(
    ("second", "keys"),
    [
        (["low", "high", "high"], []),
        ([1, 1, 2], []),
        (["low", "high", "high"], ["data.kind=classification"]),
        ([0.5, 1.5, 4.0], ["data.kind=regression"]),
    ],
)
def test_two_targets_are_refused_as_a_model_has_one(cli, tmp_path, second, keys):
    rows = [[f"this is text number {n}", second[n % 3], CLASSES[n % 4]] for n in range(24)]
    path = save(tmp_path, [["text", "priority", "queue"], *rows])
    for first, other in (("queue", "priority"), ("priority", "queue")):
        done = cli("init", path, *keys, "--label", first, "--label", other)
        assert done.code == 2 and "model has one target" in done.err
    assert cli("init", path, *keys, "--label", "priority").code == 0


def test_init_of_a_benchmark_is_a_whole_determined_config(cli):
    document = yaml.safe_load(cli("init", "STS-B").out)
    assert (document["data"], document["searcher"]["metric"]) == ({"task": "stsb"}, "pearson")
    assert document["checkpoint_storage"] == {"save_trial_best": 1}
    assert document["entrypoint"] and document["environment"]["image"]
    assert "neither a file nor a benchmark" in cli("init", "reviews").err


def experiment(folder, tiny, **data):
    settings = {"model_name_or_path": tiny("bert"), "max_seq_length": 8}
    return save(folder, json.dumps({"data": data, "hyperparameters": settings}), "x.yaml")


def test_check_counts_what_is_wrong_with_the_data(cli, tmp_path, tiny):
    rows = [["a b", "x"], ["A  b", "y"], ["", "x"], ["a b c d e f g h", "z"], ["c", ""], ["d", "z"]]
    save(tmp_path, [["text", "label"], *rows], "train.csv")
    save(tmp_path, [["text", "label"], ["d", "z"], ["e", "x"], ["f", "y"]], "dev.csv")
    config = experiment(tmp_path, tiny, train="train.csv", validation="dev.csv")
    found = cli("check", config, "--json").json
    assert found["rows"] == {"train": 5, "validation": 2}
    assert found["labels"] == {"x": 3, "y": 2, "z": 2}
    assert [found[key] for key in ("empty_texts", "duplicates", "conflicts", "overlap")] == [
        1,
        1,
        1,
        1,
    ]
    assert (found["lengths"]["max"], found["lengths"]["truncated"]) == (10, 1 / 7)
    assert [row["text"] for row in found["preview"]] == [text for text, _ in rows[:5]]
    shown = cli("check", config)
    assert "Duplicates: 1" in shown.out
    assert all(warning in shown.err for warning in found["warnings"])


@pytest.mark.parametrize(
    ("keys", "rows", "scored"),
    [
        ({"test": 0.15}, {"train": 68, "test": 12}, 68),
        ({"time": "day"}, {"train": 80}, 60),  # The first of four periods is never scored.
    ],
)
def test_counts_under_folds_add_up_to_the_file(cli, tmp_path, keys, rows, scored):
    days = [[f"text number {n}", "ab"[n % 2], f"2024-05-0{1 + n // 20}"] for n in range(80)]
    save(tmp_path, [["text", "label", "day"], *days])
    config = write_config("a.yaml", {"data": {"train": "data.csv", "folds": 3, **keys}})
    found = cli("check", config, "--json").json
    assert found["rows"] == rows
    assert sum(fold["rows"]["validation"] for fold in found["folds"]) == scored
    said = cli("run", config, "hyperparameters.epochs=0", "--out", "run").out
    assert f"of all {rows['train']} rows" in said
    assert json.loads((tmp_path / "run" / "result.json").read_text())["rows"] == rows
    report = (tmp_path / "run" / "report.html").read_text()
    assert f"{rows['train']} train, {scored} of them scored out of fold" in report


def test_check_warns_of_a_tokenizer_that_shreds_the_text(cli, tmp_path, tiny):
    for text, shredded in (("Посылка не пришла", True), ("my order is not here", False)):
        rows = [[f"{text} {n}", n % 2] for n in range(10)]
        config = experiment(tmp_path, tiny, train=str(save(tmp_path, [["text", "label"], *rows])))
        warnings = cli("check", config, "--json").json["warnings"]
        assert any("shreds" in warning for warning in warnings) == shredded


def test_a_text_given_as_a_file_points_to_the_flag(cli):
    output = cli("predict", "runs/a", "A lovely film.")
    assert (output.code, "give it to --text" in output.err) == (2, True)


def test_a_search_says_its_ties_and_rows_and_predict_its_empty_texts(cli, config):
    config["data"]["max_validation_rows"] = 9
    same = "hyperparameters.checkpoint_interval={type: categorical, vals: [100, 200]}"
    output = cli("run", write_config("a.yaml", config), "--out", "a", "searcher.name=grid", same)
    assert "the earliest of those that tie" in output.out
    assert "on 9 validation rows" in output.out
    assert "1 row(s) have an empty text" in cli("predict", "a", "--text", " ").err


def test_check_reads_a_searchs_data_once(cli, config, monkeypatch):
    reads, read_train = [], corpus.read_train
    monkeypatch.setattr(corpus, "read_train", lambda *a: reads.append(a) or read_train(*a))
    seeds = "hyperparameters.seed={type: categorical, vals: [0, 1, 2]}"
    output = cli("check", write_config("a.yaml", config), "searcher.name=grid", seeds)
    assert (output.code, len(reads)) == (0, 1)


@pytest.mark.real_data
def test_check_describes_a_benchmark(cli, tmp_path, tiny):
    found = cli("check", experiment(tmp_path, tiny, task="mrpc"), "--json").json
    assert found["rows"] == {"train": 3668, "validation": 408}
    assert sorted(found["labels"].values()) == [1323, 2753]


def two_texts(folder, first, second):
    rows = sample_rows()[:30]
    lines = [[f"about {row['text'][:30]}", row["text"], row["label"]] for row in rows]
    return save(folder, [[first, second, "label"], *lines])


@pytest.mark.parametrize(
    ("first", "flags", "text", "said"),
    [
        ("Subject", [], [["Subject", "b"]], "--text Subject --text b --pair"),
        ("Subject", ["--pair"], ["Subject", "b"], ""),
        ("a", [], ["a", "b"], "--text a --text b --join"),
        ("a", ["--join"], [["a", "b"]], ""),
    ],
)
def test_two_text_columns_are_joined_if_one_is_a_subject(cli, tmp_path, first, flags, text, said):
    file, model = (
        two_texts(tmp_path, first, "b"),
        f"hyperparameters.model_name_or_path={DISTILBERT}",
    )
    done = cli("init", file, model, "--text", first, "--text", "b", *flags, "--json")
    assert done.json["data"]["text"] == text and said in done.err
    assert cli("init", file, "--text", first, "--pair").code == 2


@pytest.mark.parametrize(
    ("columns", "text", "said"),
    [
        (["title", "text"], [["title", "text"]], "joined into one text. To read them as a pair"),
        (["title", "query"], "query", "'title' holds text too, and is left out"),
        (["text1", "text2"], ["text1", "text2"], "are a pair"),
        (
            ["my notes", "text"],
            "text",
            "is left out. To read both as one text, give init --text 'my",
        ),
    ],
)
def test_a_guess_says_what_became_of_each_column_of_text(cli, tmp_path, columns, text, said):
    model = f"hyperparameters.model_name_or_path={DISTILBERT}"
    done = cli("init", two_texts(tmp_path, *columns), model, "--json")
    assert done.json["data"]["text"] == text and said in done.err


def test_a_text_that_several_rows_share_is_said_to_be_left_out_and_a_category_is_not(cli, tmp_path):
    rows = [
        [f"The passage number {n // 3} tells of it all.", "the billing team", row["text"], n % 2]
        for n, row in enumerate(sample_rows()[:30])
    ]
    file = save(tmp_path, [["passage", "team", "text", "label"], *rows])
    said = cli("init", file, f"hyperparameters.model_name_or_path={DISTILBERT}").err
    assert "'passage' holds text too" in said and "'team'" not in said


def test_a_subject_from_a_short_list_is_said_to_be_left_out(cli, tmp_path):
    rows = [[("Refund", "Lost card")[n % 2], f"Please help me, {n}", n % 3] for n in range(30)]
    file = save(tmp_path, [["Subject", "body", "label"], *rows])
    said = cli("init", file, f"hyperparameters.model_name_or_path={DISTILBERT}").err
    assert "'Subject' holds text too" in said and "--text Subject --text body --join" in said


@pytest.mark.parametrize("two", [["subject", "body"], ["text1", "text2"]])
def test_a_third_column_of_text_is_said_to_be_left_out(cli, tmp_path, two):
    rows = [[f"{lead} {row['text']}" for lead in "abc"] + [row["label"]] for row in sample_rows()]
    file = save(tmp_path, [[*two, "notes", "label"], *rows[:30]])
    model = f"hyperparameters.model_name_or_path={DISTILBERT}"
    said = cli("init", file, model).err
    assert "'notes' holds text too, and is left out" in said
    flags = said.rpartition("give init ")[2].partition(" (")[0].split()
    assert cli("init", file, model, *flags, "--json").json["data"]["text"] == [[*two, "notes"]]
