import dataclasses
import json
import os

import pytest

from nlptrials import plugins
from support.small_benchmarks import write_benchmarks
from support.tiny import SAMPLE, build

pytest_plugins = ["support.servers", "support.browser"]

# Tiny models are fastest on one thread, and child processes must round as this one does.
os.environ["OMP_NUM_THREADS"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_data") and not os.path.isdir(
        os.environ.get("NLPTRIALS_DATA", "")
    ):
        pytest.skip("NLPTRIALS_DATA does not name a folder of benchmarks")
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("torch sees no CUDA device")
    for marker in item.iter_markers("hub"):
        for name in marker.args:
            need_hub_model(name)


def need_hub_model(name):
    from nlptrials import UserError
    from nlptrials.io.cache import Cache
    from nlptrials.io.hub import model_folder

    try:
        model_folder(name, Cache.open("shared"))
    except UserError as error:
        pytest.skip(f"{name} is not available: {error}")


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NLPTRIALS_CACHE", str(tmp_path_factory.mktemp("cache")))
        if data := os.environ.get("NLPTRIALS_DATA"):
            patch.setenv("NLPTRIALS_DATA", os.path.abspath(data))
        yield


@pytest.fixture(autouse=True)
def forget(monkeypatch):
    """Plug-ins stay loaded, so each test starts without any, as a new process does."""
    monkeypatch.setattr(plugins, "_named", {})
    return lambda: plugins._named.clear()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """tiny("bert") is the folder of a random checkpoint. See tiny.build."""
    built = {}

    def folder(family, labels=None, **settings):
        key = repr((family, labels, settings))
        if key not in built:
            built[key] = build(tmp_path_factory.mktemp(family), family, labels, **settings)
        return built[key]

    return folder


@pytest.fixture
def config(tiny):
    """A quick experiment on the bundled sample."""
    return {
        "data": {"train": str(SAMPLE), "text": "text", "label": "label", "validation": 0.2},
        "hyperparameters": {
            "model_name_or_path": tiny("bert"),
            "learning_rate": 3e-3,
            "epochs": 1,
            "global_batch_size": 32,
            "calibrate": False,
            "precision": "fp32",
        },
    }


@pytest.fixture
def benchmarks(tmp_path, monkeypatch):
    monkeypatch.setenv("NLPTRIALS_DATA", str(write_benchmarks(tmp_path / "benchmarks")))


@dataclasses.dataclass
class Output:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Runs the real command in this process."""
    from nlptrials.cli.app import main

    def run(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        return Output(code, *capsys.readouterr())

    return run
