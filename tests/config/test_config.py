import re

import pytest

from nlptrials import UserError
from nlptrials.config.data import DataConfig
from nlptrials.config.document import dump_document, read_document
from nlptrials.config.experiment import ENTRYPOINT, IMAGE, load_experiment
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.models.transformer import TransformerSource
from nlptrials.recipe.plan import prepare
from support.tiny import ROOT

YAML = "data:\n  task: mrpc\nhyperparameters:\n  learning_rate: 2e-5\nname: café\n"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("hyperparameters.learning_rat=1", "Did you mean learning_rate?"),
        ("data.lable=x", "Did you mean label?"),
        ("epochs=2", "Did you mean hyperparameters.epochs?"),
        ("hyperparameters.epochs=-1", "hyperparameters.epochs is -1"),
        ("hyperparameters.epochs=true", "hyperparameters.epochs is True"),
        ("hyperparameters.learning_rate=.nan", "finite"),
        ("hyperparameters.schedule=step", "'cosine'"),
        ("hyperparameters", "is not an override"),
        ("optimizations.aggregation_frequency=4", "gradient_accumulation_steps"),
        ("searcher.metric=accuracy", "Set searcher.smaller_is_better: false"),
        ("searcher={metric: loss, smaller_is_better: false}", "smaller_is_better: true"),
        ("searcher.metric=pearson", "does not report"),
        ("hyperparameters.model_type=roberta", "is a bert model"),
        ("hyperparameters.hidden_size=8", "sets up a new BiLSTM"),
        ("hyperparameters.class_weights={biling: 2}", "Did you mean billing?"),
    ],
)
def test_a_mistake_is_refused_with_its_fix_before_weights_load(
    config, monkeypatch, override, message
):
    monkeypatch.setattr(TransformerSource, "build", lambda *_: pytest.fail("weights were loaded"))
    with pytest.raises(UserError, match=re.escape(message)):
        prepare(load_experiment(config, [override]))


def test_roberta_is_refused_514_tokens_and_told_512(tiny, config):
    changes = {"hyperparameters.model_name_or_path": tiny("roberta")}
    prepare(load_experiment(config, changes | {"hyperparameters.max_seq_length": 512}))
    with pytest.raises(UserError, match="at most 512 tokens"):
        prepare(load_experiment(config, changes | {"hyperparameters.max_seq_length": 514}))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_yaml_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "a.yaml").write_bytes(YAML.replace("\n", newline).encode(encoding))
    experiment = load_experiment(tmp_path / "a.yaml")
    assert (experiment.hyperparameters.learning_rate, experiment.document["name"]) == (2e-5, "café")


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (YAML + "data:\n  task: rte\n", "line 6 sets data again"),
        ("data:\n\ttask: mrpc\n", "line 2"),
        ("data: !!python/object/apply:os.getcwd []\n", "not valid YAML"),
        ("data: " + "[" * 5000, "levels deep"),
        (BOMB, "expands past"),
        ("data: &loop [*loop]\n", "expands past"),
        ("#" * (2 << 20), "over 1 MiB"),
        ("text,label\n", "not an experiment"),
    ],
    ids=range(8),
)
def test_a_broken_or_hostile_yaml_is_refused(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_experiment(tmp_path / "a.yaml")


def test_text_that_looks_like_another_type_survives_a_round_trip(tmp_path):
    document = {"labels": ["1e5", "007", "no", "2024-01-02", "null", "a: b"], "rate": 2e-5}
    (tmp_path / "a.yaml").write_text(dump_document(document))
    assert read_document(tmp_path / "a.yaml") == document


def test_a_path_is_looked_for_beside_the_config_then_in_the_working_directory(
    tmp_path, monkeypatch
):
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs/a.yaml").write_text("data: {train: both.csv, test: here.csv}")
    for name in ("configs/both.csv", "both.csv", "here.csv"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    data = load_experiment("configs/a.yaml").data
    assert (data.train, data.test) == (f"{tmp_path}/configs/both.csv", f"{tmp_path}/here.csv")


def test_steps_win_over_epochs_and_determineds_periods_are_honoured(config):
    changes = ["hyperparameters.num_training_steps=30", "hyperparameters.num_warmup_steps=7"]
    changes += ["min_validation_period={records: 256}", "min_checkpoint_period={epochs: 2}"]
    schedule = prepare(load_experiment(config, changes)).schedule
    assert (schedule.steps, schedule.warmup_steps) == (30, 7)
    assert [step for step in range(1, 31) if step in schedule.validations] == [8, 16, 24, 30]
    assert [step for step in range(1, 31) if step in schedule.checkpoints] == [24]


@pytest.mark.parametrize(
    "path", sorted((ROOT / "experiments").glob("*.yaml")), ids=lambda p: p.stem
)
def test_every_shipped_yaml_can_start_on_a_cluster(path):
    document = read_document(path)
    assert (document["entrypoint"], document["environment"]["image"]) == (ENTRYPOINT, IMAGE)
    assert document["checkpoint_storage"]["save_trial_best"] == 1


def test_the_manual_names_every_key_and_no_other():
    page = (ROOT / "docs/configuration.md").read_text()
    table = page[page.index("## Hyperparameters") : page.index("## Determined")]
    cells = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", " ".join(cells))) == set(Hyperparameters.model_fields)
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    missing = [
        key for key in DataConfig.model_fields if not re.search(rf"`(data\.)?{key}\b", manual)
    ]
    assert not missing


def test_a_data_file_and_a_bare_list_are_pointed_to_the_right_form():
    with pytest.raises(UserError, match="nlptrials init"):
        load_experiment(ROOT / "data/sample/tickets.csv")
    with pytest.raises(UserError, match="type: categorical"):
        load_experiment(ROOT / "experiments/mrpc.yaml", {"hyperparameters.seed": [1, 2]})


def test_a_no_break_space_that_breaks_the_yaml_is_named(tmp_path):
    path = tmp_path / "a.yaml"
    path.write_text("name:\u00a0a\ndata:\n  task: mrpc\n", encoding="utf-8")
    with pytest.raises(UserError, match="no-break spaces"):
        read_document(path)
