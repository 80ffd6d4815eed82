import io
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nlptrials.config.document import dump_document, read_document
from nlptrials.config.experiment import ENTRYPOINT, IMAGE, load_experiment
from nlptrials.project import bundle as bundle_package
from nlptrials.project.bundle import stage, wheels
from nlptrials.recipe.plan import prepare
from support.made_up import SST2, write, write_wheel
from support.tiny import ROOT, SAMPLE, sample_rows


@pytest.fixture
def out(tmp_path):
    return tmp_path / "my bundle"


@pytest.fixture
def bundle(cli, tmp_path, out, monkeypatch, loopback_only):
    """Runs the command. The only wheel that --offline needs is one made here."""
    write_wheel(tmp_path / "index", "nlptrials_test_extra")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    monkeypatch.setattr(
        bundle_package,
        "download_wheels",
        lambda _, folder: wheels.download_wheels("torch>=2.6\nnlptrials_test_extra\n", folder),
    )

    def run(config, *options):
        (tmp_path / "trial.yaml").write_text(dump_document(config))
        return cli("bundle", tmp_path / "trial.yaml", "--out", out, *options)

    return run


def uploaded(context):
    from determined.common.context import read_v1_context

    return {file.path for file in read_v1_context(context)}


def test_a_bundle_holds_all_that_its_trial_reads_wherever_it_is_put(bundle, config, out, tmp_path):
    command = shlex.split(bundle(config).out)
    assert command == ["det", "experiment", "create", str(out / "experiment.yaml"), str(out)]
    assert {"startup-hook.sh", "requirements.txt", "nlptrials/__main__.py"} <= uploaded(out)
    moved = out.rename(tmp_path / "moved")
    document = read_document(moved / "experiment.yaml")
    assert (document["entrypoint"], document["environment"]["image"]) == (ENTRYPOINT, IMAGE)
    assert {"name", "metric", "smaller_is_better"} == set(document["searcher"])
    plan = prepare(load_experiment(moved / "experiment.yaml"))
    assert Path(plan.experiment.data.train).is_relative_to(moved)
    assert Path(plan.settings.model_name_or_path).is_relative_to(moved)
    assert plan.corpus.digests() == prepare(load_experiment(config)).corpus.digests()


def test_a_folder_of_texts_is_uploaded_whole_but_for_hidden_files(bundle, config, out, tmp_path):
    texts = {
        f"{label}/{n}.txt": f"{label} {n}" for label in ("terraform", "helm") for n in range(9)
    }
    config["data"] = {"train": str(write(tmp_path / "texts", texts | {".env": "KEY=1"}))}
    assert bundle(config).code == 0
    sent = {name for name in uploaded(out) if (out / name).is_file() and name.startswith("data/")}
    assert sent == {f"data/1/texts/{name}" for name in texts}


@pytest.mark.parametrize("unlabeled", ["sst2", "extra.csv"])
def test_a_student_takes_its_teacher_its_vectors_and_its_unlabeled_text(
    bundle, config, tiny, out, tmp_path, unlabeled
):
    write(tmp_path / "root/SST-2", SST2)
    write(tmp_path, {"extra.csv": "text\nlate again\nwrong bill\n", "glove.txt": "the 0.1 0.2\n"})
    config["data"] |= {"unlabeled": unlabeled, "root": "root"}
    teacher = tiny("bert", ("account", "billing", "delivery", "product"))
    config["hyperparameters"] = {
        "model_type": "lstm",
        "teacher": teacher,
        "embeddings": "glove.txt",
    }
    assert bundle(config).code == 0
    before = prepare(load_experiment(tmp_path / "trial.yaml"))
    shutil.rmtree(tmp_path / "root")
    (tmp_path / "extra.csv").unlink()
    after = prepare(load_experiment(out / "experiment.yaml"))
    assert len(after.training) > len(after.corpus.train)
    assert after.training.text_digest == before.training.text_digest
    assert Path(after.settings.teacher).is_relative_to(out)
    assert Path(after.settings.embeddings).is_relative_to(out)


def test_what_the_cluster_can_fetch_or_has_mounted_is_left_to_it(bundle, out):
    config = {
        "data": {"train": "/mnt/corpus/train.csv", "test": "http://127.0.0.1:1/test.csv"},
        "bind_mounts": [{"host_path": "/srv/corpus", "container_path": "/mnt/corpus"}],
        "hyperparameters": {"model_name_or_path": "org/model"},
    }
    assert "searcher.metric is missing" in bundle(config).err
    assert bundle(config, "searcher.metric=loss").code == 0
    assert config.items() <= read_document(out / "experiment.yaml").items()


def test_an_offline_bundle_needs_neither_the_hub_nor_the_benchmark(
    bundle, out, tiny, publish, server, tmp_path, monkeypatch
):
    publish("org/bert", {file.name: file.read_bytes() for file in Path(tiny("bert")).iterdir()})
    monkeypatch.setenv("NLPTRIALS_DATA", str(write(tmp_path / "root/SST-2", SST2).parent))
    models = {"type": "categorical", "vals": ["org/bert", tiny("roberta")]}
    config = {
        "data": {"task": "sst2"},
        "hyperparameters": {"model_name_or_path": models},
        "searcher": {"name": "grid"},
        "environment": {"environment_variables": {"cpu": ["MINE=1"]}},
    }
    mount = Path(bundle(config, "--offline", "--json").json["mount"])
    assert [wheel.name.split("-")[0] for wheel in (mount / "wheels").iterdir()] == [
        "nlptrials_test_extra"
    ]
    assert not [name for name in uploaded(out) if name.startswith(("offline", "data", "models"))]

    shutil.rmtree(tmp_path / "root")
    shutil.rmtree(tmp_path / "hub")
    server.files.clear()
    experiment = load_experiment(out / "experiment.yaml")
    for name, family in zip(
        experiment.space["model_name_or_path"].vals, ("bert", "roberta"), strict=True
    ):
        plan = prepare(experiment.trial({"model_name_or_path": name}))
        assert Path(name).is_relative_to(mount) and plan.source.model_type == family
    assert plan.corpus.rows() == {"train": 4, "validation": 2}
    assert experiment.document["bind_mounts"][0]["container_path"] == str(mount)
    variables = experiment.document["environment"]["environment_variables"]
    assert (
        variables["cpu"] == ["MINE=1", *variables["cuda"]] and "PIP_NO_INDEX=1" in variables["cuda"]
    )


def test_offline_stages_urls_and_joins_a_hub_tables_shards(bundle, config, out, publish, server):
    rows, shards = sample_rows(), {}
    for number, part in enumerate((rows[:200], rows[200:400])):
        pq.write_table(pa.Table.from_pylist(part), buffer := io.BytesIO())
        shards[f"train-{number}.parquet"] = buffer.getvalue()
    publish("org/rows", shards, kind="dataset")
    lines = SAMPLE.read_bytes().splitlines(keepends=True)
    server.files["dev.csv"] = b"".join([lines[0], *lines[401:]])
    config["data"] |= {
        "train": "hf://datasets/org/rows/train-*.parquet",
        "validation": f"{server.url}/dev.csv",
    }
    assert bundle(config, "--offline").code == 0
    server.gets.clear()
    assert prepare(load_experiment(out / "experiment.yaml")).corpus.rows() == {
        "train": 400,
        "validation": 80,
    }
    assert not server.gets


def test_data_too_large_to_upload_needs_the_mount(bundle, config, out, tmp_path, monkeypatch):
    monkeypatch.setattr(stage, "UPLOAD_BYTES", 2 << 20)
    rows = "".join(f"row {n} {'word ' * 2000},{n % 2}\n" for n in range(220))
    config["data"]["train"] = str(write(tmp_path, {"big.csv": "text,label\n" + rows}) / "big.csv")
    refused = bundle(config)
    assert refused.code == 2 and "big.csv" in refused.err and "--offline" in refused.err
    assert bundle(config, "--offline").code == 0
    assert read_document(out / "experiment.yaml")["data"]["train"] == str(
        out / "offline/data/1/big.csv"
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["data.train=gone.csv"], "data.train: gone.csv is not a file"),
        (["hyperparameters.model_name_or_path=./gone"], "neither a folder nor a hub name"),
        (["searcher.metric=accuracy"], "smaller_is_better"),
        (["bind_mounts=[/data]"], "each with host_path and container_path"),
        (["--offline"], "pip could not download"),
    ],
)
def test_a_bundle_that_fails_leaves_nothing(bundle, config, out, tmp_path, options, message):
    shutil.rmtree(tmp_path / "index")
    done = bundle(config, *options)
    assert done.code == 2 and message in done.err
    assert not list(tmp_path.glob(f"*{out.name}*"))


def test_a_folder_in_use_is_not_overwritten(bundle, config, out):
    write(out, {"notes.txt": "mine"})
    assert bundle(config).code == 2 and os.listdir(out) == ["notes.txt"]


def test_an_installed_wheel_bundles_with_no_checkout(tmp_path, out):
    checkout, installed = tmp_path / "checkout", tmp_path / "installed"
    skipped = shutil.ignore_patterns("__pycache__", "*.egg-info")
    shutil.copytree(ROOT / "trials", checkout / "trials", symlinks=True, ignore=skipped)
    for name in "setup.cfg", "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, checkout)
    install = (
        "-m pip install --quiet --no-index --no-deps --no-build-isolation --no-compile --target"
    )
    subprocess.run([sys.executable, *install.split(), installed, checkout], check=True)
    shutil.rmtree(checkout)
    subprocess.run(
        [sys.executable, "-m", "nlptrials", "bundle", ROOT / "experiments/mrpc.yaml", "--out", out],
        cwd=installed,
        check=True,
    )
    for name in "startup-hook.sh", "requirements.txt":
        assert (out / name).read_text() == (ROOT / "trials" / name).read_text()
    sources = {name for name in uploaded(ROOT / "trials") if name.startswith("nlptrials/")}
    assert sources <= uploaded(out)


def test_the_metric_comes_from_the_data_when_the_model_is_left_to_the_cluster(bundle, out):
    config = {"data": {"train": str(SAMPLE)}}
    assert "the worst model" in bundle(config, "searcher.metric=accuracy").err
    assert bundle(config).code == 0
    searcher = read_document(out / "experiment.yaml")["searcher"]
    assert (searcher["metric"], searcher["smaller_is_better"]) == ("accuracy", False)
