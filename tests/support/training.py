"""Ways to run and inspect a training that several test files share."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import torch
from determined import core
from safetensors.torch import load_file

from nlptrials.config.document import dump_document, override
from nlptrials.config.experiment import load_experiment
from nlptrials.engines.local import train
from nlptrials.recipe.plan import prepare
from nlptrials.training.determined.contexts import TrialContext, local_core
from nlptrials.training.trial import TextTrial

LSTM = {"model_type": "lstm", "model_name_or_path": None, "embedding_size": 16, "hidden_size": 16}


def changed(config, data=(), **settings):
    changes = {f"hyperparameters.{key}": value for key, value in settings.items()}
    return override(config, changes | {f"data.{key}": value for key, value in dict(data).items()})


def fit(config, out, data=(), slots=None, **settings):
    """Train with no baselines and no report."""
    experiment = load_experiment(changed(config, data, **settings))
    return train(prepare(experiment), Path(out), device="cpu", slots=slots, extras=False).to_json()


def make_trial(config, folder, device="cpu", data=(), **settings):
    experiment = load_experiment(changed(config, data, **settings))
    session = local_core(folder, folder, core.DummyDistributedContext())
    return TextTrial(
        TrialContext(session, prepare(experiment, one_model=True), torch.device(device))
    )


def losses(result):
    return [point["loss"] for point in result["train_loss"]]


def last_checkpoint(out):
    (checkpoint,) = Path(out, "checkpoints").iterdir()
    return checkpoint


def assert_same_run(one, other):
    """The last weights, the best weights and the predictions are equal, bit for bit."""
    for folders in ([last_checkpoint(one), last_checkpoint(other)], [one, other]):
        first, second = (load_file(Path(folder, "model/model.safetensors")) for folder in folders)
        torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert (
        Path(one, "predictions.jsonl").read_text() == Path(other, "predictions.jsonl").read_text()
    )


def write_config(path, config):
    Path(path).write_text(dump_document(config))
    return path


@contextlib.contextmanager
def started(*arguments, environment=(), **options):
    """A Python process that is killed if the test leaves it running."""
    child = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | dict(environment),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )
    try:
        yield child
    finally:
        child.kill()
        child.communicate()


def wait_for(condition, child, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert child.poll() is None, child.communicate()[1]
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)
