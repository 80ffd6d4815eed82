"""No command overwrites or deletes what its user cannot make again."""

import io
import json
import shutil
from pathlib import Path

import pytest

import nlptrials
from nlptrials.data.examples import Examples
from nlptrials.inference import streaming
from support.full_disk import no_file_over
from support.saved import save
from support.tiny import sample_rows, write_csv
from support.training import changed, last_checkpoint, write_config

RELEASED = Path(__file__).parents[1] / "format_1"


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny):
    """A folder with own.csv, held.csv, own.yaml and the finished `run`. Tests change none."""
    folder = tmp_path_factory.mktemp("trained")
    data = {
        "train": write_csv(folder / "own.csv", sample_rows()[::7]),
        "validation": write_csv(folder / "held.csv", sample_rows()[1::21]),
    }
    settings = {"model_name_or_path": tiny("bert"), "epochs": 1, "precision": "fp32"}
    config = write_config(folder / "own.yaml", {"data": data, "hyperparameters": settings})
    nlptrials.run(config, out=folder / "run")
    return folder


@pytest.fixture
def home(tmp_path, monkeypatch, trained):
    """A copy of it, which is the home folder and the working folder."""
    home = shutil.copytree(trained, tmp_path / "home")
    save(home, "text\nmy order is late\n", "new.csv")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(home)
    return home


def refusal(cli, *arguments, out):
    before = Path(out).read_bytes()
    done = cli(*arguments, "--out", out)
    assert done.code == 2 and Path(out).read_bytes() == before
    return done.err


@pytest.mark.parametrize("file", ["own.csv", "held.csv"])
def test_predict_refuses_the_models_data_wherever_the_model_is(cli, home, trained, file):
    shutil.copytree("run/model", "copied")
    assert cli("export", "copied", "--format", "transformers", "--out", "exported").code == 0
    for model in ("run", "run/model", last_checkpoint("run"), "copied", "exported"):
        for out in (trained / file, file):  # Where it was, and where it has moved with the run.
            assert "the model's data" in refusal(cli, "predict", model, "new.csv", out=out)


@pytest.mark.parametrize("family", ["bert", "lstm"])
def test_predict_refuses_the_data_of_a_released_run(cli, home, family):
    run = shutil.copytree(RELEASED / family, home / "released")
    write_config(run / "experiment.yaml", {"data": {"train": str(home / "own.csv")}})
    assert "the model's data" in refusal(cli, "predict", run, "new.csv", out="own.csv")


def test_predict_refuses_a_runs_files_and_may_write_beside_them(cli, home):
    shutil.copytree("run/model", "copied")
    for out in ("run/predictions.jsonl", "run/result.json", "run/model/config.json"):
        assert "a file of the run" in refusal(cli, "predict", "copied", "new.csv", out=out)
    own = "copied/tokenizer.json"
    assert "a file of the model" in refusal(cli, "predict", "copied", "new.csv", out=own)
    for _ in range(2):
        assert cli("predict", "run", "new.csv", "--out", "run/mine.csv").code == 0


def test_predict_refuses_the_file_of_label_names(cli, home):
    rows = [{"text": row["text"], "label": n % 2} for n, row in enumerate(sample_rows()[:20])]
    save(home, "early\nlate\n", "names.csv")
    data = {"train": write_csv("numbers.csv", rows), "validation": 0.2, "label_names": "names.csv"}
    nlptrials.run("own.yaml", {f"data.{key}": value for key, value in data.items()}, out="named")
    assert "the model's data" in refusal(cli, "predict", "named", "new.csv", out="names.csv")


def test_predict_refuses_a_read_only_file(cli, home):
    save(home, "earlier", "o.csv").chmod(0o444)
    assert "read-only" in refusal(cli, "predict", "run", "new.csv", out="o.csv")


def test_predict_refuses_its_input_however_it_is_given(cli, home, monkeypatch):
    assert "the input itself" in refusal(cli, "predict", "run", "~/new.csv", out="new.csv")
    with open("new.csv") as file:
        monkeypatch.setattr("sys.stdin", file)
        assert "the input itself" in refusal(cli, "predict", "run", "-", out="new.csv")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"a text\n")))
    assert cli("predict", "run", "-", "--out", "new.csv").code == 0


def test_a_submission_does_not_replace_the_benchmarks_own_file(cli, tiny, home, monkeypatch):
    monkeypatch.setattr(streaming, "load_test", lambda *_: {"CoLA.tsv": Examples.of(["a"])})
    (home / "data/CoLA").mkdir(parents=True)
    out = save(home, "index\tsentence\n0\ta\n", "data/CoLA/test.tsv")
    command = ("predict", tiny("bert", ("0", "1")), "--task", "cola")
    assert "among the files of CoLA" in refusal(cli, *command, out=out)
    assert cli(*command, "--out", "~/glue").code == 0 and (home / "glue/CoLA.tsv").exists()


def test_a_failure_leaves_a_symlinks_target_as_it_was(cli, home):
    Path("link.xlsx").symlink_to(save(home, "earlier", "target.xlsx"))
    long = save(home, "text\n" + "word " * 7000, "long.csv")
    assert "32,767" in refusal(cli, "predict", "run", long, out="link.xlsx")


def test_a_run_removes_only_its_own_drafts(cli, home):
    theirs = [home / "run/.thesis.partial", home / "run/.photos.20240101.partial"]
    ours = [home / "run/.model.0123abcd.partial", home / "run/.model.0123abcd.old.partial"]
    for folder in (*theirs, *ours):
        folder.mkdir()
    assert cli("run", "own.yaml", "--out", "run").code == 0
    assert sorted(home.glob("run/.*.partial")) == sorted(theirs)


@pytest.mark.parametrize("form", ["torchscript", "pt2", "transformers"])
def test_an_export_with_no_room_says_so_and_leaves_nothing(cli, home, form):
    (home / "exports/.small.0123abcd.partial").mkdir(parents=True)  # A killed export's.
    with no_file_over(50_000):
        done = cli("export", "run", "--format", form, "--out", "exports/small")
    assert done.code == 1 and "Could not write exports/small" in done.err
    assert not list(Path("exports").iterdir())


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("command", "path"),
    [("predict run new.csv --out o.xlsx", "o.xlsx"), ("run own.yaml --out again", "/cache")],
)
def test_a_command_with_no_room_names_the_path(cli, home, monkeypatch, command, path):
    assert cli("predict", "run", "new.csv").code == 0  # So that it has timed its kernels.
    if path == "/cache":
        monkeypatch.setenv("NLPTRIALS_CACHE", str(home / "cache"))
    with no_file_over(3000):
        done = cli(*command.split())
    assert done.code == 1 and f"{path}: File too large" in done.err
    assert cli(*command.split()).code == 0


@pytest.mark.parametrize("file", ["model.safetensors", "tokenizer.json"])
def test_a_probe_with_no_room_for_its_model_says_so(cli, home, tiny, file):
    model = Path(tiny("bert", hidden_size=2, intermediate_size=2, max_position_embeddings=64))
    settings = {"probe": "true", "epochs": 0, "max_seq_length": 64, "model_name_or_path": model}
    command = ["run", "own.yaml", *(f"hyperparameters.{k}={v}" for k, v in settings.items())]
    assert cli(*command, "--out", "roomy").code == 0
    with no_file_over(Path("roomy/model", file).stat().st_size - 1):
        full = cli(*command, "--out", "full")
    assert full.code == 1 and "full/model: File too large. Free some space" in full.err
    assert cli(*command, "--out", "full").code == 0


@pytest.mark.parametrize("name", ["model/model.safetensors", "predictions.jsonl"])
def test_what_was_deleted_is_published_again_from_the_checkpoint(cli, home, trained, name):
    shutil.rmtree("run/model")
    Path("run/predictions.jsonl").unlink()
    assert cli("run", "own.yaml", "--out", "run").code == 0
    assert (home / "run" / name).read_bytes() == (trained / "run" / name).read_bytes()


@pytest.mark.parametrize("checkpoint", ["deleted", "of a later step"])
def test_a_run_says_when_it_cannot_publish_its_model_again(cli, home, checkpoint):
    shutil.rmtree("run/model")
    if checkpoint == "deleted":
        shutil.rmtree("run/checkpoints")
    else:
        result = json.loads(Path("run/result.json").read_text())
        Path("run/result.json").write_text(json.dumps(result | {"best_step": result["steps"] - 1}))
    done = cli("run", "own.yaml", "--out", "run")
    assert done.code == 2 and "no checkpoint holds the best model" in done.err


def test_a_search_whose_model_was_deleted_names_the_command_that_makes_it(cli, home, config):
    seeds = {"type": "categorical", "vals": [0, 1]}
    search = changed(config, {"max_train_rows": 8}, seed=seeds) | {"searcher": {"name": "grid"}}
    nlptrials.run(write_config("search.yaml", search), out="search")
    Path("search/model").rename("kept")
    done = cli("run", "search.yaml", "--out", "search")
    assert done.code == 2 and cli(*done.err.split("nlptrials ")[-1].split()).code == 0
    weights = [Path(folder, "model.safetensors") for folder in ("kept", "runs/best/model")]
    assert weights[0].read_bytes() == weights[1].read_bytes()


def test_a_finished_run_says_what_deleting_its_checkpoint_frees(cli, home):
    size = sum(file.stat().st_size for file in home.glob("run/checkpoints/**/*") if file.is_file())
    command = ("run", "own.yaml", "--out", "run")
    assert f"run/checkpoints can be deleted: {size / 1e6:.1f} MB" in cli(*command).out
    shutil.rmtree("run/checkpoints")
    again = cli(*command)
    assert again.code == 0 and "deleted" not in again.out
    assert cli("predict", "run", "new.csv").code == 0


@pytest.mark.parametrize("keep", [0, 100])
def test_cut_logits_are_named_and_the_advice_works(cli, home, keep):
    result = json.loads(Path("run/result.json").read_text())
    Path("run/result.json").write_text(json.dumps(result | {"status": "running", "ended_by": None}))
    logits = last_checkpoint(home / "run") / "validation_logits.safetensors"
    logits.write_bytes(logits.read_bytes()[:keep])
    done = cli("run", "own.yaml", "--out", "run")
    assert done.code == 2 and f"{logits} is damaged" in done.err
    shutil.rmtree(done.err.split("or delete ")[1].split()[0])
    assert cli("run", "own.yaml", "--out", "run", "--json").json["metrics"] == result["metrics"]


@pytest.mark.parametrize(
    "command",
    [
        "predict ~/run ~/new.csv --out ~/made",
        "init ~/held.csv hyperparameters.model_name_or_path=~/run --out ~/made",
        "export ~/run --format transformers --data ~/held.csv --out ~/made",
        "compare ~/run ~/run --plugin ~/plugin.py",
        "run ~/own.yaml data.train=~/own.csv --out ~/made",
        "bundle ~/own.yaml --out ~/made",
    ],
)
def test_a_tilde_is_the_home_folder(cli, home, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    save(home, "PLUGINS = []", "plugin.py")
    done = cli(*command.split())
    assert done.code == 0, done.err
    assert (home / "made").exists() == ("--out" in command)
    assert not (tmp_path / "~").exists()
