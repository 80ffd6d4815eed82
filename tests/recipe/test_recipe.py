"""What `run` chooses for a file, and what `init` writes of it."""

import itertools
import json
import os
import re
import shutil
from pathlib import Path

import pytest
import yaml

import nlptrials
from nlptrials.config.experiment import load_experiment
from nlptrials.io.download import DownloadFailed
from nlptrials.recipe.facts import DataFacts
from nlptrials.recipe.language import is_english
from nlptrials.recipe.plan import prepare
from nlptrials.runs.folder import RunFolder
from nlptrials.search.space import check_space
from support.checkpoints import build_unusual, edit_json
from support.saved import save
from support.tagged import made_sentences, write_conll
from support.tiny import SAMPLE, as_sentence_encoder, sample_rows, write_csv
from support.training import LSTM, changed, write_config

E5, INTENTS = "intfloat/e5-small-v2", "sentence-transformers/all-MiniLM-L12-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DISTILBERT = "distilbert/distilbert-base-uncased"
TAGGER, ENTAILMENT = "dslim/bert-base-NER", "cross-encoder/nli-MiniLM2-L6-H768"
MULTILINGUAL_ENTAILMENT = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"
MULTILINGUAL_DISTILBERT = "distilbert/distilbert-base-multilingual-cased"


@pytest.fixture
def offline(tiny, tmp_path, monkeypatch):
    """A folder is preferred to the hub model of the same name."""
    monkeypatch.chdir(tmp_path)
    for name in (E5, INTENTS, MULTILINGUAL):
        as_sentence_encoder(tiny("bert"), name)
    for name in (DISTILBERT, MULTILINGUAL_DISTILBERT):
        shutil.copytree(tiny("distilbert"), name)
    shutil.copytree(tiny("bert", ("O", "B-PER", "I-PER"), tags=True), TAGGER)
    for name in (ENTAILMENT, MULTILINGUAL_ENTAILMENT):
        shutil.copytree(tiny("roberta", ("contradiction", "entailment", "neutral")), name)


@pytest.fixture
def bare(offline, tmp_path):
    """An experiment that names only a file, with so many rows of each label."""

    def config(counts, text="where is my order number"):
        rows = [
            [f"{text} {k} {n}", name] for k, name in enumerate(counts) for n in range(counts[name])
        ]
        return {"data": {"train": str(save(tmp_path, [["text", "label"], *rows]))}}

    return config


def topics(count, rows):
    return {f"topic_{chr(97 + n // 26)}{chr(97 + n % 26)}": rows for n in range(count)}


def planned(config, data=(), **settings):
    return prepare(load_experiment(changed(config, data, **settings)))


def folds_of(plan):
    return plan.corpus.folds.count if plan.corpus.folds else 0


@pytest.mark.parametrize(
    ("counts", "model", "folds", "validated"),
    [
        (topics(3, 10), E5, 3, "end"),
        (topics(6, 64), E5, 3, "end"),
        (topics(2, 600), E5, 0, "end"),
        (topics(77, 10), INTENTS, 3, "end"),
        (topics(150, 10), INTENTS, 3, "end"),
        (topics(77, 60), INTENTS, 0, "epoch"),
        (topics(2, 2000), E5, 0, "epoch"),
    ],
)
def test_a_bare_file_gets_the_manuals_table(bare, counts, model, folds, validated):
    plan = planned(bare(counts))
    found = (plan.source.name, folds_of(plan), plan.settings.validation_interval)
    assert found == (model, folds, validated)
    assert plan.settings.probe and plan.settings.calibrate and 2 <= plan.settings.epochs <= 4


def test_more_rows_never_mean_less_training_nor_a_jump(bare):
    sizes = [50, 100, 200, 400, 800, 1600, 3200]
    passes = [2 * n * planned(bare(topics(2, n))).settings.epochs for n in sizes]
    assert all(one < other <= 2.2 * one for one, other in itertools.pairwise(passes))


def test_a_few_long_texts_get_the_probe_alone(bare):
    plans = [planned(bare(topics(2, n), text="where is my order " * 40)) for n in (10, 400, 600)]
    found = [(plan.schedule.steps > 0, folds_of(plan)) for plan in plans]
    assert found == [(False, 5), (False, 5), (True, 0)]


def test_a_few_dozen_rows_choose_only_between_the_probe_and_the_last_step(bare):
    few = bare(topics(3, 20))
    result = nlptrials.run(few, {"data.validation": 0.3}, out="run")
    assert [point["step"] for point in result["history"]] == [0, 12]
    for setting in ({"epochs": 20}, {"patience": 2}):
        assert planned(few, **setting).schedule.validations.interval == 4


def pairs_file(folder, rows, labels=("0", "1")):
    """The label says whether the two texts are the same."""
    texts = [row["text"][:40] for row in sample_rows()]
    lines = []
    for n in range(rows):
        first, other = texts[n % 480], texts[(7 * n + 1 + n // 480) % 480]
        lines.append([f"{first} {n // 480}", f"{first if n % 2 else other}", labels[n % 2]])
    return {"data": {"train": str(save(folder, [["text1", "text2", "label"], *lines], "two.csv"))}}


def test_one_model_of_a_few_pairs_reads_them_apart(offline, tmp_path):
    few = pairs_file(tmp_path, 40)
    plan = planned(few)
    assert folds_of(plan) == 5
    assert (plan.source.name, plan.settings.pairs, plan.schedule.steps) == (INTENTS, "apart", 0)
    for settings in ({"probe": False}, {"model_name_or_path": DISTILBERT}):
        plan = planned(few, **settings)
        assert (plan.source.name[-7:], plan.settings.pairs) == ("uncased", "together")


@pytest.mark.parametrize(
    ("rows", "model", "epochs"),
    [(40, ENTAILMENT, 0), (1000, ENTAILMENT, 2), (1000, MULTILINGUAL_ENTAILMENT, 0)],
)
def test_any_pairs_that_are_asked_together_start_from_the_entailment_probe(
    offline, tmp_path, monkeypatch, rows, model, epochs
):
    monkeypatch.setattr(DataFacts, "english", model == ENTAILMENT)
    file = changed(pairs_file(tmp_path, rows), pairs="together")
    settings = planned(file).settings
    assert settings.model_name_or_path.endswith(model)
    assert (settings.probe, settings.epochs) == (True, epochs)
    assert planned(file, probe=False).source.name in (DISTILBERT, MULTILINGUAL_DISTILBERT)


def test_together_is_not_fine_tuned_while_it_is_only_tried(offline, tmp_path):
    grid = check_space(load_experiment(pairs_file(tmp_path, 1000))).experiment
    trials = [prepare(grid.trial({"pairs": each})).settings for each in ("aligned", "together")]
    assert [(trial.probe, trial.epochs) for trial in trials] == [(True, 3), (True, 0)]


@pytest.mark.parametrize(
    ("rows", "model", "epochs"),
    [(40, ENTAILMENT, 0), (1000, ENTAILMENT, 2), (1000, MULTILINGUAL_ENTAILMENT, 0)],
)
def test_entailment_is_read_together_by_a_model_that_has_learnt_it(
    offline, tmp_path, monkeypatch, rows, model, epochs
):
    monkeypatch.setattr(DataFacts, "english", model == ENTAILMENT)
    file = pairs_file(tmp_path, rows, ("entailment", "neutral"))
    settings = planned(file).settings
    assert settings.model_name_or_path.endswith(model)
    assert (settings.pairs, settings.probe, settings.epochs) == ("together", True, epochs)
    assert planned(file, probe=False).source.name in (DISTILBERT, MULTILINGUAL_DISTILBERT)
    assert planned(file, pairs="apart").source.name in (INTENTS, MULTILINGUAL)


@pytest.mark.parametrize(
    ("rows", "labels", "english", "readings"),
    [
        (40, ("0", "1"), True, ["apart", "together"]),
        (40, ("entailment", "neutral"), True, ["together", "apart"]),
        (1000, ("entailment", "neutral"), True, ["together", "apart"]),
        (1000, ("0", "1"), True, ["aligned", "apart", "together"]),
        (40, ("entailment", "neutral"), False, ["together", "apart"]),
        (1000, ("entailment", "neutral"), False, ["together", "aligned", "apart"]),
        (1000, ("0", "1"), False, ["aligned", "apart"]),
        (40, ("0", "1"), False, None),
    ],
)
def test_the_readings_that_a_file_tries(
    offline, tmp_path, monkeypatch, rows, labels, english, readings
):
    monkeypatch.setattr(DataFacts, "english", english)
    checked = check_space(load_experiment(pairs_file(tmp_path, rows, labels)))
    searched = checked.experiment.space.get("pairs")
    assert (searched and list(searched.examples())) == readings
    assert checked.trained_folds == (3 if rows > 40 else 0)


def test_held_out_rows_overrule_the_names_of_the_labels(offline, tmp_path, cli):
    few = pairs_file(tmp_path, 60, ("neutral", "entailment"))
    result = nlptrials.run(few, out="run")
    assert [t["hyperparameters"]["pairs"] for t in result["trials"]] == ["together", "apart"]
    assert (result["hyperparameters"]["pairs"], len(result["folds"])) == ("apart", 5)
    assert nlptrials.load("run").predict([("my card", "my card")])[0]["label"] == "entailment"
    assert "# pairs: together" in cli("init", few["data"]["train"]).out
    searched = yaml.safe_load(cli("init", few["data"]["train"], "--search").out)["hyperparameters"]
    assert searched["pairs"]["vals"] == ["together", "apart"] and "probe" not in searched


@pytest.mark.parametrize(
    ("columns", "labels", "reading"),
    [
        (("premise", "hypothesis"), "01", "together"),
        (("premisa", "hipótesis"), "01", "together"),
        (("a", "b"), ("implicación", "contradicción"), "together"),
        (("reference", "hypothesis"), "01", "apart"),  # Of a translation.
    ],
)
def test_names_tell_entailment(offline, tmp_path, columns, labels, reading):
    rows = [[f"Where is my order {n}?", "It has not come", labels[n % 2]] for n in range(40)]
    file = str(save(tmp_path, [[*columns, "label"], *rows]))
    assert planned({"data": {"train": file, "text": list(columns)}}).settings.pairs == reading


@pytest.mark.parametrize(("rows", "epochs"), [(60, 0), (1000, 2)])
def test_a_copy_of_an_entailment_model_or_a_run_of_it_is_probed_together_too(
    offline, tmp_path, capsys, rows, epochs
):
    shutil.copytree(ENTAILMENT, "copy")
    nlptrials.run(changed(pairs_file(tmp_path, 30), model_name_or_path="copy"), out="run")
    assert "new head" not in capsys.readouterr().err
    for name in ("copy", "run"):
        settings = planned(pairs_file(tmp_path, rows), model_name_or_path=name).settings
        assert (settings.pairs, settings.probe, settings.epochs) == ("together", True, epochs)


@pytest.mark.parametrize("family", ["bart", "gpt2"])
def test_an_entailment_model_of_another_family_gets_no_probe_unasked(tmp_path, family):
    name = build_unusual(tmp_path / family, family)
    edit_json(Path(name, "config.json"), id2label={"0": "neutral", "1": "entailment"})
    file = changed(pairs_file(tmp_path, 40), model_name_or_path=name)
    settings = planned(file).settings
    assert (settings.pairs, settings.probe, settings.pooling) == ("together", False, "first")
    if family == "gpt2":
        assert planned(file, probe=True).settings.pairs == "together"


def test_a_reading_whose_model_cannot_be_had_stops_the_run(offline, tmp_path, monkeypatch):
    def unreachable(repo, weights):
        raise DownloadFailed(f"Cannot reach {repo.name}.")

    monkeypatch.setattr("nlptrials.io.hub._Repo.cached_folder", lambda self: None)
    monkeypatch.setattr("nlptrials.io.hub._fetch_model", unreachable)
    shutil.rmtree(ENTAILMENT)
    file = pairs_file(tmp_path, 40, ("entailment", "neutral"))
    with pytest.raises(DownloadFailed, match=rf"{ENTAILMENT}.*hyperparameters\.pairs"):
        nlptrials.run(file, out="run")
    assert nlptrials.run(changed(file, pairs="apart"), out="run")["status"] == "completed"


def test_the_entailment_model_wins_other_pairs_that_only_it_can_tell(offline, tmp_path):
    second = ["my card is lost", "MY CARD IS LOST"]  # The sentence encoder is uncased.
    rows = [[f"ticket {n}", second[n % 2], n % 2] for n in range(60)]
    file = str(save(tmp_path, [["text1", "text2", "label"], *rows]))
    result = nlptrials.run({"data": {"train": file}}, out="run")
    assert (result["search"]["best_trial"], result["hyperparameters"]["pairs"]) == (2, "together")
    alone = nlptrials.run(changed({"data": {"train": file}}, pairs="together"), out="alone")
    assert (alone["hyperparameters"], alone["metrics"]) == (
        result["hyperparameters"],
        result["metrics"],
    )


def test_the_entailment_model_has_to_win_other_pairs_by_more_than_noise(offline, tmp_path):
    texts = [row["text"][:40] for row in sample_rows()]
    rows = [[texts[n], texts[n + 80], n // 4 % 2] for n in range(80)]
    file = str(save(tmp_path, [["text1", "text2", "label"], *rows]))
    result = nlptrials.run({"data": {"train": file}}, out="run")
    apart, together = (trial["metrics"]["accuracy"] for trial in result["trials"])
    assert 0 < together - apart < result["trials"][1]["handicap"] < 0.15
    assert "is better by more than noise" in Path("run/report.html").read_text()
    assert result["hyperparameters"]["pairs"] == "apart"


def test_held_out_rows_decide_how_more_pairs_are_read(offline, tmp_path, cli):
    class Stop(nlptrials.Callback):
        def on_step(self, run, step, metrics):
            raise KeyboardInterrupt

    many = changed(pairs_file(tmp_path, 1000), epochs=0.1)
    with pytest.raises(KeyboardInterrupt):
        nlptrials.run(many, out="run", callbacks=[Stop()])
    result = nlptrials.run(many, out="run")
    scores = {t["hyperparameters"]["pairs"]: t["metrics"]["accuracy"] for t in result["trials"]}
    assert scores["apart"] > scores["aligned"] > 0.6
    assert scores["apart"] > 0.8
    assert result["hyperparameters"]["pairs"] == "apart"
    assert nlptrials.load("run").predict([("my card", "my card")])[0]["label"] == "1"
    written = cli("init", many["data"]["train"], "data.test=null").out
    assert "tries `aligned`, `apart` and `together`" in written
    assert f"{INTENTS} and {ENTAILMENT}" in written
    assert "`apart` and `together`" in cli("check", write_config("many.yaml", many)).err
    assert "trials" not in nlptrials.run(changed(many, pairs="apart", epochs=0), out="one")


def test_one_model_of_many_pairs_is_fine_tuned_from_the_aligned_probe(offline, tmp_path):
    many = pairs_file(tmp_path, 1000)
    settings = planned(many, model_name_or_path=INTENTS).settings
    assert (settings.pairs, settings.probe, settings.epochs) == ("aligned", True, 3)
    for model, alone in ((INTENTS, {"epochs": 0}), (DISTILBERT, {"probe": True})):
        assert planned(many, model_name_or_path=model, **alone).settings.pairs == "apart"


def test_entities_start_from_the_probe_of_a_tagger(offline, tmp_path):
    few = {"data": {"train": write_conll(tmp_path / "few.conll", made_sentences(30))}}
    plan = planned(few)
    assert (plan.source.name, plan.settings.probe, folds_of(plan)) == (TAGGER, True, 3)
    assert not planned(few, model_name_or_path=DISTILBERT).settings.probe


def test_another_language_gets_its_own_model(bare):
    german = bare(topics(3, 10), text="Die Suppe ist nicht gut")
    assert planned(german).source.name == MULTILINGUAL
    assert planned(german, probe=False).source.name == MULTILINGUAL_DISTILBERT


@pytest.mark.parametrize(
    ("texts", "english"),
    [
        (["The café was closed when we came"], True),
        (["USB cable 2m black", "12345", "😀", "refund pls"], True),
        (["Le colis est arrivé cassé"], False),
        (["Посылка не пришла"], False),
        (["iPhone 包裹还没有到"], False),
        (["Kifurushi changu hakijafika bado na nimesubiri kwa wiki mbili"], False),
        (["Morutabana o ne a re bana ba a ithuta sentle mo sekolong gompieno."], False),
        (["My parcel never came"] * 7 + ["Het pakket is niet aangekomen"] * 3, False),
    ],
)
def test_english_is_told_from_other_languages(texts, english):
    assert is_english(texts) == english


def test_short_texts_leave_room_for_longer_ones_and_long_ones_keep_both_ends(bare):
    for words, length, truncation in ((5, 512, "head"), (600, 512, "head_tail")):
        plan = planned(bare(topics(2, 10), text="my " * words), model_name_or_path=DISTILBERT)
        assert (plan.encoder.max_length, plan.encoder.truncation) == (length, truncation)


@pytest.mark.parametrize(
    ("names", "used"),
    [(["lost_card", "refund"], True), (["class_1", "class_2"], False), (["yes", "no"], False)],
)
def test_names_are_rows_only_if_they_say_something(bare, names, used):
    assert planned(bare(dict.fromkeys(names, 10))).settings.names_as_rows == used


def test_rare_labels_are_weighted_unless_that_is_turned_off(bare):
    assert planned(bare({"spam": 30, "ham": 35})).label_weights is None
    rare = bare({"spam": 5, "ham": 60})
    assert planned(rare).settings.class_weights == "softened"
    ham, spam = planned(rare).label_weights
    assert spam / ham == pytest.approx((1 + 200 / 5) / (1 + 200 / 60))
    balanced = planned(rare, class_weights="balanced")
    assert balanced.label_weights.tolist() == pytest.approx([65 / 120, 65 / 10])
    assert planned(rare, class_weights=False).label_weights is None


def test_several_labels_a_row_are_balanced_in_full(bare):
    several = bare({"spam;urgent": 20, "ham": 20, "spam": 20})
    assert planned(several, {"kind": "multi_label"}).settings.class_weights == "balanced"


def test_several_labels_a_row_leave_their_probe_at_twice_the_rate(bare):
    several, kind = bare({"spam;urgent": 20, "ham": 20, "spam": 20}), {"kind": "multi_label"}
    assert planned(several, kind).settings.learning_rate == 1e-4
    assert planned(several, kind, learning_rate=2e-5).settings.learning_rate == 2e-5
    for other in ({"probe": False}, {"probe_scale": 1}, {"epochs": 0}):
        plan = planned(several, kind, **other)
        assert plan.settings.learning_rate == 5e-5 and "do nothing" not in str(plan.warnings)
    assert planned(bare({"spam": 30, "ham": 30})).settings.learning_rate == 5e-5


def test_pairs_with_several_labels_keep_the_usual_rate(offline, tmp_path):
    labels = ("spam;urgent", "ham", "spam")
    rows = [[f"where is my order {n}", f"it is on its way {n}", labels[n % 3]] for n in range(60)]
    config = {"data": {"train": str(save(tmp_path, [["a", "b", "label"], *rows]))}}
    data = {"text": ["a", "b"], "kind": "multi_label"}
    settings = planned(config, data, pairs="aligned").settings
    assert settings.probe_scale < 1 and settings.learning_rate == 5e-5


def test_only_a_length_or_a_part_that_needs_steps_fine_tunes_a_probe(bare):
    few = changed(bare(topics(3, 10)), model_name_or_path=DISTILBERT, probe=True)
    for setting in ({"epochs": 1}, {"num_training_steps": 3}, {"lora_rank": 2}):
        assert planned(few, **setting).schedule.steps > 0
    idle = planned(few, weight_decay=0.1, schedule="linear")
    assert idle.schedule.steps == 0 and "do nothing: weight_decay. " in idle.warnings[0]


def test_rows_too_few_for_folds_get_a_validation_share(bare):
    few = changed(bare({"spam": 2, "ham": 2}), epochs=0)
    assert folds_of(planned(few)) == 0
    with pytest.raises(nlptrials.UserError, match=r"data\.folds is 5"):
        planned(few, {"folds": 5})


def test_each_model_of_a_grid_gets_its_own_recipe_and_all_get_the_same_rows(bare):
    search = grid(bare(topics(3, 10)), model_name_or_path=[E5, INTENTS, DISTILBERT])
    result = nlptrials.run(search, out="grid")
    found = [(t["hyperparameters"].get("prefix"), t["steps"] > 0) for t in result["trials"]]
    assert found == [("query: ", True), (None, True), (None, True)]
    assert {trial["status"] for trial in result["trials"]} == {"completed"}
    assert "folds" not in result  # DistilBERT would have none by itself.


def test_a_grid_of_probes_fits_each_with_its_folds_in_one_go(bare):
    probes = changed(bare(topics(3, 10)), epochs=0)
    result = nlptrials.run(grid(probes, model_name_or_path=[E5, INTENTS]), out="grid")
    assert len(result["folds"]) == 5 and nlptrials.load("grid").predict("my order")
    assert nlptrials.run("grid/best.yaml", out="again")["metrics"] == result["metrics"]


def grid(config, **choices):
    ranges = {key: {"type": "categorical", "vals": values} for key, values in choices.items()}
    return changed(config, **ranges) | {"searcher": {"name": "grid"}}


def test_a_search_that_is_resumed_keeps_the_model_that_the_recipe_chose(bare):
    class Stop(nlptrials.Callback):
        def on_step(self, run, step, metrics):
            raise KeyboardInterrupt

    search = grid(bare(topics(3, 10)), epochs=[0, 1])
    with pytest.raises(KeyboardInterrupt):
        nlptrials.run(search, out="grid", callbacks=[Stop()])
    trials = nlptrials.run(search, out="grid")["trials"]
    assert [trial["status"] for trial in trials] == ["completed"] * 2
    assert {trial["hyperparameters"]["model_name_or_path"] for trial in trials} == {E5}
    for saved in ("best.yaml", "experiment.yaml"):
        assert prepare(load_experiment(Path("grid", saved)).trial({})).source.name.endswith(E5)


def test_a_trial_that_the_checks_did_not_try_is_still_scored_out_of_fold(bare):
    search = grid(bare(topics(3, 10)), epochs=[0, 1], max_seq_length=[128, 1024])
    nlptrials.run(search, out="grid")
    trained = RunFolder(Path("grid")).trial(3).result()
    assert trained.steps and len(trained.folds) == 5


def test_a_search_of_the_batch_size_fine_tunes_the_probe(bare):
    search = load_experiment(grid(bare(topics(3, 10)), global_batch_size=[8, 16]))
    assert [prepare(search.trial({"global_batch_size": n})).schedule.steps for n in (8, 16)] == [
        16,
        8,
    ]


def test_a_student_is_scored_on_the_rows_that_its_teacher_held_out(bare):
    few = bare(topics(3, 10))
    nlptrials.run(changed(few, model_name_or_path=E5, epochs=0), out="folded")
    with pytest.raises(nlptrials.UserError, match=r"train the teacher with data\.folds=false"):
        planned(few, teacher="folded", **LSTM)
    nlptrials.run(few, {"hyperparameters.model_name_or_path": E5, "data.folds": False}, out="big")
    assert folds_of(planned(few, teacher="big", **LSTM)) == 0


def test_a_paused_run_keeps_the_defaults_that_it_began_with(bare, monkeypatch):
    class Stop(nlptrials.Callback):
        def on_step(self, run, step, metrics):
            if step == 3:
                raise KeyboardInterrupt

    plain = changed(bare(topics(3, 10)), model_name_or_path=DISTILBERT, weight_decay=0.1)
    with pytest.raises(KeyboardInterrupt):
        nlptrials.run(plain, out="run", callbacks=[Stop()])
    monkeypatch.setattr("nlptrials.recipe.resolve.SMALL_BATCH", 8)
    with pytest.raises(nlptrials.UserError, match=r"config: hyperparameters\.weight_decay was 0"):
        nlptrials.run(changed(plain, weight_decay=None), out="run")
    assert nlptrials.run(plain, out="run")["hyperparameters"]["global_batch_size"] == 16


def uncommented(text):
    return yaml.safe_load(re.sub(r"(?m)^  # (\w+: )", r"  \1", text))


@pytest.mark.parametrize("counts", [topics(3, 10), {"spam": 80, "ham": 400}, topics(2, 2000)])
def test_init_shows_what_run_chooses_and_writes_none_of_it(cli, bare, counts):
    printed = cli("init", bare(counts)["data"]["train"]).out
    written, shown = yaml.safe_load(printed), uncommented(printed)
    assert not written["hyperparameters"] and not {"folds", "validation"} & set(written["data"])
    assert {"model_name_or_path", "epochs", "learning_rate"} <= set(shown["hyperparameters"])
    one, other = (planned(config).experiment for config in (written, shown))
    name = os.path.abspath(one.hyperparameters.model_name_or_path)
    assert one.with_settings({"model_name_or_path": name}).hyperparameters == other.hyperparameters
    assert one.data == other.data


def test_naming_another_model_in_inits_experiment_is_as_naming_it_to_init(cli, bare):
    file, named = bare(topics(3, 10))["data"]["train"], {"model_name_or_path": DISTILBERT}
    later = planned(cli("init", file, "--json").json, **named)
    printed = cli("init", file, f"hyperparameters.model_name_or_path={DISTILBERT}").out
    assert later.settings == planned(uncommented(printed)).settings
    assert (later.settings.prefix, later.settings.probe, later.schedule.steps) == (None, False, 20)


def test_the_yaml_says_why(cli, offline):
    printed = cli("init", SAMPLE).out
    assert "# In English" in printed and "# The probe is kept if it is better" in printed


def test_init_works_before_the_model_can_be_had(cli, offline, publish):
    done = cli("init", SAMPLE, "hyperparameters.model_name_or_path=org/private")
    assert yaml.safe_load(done.out)["hyperparameters"] == {"model_name_or_path": "org/private"}
    assert "cannot show what `run` will choose" in done.err


def test_a_models_prompt_stays_in_its_comment(cli, offline, tiny):
    prompts = {"prompts": {"classification": "a\n\nb\u2028entrypoint: x\x85c: d"}}
    as_sentence_encoder(tiny("bert"), "odd", config_sentence_transformers=prompts)
    document = yaml.safe_load(cli("init", SAMPLE, "hyperparameters.model_name_or_path=odd").out)
    assert document["hyperparameters"] == {"model_name_or_path": "odd"}


@pytest.mark.parametrize("kind", ["classification", "multi_label", "regression", "tiny"])
def test_what_init_writes_runs_unedited(cli, offline, kind):
    rows = sample_rows()[: 6 if kind == "tiny" else 40]
    label = {
        "multi_label": lambda row: row["label"] + ";long" * (len(row["text"]) > 80),
        "regression": lambda row: len(row["text"]) + 0.5,
        "tiny": lambda row: ["short", "long"][rows.index(row) % 2],
    }.get(kind, lambda row: row["label"])
    lone = [{"text": "a class of one row", "label": "rare"}] * (kind == "classification")
    write_csv("few.csv", [{"text": row["text"], "label": label(row)} for row in rows] + lone)
    assert cli("init", "few.csv", "--out", "few.yaml").code == 0
    result = cli("run", "few.yaml", "--out", "run", "--json").json
    assert result["steps"] and result["baselines"]["probe"]["metrics"]
    assert len(result["folds"]) == 3 and sum(result["rows"].values()) == len(rows + lone)
    assert "test_metrics" not in result


def test_only_a_file_without_folds_holds_out_a_test_share(cli, bare):
    def share(counts, *overrides):
        return cli("init", bare(counts)["data"]["train"], *overrides, "--json").json["data"]["test"]

    assert share(topics(3, 10)) is None and share(topics(3, 10), "data.test=0.2") == 0.2
    assert share(topics(2, 700)) == share(topics(3, 10), "data.folds=false") == 0.15


@pytest.mark.parametrize(
    ("kind", "rows", "has_folds"),
    [
        *(("texts", rows, rows < 1176) for rows in (1000, 1174, 1176)),
        *(("long texts", rows, rows < 1176) for rows in (1000, 1176)),
        *(("pairs", rows, rows < 1176) for rows in (880, 882, 1174, 1176)),
        *(("50 labels", rows, rows < 1500) for rows in (1250, 1450, 1500)),
    ],
)
def test_init_gives_folds_or_a_test_share_and_never_both(
    cli, bare, tmp_path, kind, rows, has_folds
):
    """Without its test share, a file of just over 1,000 rows would be under that limit."""
    labels, text = 50 if kind == "50 labels" else 2, "my order " * (60 if "long" in kind else 1)
    file = (
        pairs_file(tmp_path, rows)
        if kind == "pairs"
        else bare(topics(labels, rows // labels), text)
    )
    plan = check_space(load_experiment(cli("init", file["data"]["train"], "--json").json)).plan
    assert (folds_of(plan) > 0, plan.corpus.test is None) == (has_folds, has_folds)
    if has_folds:
        assert len(plan.corpus.train) == rows
        is_probe_alone = kind == "long texts" or (kind == "pairs" and rows < 882)
        assert (plan.schedule.steps == 0) == is_probe_alone


def test_an_earlier_runs_recipe_goes_on_with_a_new_label(offline):
    write_csv("old.csv", [row for row in sample_rows()[:60] if row["label"] != "billing"])
    nlptrials.run(changed({"data": {"train": "old.csv"}}, epochs=0), out="old")
    new = {"data": {"train": write_csv("new.csv", sample_rows()[:60])}}
    result = nlptrials.run(changed(new, model_name_or_path="old"), out="new")
    assert result["hyperparameters"]["probe"] and len(result["schema"]["labels"]) == 4


def test_a_bundle_resolves_as_its_experiment_does_under_the_names_that_it_gives(cli, bare, tiny):
    as_sentence_encoder(tiny("bert"), "mine", {"pooling_mode": "cls"})
    for number, model in enumerate((None, "mine")):
        config = changed(bare(topics(3, 10)), {"validation": 0.2}, model_name_or_path=model)
        assert cli("bundle", write_config("few.yaml", config), "--out", f"upload{number}").code == 0
        there = prepare(load_experiment(Path(f"upload{number}/experiment.yaml")), one_model=True)
        assert f"upload{number}" in there.source.name
        here, name = planned(config), {"model_name_or_path"}
        assert there.settings.model_dump(exclude=name) == here.settings.model_dump(exclude=name)


@pytest.mark.hub(E5)
def test_a_real_encoder_learns_the_tickets_from_eight_rows_of_each_label(tmp_path):
    rows = sample_rows()
    labels = {row["label"] for row in rows}
    few = [row for label in labels for row in [r for r in rows if r["label"] == label][:8]]
    data = {"train": write_csv(tmp_path / "few.csv", few)}
    data["test"] = write_csv(tmp_path / "test.csv", [row for row in rows if row not in few][:200])
    result = nlptrials.run({"data": data}, out=tmp_path / "run")
    ours, tfidf = result["test_metrics"], result["baselines"]["tfidf"]["test_metrics"]
    assert ours["accuracy"] > max(0.75, tfidf["accuracy"] + 0.1)


def test_a_benchmark_with_no_dev_set_does_not_pick_its_model_on_the_test_set(
    benchmarks, tiny, tmp_path, cli
):
    config = {"data": {"task": "imdb"}, "hyperparameters": {"model_name_or_path": tiny("bert")}}
    (tmp_path / "imdb.yaml").write_text(json.dumps(config))
    rows = cli("check", tmp_path / "imdb.yaml", "--json").json["rows"]
    assert rows == {"train": 36, "validation": 4, "test": 20}
