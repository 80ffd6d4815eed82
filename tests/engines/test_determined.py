"""What a trial does about a Determined master's ways, checked in this process."""

import json
import re
from types import SimpleNamespace

import pytest
import torch
from determined import core

from nlptrials import UserError
from nlptrials.config.cluster import LOG_POLICY
from nlptrials.config.document import read_document
from nlptrials.config.experiment import load_experiment, parse_trial
from nlptrials.engines import cluster
from nlptrials.errors import Diverged, RunFailed
from nlptrials.io.download import DownloadFailed
from nlptrials.project.bundle import bundle
from nlptrials.recipe.plan import prepare
from nlptrials.training.determined.contexts import cluster_trial, local_core
from nlptrials.training.loop import fit
from support.tiny import ROOT
from support.training import LSTM, changed

SMALL = {"max_train_rows": 16, "max_validation_rows": 8}


def train(config, folder, epochs, earlier=None):
    """As on a cluster, where no run folder refuses a changed config."""
    plan = prepare(load_experiment(changed(config, SMALL, **LSTM, epochs=epochs)))
    start = (earlier.uuid, earlier.steps) if earlier else (None, 0)
    with local_core(folder, folder / "board", core.DummyDistributedContext()) as session:
        history = fit(plan, session, torch.device("cpu"), *start)
    newest = max(folder.glob("*/metadata.json"), key=lambda file: file.stat().st_mtime_ns)
    return SimpleNamespace(uuid=newest.parent.name, steps=history.steps)


def test_a_continued_trial_goes_on_when_its_length_has_grown(config, tmp_path):
    first = train(config, tmp_path, epochs=2)
    assert train(config, tmp_path, 2, first) == first
    assert train(config, tmp_path, 6, first).steps == 3 * first.steps


def test_a_continued_trial_takes_its_constants_from_the_new_config(config):
    settings = {"epochs": {"type": "const", "val": 6}, "seed": {"type": "int", "minval": 0}}
    trial = SimpleNamespace(
        _config=config | {"hyperparameters": settings}, hparams={"epochs": 3, "seed": 7}
    )
    experiment, _ = cluster_trial(SimpleNamespace(trial=trial, latest_checkpoint=None))
    assert (experiment.hyperparameters.epochs, experiment.hyperparameters.seed) == (6, 7)


def test_a_cpu_run_saves_and_resumes_beside_a_gpu_that_torch_cannot_use(
    config, tmp_path, monkeypatch, caplog
):
    def too_old(*_, **__):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_rng_state", too_old)
    first = train(config, tmp_path, epochs=1)
    assert train(config, tmp_path, 2, first).steps == 2 * first.steps
    assert "gpu_rng_state" not in caplog.text


def failing_with(error, monkeypatch):
    def fail():
        raise error

    monkeypatch.setattr(cluster, "_train", fail)


@pytest.mark.parametrize(("error", "code"), [(UserError("a typo"), 2), (Diverged("nan"), 1)])
def test_the_log_policy_matches_an_error_that_would_repeat(error, code, monkeypatch, capsys):
    failing_with(error, monkeypatch)
    with pytest.raises(SystemExit, match=str(code)):
        cluster.run_trial()
    assert re.search(f"{LOG_POLICY['pattern']}.*{error}", capsys.readouterr().err)


@pytest.mark.parametrize("error", [DownloadFailed("timed out"), RunFailed("the disk is full")])
def test_an_error_that_may_pass_is_left_to_the_masters_restarts(error, monkeypatch, capsys):
    failing_with(error, monkeypatch)
    with pytest.raises(type(error)):
        cluster.run_trial()
    assert not capsys.readouterr().err


def test_shipped_experiments_and_bundles_carry_the_log_policy(config, tmp_path):
    own = {"name": "mine", "pattern": "x"}
    bundle(load_experiment(config | {"log_policies": [own]}), tmp_path / "context")
    bundled = read_document(tmp_path / "context" / "experiment.yaml")
    assert bundled["log_policies"] == [own, LOG_POLICY]
    assert not re.search(LOG_POLICY["pattern"], json.dumps(bundled))  # A trial logs its config.
    for path in (ROOT / "experiments").glob("*.yaml"):
        assert read_document(path)["log_policies"] == [LOG_POLICY], path


def test_a_master_can_run_a_trial_of_the_search_that_init_writes(config, cli):
    model = f"hyperparameters.model_name_or_path={config['hyperparameters']['model_name_or_path']}"
    written = cli("init", config["data"]["train"], model, "--search", "--json").json
    experiment = load_experiment(written)
    drawn = {name: searched.examples()[0] for name, searched in experiment.space.items()}
    plan = prepare(parse_trial(written, written["hyperparameters"] | drawn), one_model=True)
    assert plan.settings.learning_rate == drawn["learning_rate"] and not plan.corpus.folds
