"""`collect`, against a real master's recorded replies. The checkpoint is a tiny local run's."""

import json
import shutil

import pytest
from torch.utils._pytree import tree_leaves

import nlptrials
from nlptrials.config.document import read_document
from nlptrials.recipe.plan import Plan
from nlptrials.search import collect as collecting
from support.made_up import MRPC, write
from support.replay import recording, replaying
from support.tiny import SAMPLE
from support.training import changed, fit, last_checkpoint

IDS = {"asha": 21, "seeds": 18, "mixed": 42}


@pytest.fixture
def collect(cli, tmp_path, monkeypatch):
    for name, value in (("DET_USER", "determined"), ("DET_PASS", "Any password 1")):
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("DET_DEBUG_CONFIG_PATH", str(tmp_path / "det"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def run(name, trained, *more, replies=None, number=None):
        checkpoint, overrides = trained
        with replaying(replies or recording(name), checkpoint) as master:
            where = ("-m", master.url, "--out", tmp_path / "out", "--json")
            done = cli("collect", number or IDS[name], *where, *overrides, *more)
        done.downloads = master.downloads
        return done

    return run


@pytest.fixture(scope="module")
def on_mrpc(tmp_path_factory, tiny):
    """A checkpoint, and the overrides that say where its inputs are."""
    folder = tmp_path_factory.mktemp("on_mrpc")
    overrides = [f"data.path_to_mrpc={write(folder / 'mrpc', MRPC)}"]
    overrides += [f"hyperparameters.model_name_or_path={tiny('bert')}"]
    config = {"data": {"task": "mrpc"}, "hyperparameters": {"num_training_steps": 3}}
    nlptrials.run(config, overrides, folder / "run")
    return last_checkpoint(folder / "run"), overrides


def reply_to(replies, ending):
    return next(reply for reply in replies if reply["path"].endswith(ending))["lines"][0]


def test_a_folder_that_is_filled_while_the_master_answers_is_kept(collect, tmp_path, monkeypatch):
    read_experiment, theirs = collecting.read_experiment, tmp_path / "out" / "notes.txt"

    def slowly(*arguments):
        theirs.parent.mkdir()
        theirs.write_text("the user's")
        return read_experiment(*arguments)

    monkeypatch.setattr(collecting, "read_experiment", slowly)
    done = collect("asha", (tmp_path / "no checkpoint", []))
    assert theirs.read_text() == "the user's"
    assert done.code == 2 and "is in use" in done.err


def test_a_bundled_search_becomes_a_folder_that_every_command_takes(collect, cli, config, tmp_path):
    config = changed(config, {"test": 0.1, "max_train_rows": 64}, epochs=None, num_training_steps=2)
    local = nlptrials.run(config, out=tmp_path / "local")
    checkpoint = last_checkpoint(tmp_path / "local")
    (checkpoint / "code" / "data").mkdir(parents=True)
    shutil.copy(SAMPLE, checkpoint / "code" / "data" / "rows.csv")
    replies = recording("asha")
    recorded = reply_to(replies, "experiments/21")["experiment"]["config"]
    recorded["data"] = config["data"] | {"train": "data/rows.csv"}
    recorded["environment"]["environment_variables"]["cpu"].append("HF_TOKEN=a-secret")
    model = f"hyperparameters.model_name_or_path={config['hyperparameters']['model_name_or_path']}"

    result, out = collect("asha", (checkpoint, [model]), replies=replies).json, tmp_path / "out"
    trials = result["trials"]
    assert trials[result["search"]["best_trial"] - 1]["determined_id"] == 80
    assert (result["status"], result["search"]["steps"]) == ("completed", 1568)
    assert (result["best_step"], round(result["metrics"]["accuracy"], 4)) == (345, 0.7377)
    assert [t["determined_id"] for t in trials if t["status"] == "completed"] == [78, 80, 83]
    assert {t["steps"] for t in trials if t["status"] == "stopped"} == {21, 86}
    assert any("21 batches, 13 of 16 trials tie" in warning for warning in result["warnings"])
    assert result["test_metrics"] == local["test_metrics"]
    for trial in trials:
        curve = json.loads((out / "trials" / str(trial["number"]) / "result.json").read_text())
        assert curve["history"][-1]["step"] == trial["steps"]
    assert (out / "report.html").read_text().count("stopped at step") >= 13
    assert not any(b"a-secret" in file.read_bytes() for file in out.glob("*.*"))
    best = read_document(out / "best.yaml")
    assert best["data"]["train"] == str(out / "context" / "data" / "rows.csv")
    assert best["hyperparameters"]["learning_rate"] == result["hyperparameters"]["learning_rate"]

    assert cli("check", out / "best.yaml").code == 0
    predicted = [cli("predict", run, "--text", "Refund me") for run in (out, tmp_path / "local")]
    assert predicted[0].code == 0 and predicted[0].out == predicted[1].out
    assert cli("compare", tmp_path / "local", out, "--json").json["runs"][1]["difference"] == 0
    assert cli("export", out, "--format", "onnx", "--out", tmp_path / "onnx").code == 0
    assert "collected from Determined" in cli("run", out / "best.yaml", "--out", out).err


def test_seeds_are_summarised_and_each_has_its_predictions(collect, on_mrpc, tmp_path):
    done = collect("seeds", on_mrpc)
    seeds = done.json["seeds"]
    assert seeds["mean"]["accuracy"] == pytest.approx((0.7402 + 0.7279 + 0.7181) / 3, abs=1e-4)
    assert done.json["best_step"] == 80 and len(set(done.downloads)) == 3
    assert done.json["hyperparameters"]["class_weights"] == {"not_equivalent": 1.5}
    assert len(list((tmp_path / "out").glob("trials/*/predictions.jsonl"))) == 3


def test_a_paused_experiment_gives_its_best_model_so_far(collect, on_mrpc):
    result = collect("mixed", on_mrpc).json
    states = [(trial["status"], trial["steps"]) for trial in result["trials"]]
    assert states == [("completed", 120), ("failed", 3), ("running", 58)]
    assert result["trials"][1]["error"].startswith("The loss is nan at step 3")
    assert result["status"] == "stopped" and "is paused" in result["warnings"][-1]
    again = collect("mixed", on_mrpc)
    assert again.code == 2 and "Name a new folder" in again.err


def test_a_single_trial_gives_a_single_runs_folder(collect, on_mrpc, tmp_path):
    replies = recording("seeds")
    del reply_to(replies, "18/trials")["trials"][1:]
    single = ("searcher.name=single", "hyperparameters.seed=0")
    result = collect("seeds", on_mrpc, *single, replies=replies).json
    assert "search" not in result and round(result["metrics"]["accuracy"], 4) == 0.7279
    assert (tmp_path / "out" / "model").is_dir() and not (tmp_path / "out" / "trials").exists()


def as_recorded(config, local):
    """The recording of one trial, with a local run's config and validations."""
    replies = recording("seeds")
    recorded = reply_to(replies, "experiments/18")["experiment"]["config"]
    recorded |= config | {"searcher": recorded["searcher"] | {"name": "single"}}
    trials = reply_to(replies, "18/trials")["trials"]
    trials[:] = [trials[0] | {"hparams": config["hyperparameters"]}]
    for reply in replies:
        if "group" in reply["query"]:
            reports = reply["lines"][0]["result"]["metrics"]
            validations = local["history"] if reply["query"]["group"] == "validation" else []
            reports[:] = [
                reports[0]
                | {"totalBatches": v["step"], "metrics": {"validation_metrics": v["metrics"]}}
                for v in validations
            ]
    for checkpoint in reply_to(replies, "/checkpoints")["checkpoints"]:
        checkpoint["metadata"]["steps_completed"] = local["best_step"]
    return replies


@pytest.mark.parametrize(
    ("test", "settings"), [(None, {}), (0.1, {"probe": True, "epochs": 0}), (0.1, {"lora_rank": 2})]
)
def test_a_collected_trial_has_the_local_runs_model_and_figures(
    collect, config, tmp_path, monkeypatch, test, settings
):
    confident = {"calibrate": True, "target_precision": 0.1}
    config = changed(config, {"max_train_rows": 64, "test": test}, **confident, **settings)
    local = nlptrials.run(config, out=tmp_path / "local")
    with monkeypatch.context() as as_on_a_master:  # There, a probe alone has a checkpoint too.
        as_on_a_master.setattr(Plan, "is_probe_alone", False)
        fit(config, tmp_path / "trial")
    trained = last_checkpoint(tmp_path / "trial"), ()
    result = collect("seeds", trained, replies=as_recorded(config, local)).json
    for key in ("best_step", "metrics", "intervals", "confidence"):
        assert numbers(result[key]) == pytest.approx(numbers(local[key]), abs=1e-4), key
    assert result["confidence"]["temperature"] and result["confidence"]["coverage"]
    ours, theirs = (tmp_path / run / "model" / "model.safetensors" for run in ("out", "local"))
    assert ours.read_bytes() == theirs.read_bytes()


def numbers(value):
    return tree_leaves(json.loads(json.dumps(value, sort_keys=True)))


def test_what_cannot_be_collected_is_named_and_leaves_no_folder(collect, on_mrpc, tmp_path):
    deleted, plugged, locked = (recording("mixed") for _ in range(3))
    reply_to(deleted, "/checkpoints")["checkpoints"].clear()
    reply_to(plugged, "experiments/42")["experiment"]["config"]["hyperparameters"]["plugins"] = [
        "theirs.py"
    ]
    next(reply for reply in locked if reply["path"].endswith("/42"))["status"] = 401
    for message, done in {
        "has no experiment 9999": collect("mixed", on_mrpc, number=9999),
        "det user login": collect("mixed", on_mrpc, replies=locked),
        "save_trial_best": collect("mixed", on_mrpc, replies=deleted),
        "with --plugin": collect("mixed", on_mrpc, replies=plugged),
        "not what the experiment trained on": collect("mixed", on_mrpc, "data.max_train_rows=2"),
    }.items():
        assert done.code == 2 and message in done.err
    assert not (tmp_path / "out").exists()


def test_no_master_is_assumed(cli, tmp_path, monkeypatch):
    monkeypatch.delenv("DET_MASTER", raising=False)
    monkeypatch.setattr("determined.experimental.client.Determined", None)
    assert "--master URL or DET_MASTER" in cli("collect", 1, "--out", tmp_path / "out").err
