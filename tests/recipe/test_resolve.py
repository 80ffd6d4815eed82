"""Two properties of the recipe, over drawn files, models and settings."""

import json
import os
import shutil
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from nlptrials import UserError
from nlptrials.config.experiment import FAMILY_KEYS, load_experiment
from nlptrials.data.corpus import read_dataset
from nlptrials.io.cache import Cache
from nlptrials.recipe import resolve as rules
from nlptrials.recipe.facts import DataFacts
from nlptrials.recipe.pairs import ENTAILMENT_MODEL
from nlptrials.recipe.plan import prepare
from nlptrials.recipe.start import Start
from nlptrials.search.space import check_space
from nlptrials.training.determined.contexts import cluster_trial
from support.tagged import made_sentences, write_conll
from support.tiny import ROOT, as_sentence_encoder, write_csv
from support.training import changed

SEEDED = {"derandomize": True, "deadline": None, "suppress_health_check": list(HealthCheck)}
MODELS = [None, rules.GENERAL_ENCODER, "cls", "plain"]
SETTINGS = {
    "model_name_or_path": MODELS[1:],
    "probe": [True, False, "auto"],
    "pooling": ["first", "mean"],
    "pairs": ["together", "apart", "aligned"],
    "epochs": [0, 1],
    "num_training_steps": [5],
    "global_batch_size": [4, 64],
    "learning_rate": [1e-3],
    "weight_decay": [0.1],
    "probe_scale": [1, 0.5],
    "max_seq_length": [16],
    "prefix": ["", "my "],
    "class_weights": [False, "softened", "balanced"],
    "names_as_rows": [False],
    "calibrate": [False],
    "lora_rank": [2],
    "head": ["mean", "default"],
    "model_type": ["lstm"],
}


def some_settings(most):
    pairs = [(key, value) for key, values in SETTINGS.items() for value in values]
    return st.lists(st.sampled_from(pairs), max_size=most).map(dict)


@pytest.fixture(scope="module")
def folder(tiny, tmp_path_factory):
    """It holds the files, and each default model under its hub name."""
    root = tmp_path_factory.mktemp("recipe")
    for name in (rules.GENERAL_ENCODER, rules.INTENT_ENCODER, rules.MULTILINGUAL_ENCODER):
        as_sentence_encoder(tiny("bert"), root / name)
    own = {"sentence_bert_config": {"max_seq_length": 24}}
    as_sentence_encoder(tiny("bert"), root / "cls", {"pooling_mode": "cls"}, **own)
    for name in ("plain", "distilbert/distilbert-base-uncased", rules.MULTILINGUAL_MODEL):
        shutil.copytree(tiny("distilbert"), root / name)

    def write(name, rows, label, text="where is my order"):
        write_csv(root / name, [{"text": f"{text} {n}", "label": label(n)} for n in range(rows)])

    write("scarce.csv", 40, lambda n: ["lost_card", "refund"][n % 2])
    write("few.csv", 220, lambda n: ["spam", "ham"][n % 8 > 0])
    write("intents.csv", 240, lambda n: f"topic_{chr(97 + n % 20)}{chr(97 + n // 20 % 6)}")
    write("large.csv", 450, lambda n: ["spam", "ham"][n % 2])
    write("long.csv", 40, lambda n: n + 0.5, "Die Suppe ist nicht gut. " * 30)
    write("several.csv", 40, lambda n: ["spam;ham", "ham", "spam"][n % 3])
    shutil.copytree(tiny("bert", ("O", "B-PER", "I-PER"), tags=True), root / rules.TAGGER)
    pairs = [{"text": f"my order {n}", "pair": "is late", "label": n % 2} for n in range(450)]
    write_csv(root / "pairs.csv", pairs[:40])
    write_csv(root / "many_pairs.csv", pairs)
    entailed = [row | {"label": ["entailment", "neutral"][row["label"]]} for row in pairs]
    write_csv(root / "entailment.csv", entailed)
    shutil.copytree(tiny("roberta", ("entailment", "neutral")), root / ENTAILMENT_MODEL)
    write_conll(root / "tags.conll", made_sentences(30))
    return root


FILES = [
    "scarce.csv",
    "few.csv",
    "intents.csv",
    "large.csv",
    "long.csv",
    "several.csv",
    "tags.conll",
    "pairs.csv",
    "many_pairs.csv",
    "entailment.csv",
]


@pytest.fixture
def experiment(folder, monkeypatch):
    monkeypatch.chdir(folder)
    for limit in ("SCARCE_ROWS", "SMALL_FILE_ROWS"):  # So that a large file is quick to read.
        monkeypatch.setattr(rules, limit, 300)
    monkeypatch.setattr("nlptrials.recipe.pairs.ROWS_TO_FINE_TUNE", 300)
    monkeypatch.setattr(DataFacts, "english", property(lambda self: "order" in self.texts[0][0]))

    def config(file, asked):
        plugged = {"plugins": [str(ROOT / "examples/parts.py")]}
        return changed({"data": {"train": file}}, **plugged | asked)

    return config


@pytest.mark.parametrize("file", FILES)
@settings(max_examples=8, **SEEDED)
@given(asked=some_settings(3))
def test_writing_any_defaults_value_changes_nothing(experiment, file, asked):
    config, cache = experiment(file, asked), Cache.open()
    dataset = read_dataset(load_experiment(config).data, cache)

    def resolved(data=(), **written):
        trial = load_experiment(changed(config, data, **written))
        facts = DataFacts.of(dataset, trial)
        model = Start.of(trial.hyperparameters, facts).facts(trial.hyperparameters, facts, cache)
        recipe = rules.resolve(trial, model, facts)
        name = model.name and os.path.abspath(model.name)
        return recipe.settings.model_dump() | {"model_name_or_path": name}, recipe.folds

    try:
        plan = prepare(load_experiment(config), dataset=dataset)
    except UserError:
        assume(False)
    expected, defaults = resolved(), plan.settings.given()
    if "model_name_or_path" not in asked:
        del defaults["model_type"]  # By itself, it asks for its family's base model.
    for key, value in defaults.items():
        if key not in asked and key not in plan.source.chosen:
            assert resolved(**{key: value}) == expected, key
    for key in ("folds", "validation"):
        assert resolved({key: getattr(plan.experiment.data, key)}) == expected, key
    again = prepare(load_experiment(plan.experiment.to_document()), dataset=dataset)
    name = {"model_name_or_path"}  # It has become a path.
    assert again.settings.model_dump(exclude=name) == plan.settings.model_dump(exclude=name)
    assert (again.schedule.steps, again.digests()) == (plan.schedule.steps, plan.digests())


OTHER_VALUES = {
    **{key: values[-1] for key, values in SETTINGS.items()},
    "truncation": "windows",
    "seed": 3,
    "dropout": 0.2,
    "schedule": "cosine",
    "patience": 2,
    "target_precision": 0.9,
    "group_by_length": True,
    "validation_interval": 7,
}


@pytest.mark.parametrize("file", ["scarce.csv", "large.csv"])
def test_only_a_deciding_key_changes_the_default_of_another(experiment, file):
    """A search stores the defaults that its trials share, and goes by those two lists."""
    config = experiment(file, {})
    before = prepare(load_experiment(config)).settings.given()
    for key, value in OTHER_VALUES.items():
        if key in FAMILY_KEYS:
            continue
        after = prepare(load_experiment(changed(config, **{key: value}))).settings.given()
        others = {name for name in before | after if before.get(name) != after.get(name)} - {key}
        assert others <= (
            {*rules.CHOSEN_KEYS, "model_type"} if key in rules.DECIDING_KEYS else set()
        )


def as_a_master_gives_it(config, values):
    """A master wraps each constant, and writes 1.0 as 1."""
    written = {key: value for key, value in config["hyperparameters"].items() if value is not None}
    wrapped = {
        key: value if isinstance(value, dict) else {"type": "const", "val": value}
        for key, value in written.items()
    }
    whole = json.dumps([config | {"hyperparameters": wrapped}, written | values])
    held, drawn = json.loads(whole, parse_float=lambda x: int(f) if (f := float(x)) % 1 == 0 else f)
    trial = SimpleNamespace(_config=held, hparams=drawn)
    return cluster_trial(SimpleNamespace(trial=trial, latest_checkpoint=None))[0]


SEARCHED = {
    "model_name_or_path": MODELS[1:],
    "probe": [True, False],
    "learning_rate": [1e-4, 1e-3],
    "epochs": [0.0, 2.0],
    "seed": [0, 1],
}


@settings(max_examples=40, **SEEDED)
@given(
    file=st.sampled_from(FILES),
    asked=some_settings(2),
    searched=st.sampled_from(list(SEARCHED)),
    validation=st.sampled_from([None, 0.2]),
)
def test_a_trial_resolves_alike_locally_and_as_a_masters(
    experiment, file, asked, searched, validation
):
    choices = {searched: {"type": "categorical", "vals": SEARCHED[searched]}}
    config = changed(experiment(file, asked | choices), {"validation": validation})
    config["searcher"] = {"name": "grid"}
    try:
        search = check_space(load_experiment(config)).experiment
        trials = [prepare(search.trial({searched: v})) for v in search.space[searched].vals]
    except UserError:
        assume(False)
    for value, local in zip(SEARCHED[searched], trials, strict=True):
        theirs = prepare(as_a_master_gives_it(config, {searched: value}), one_model=True)
        assert theirs.settings == local.settings
        assert theirs.encoder.digest == local.encoder.digest
        if not local.corpus.folds:  # A master's trial is one model, and holds out a share instead.
            assert (theirs.digests(), theirs.schedule) == (local.digests(), local.schedule)
