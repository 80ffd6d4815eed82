import pytest

from nlptrials.probe.model import Probe
from support.labelling import Project, embed
from support.tiny import as_sentence_encoder


@pytest.fixture(scope="session")
def encoder(tiny, tmp_path_factory):
    return as_sentence_encoder(tiny("bert"), tmp_path_factory.mktemp("encoder") / "model")


@pytest.fixture
def project(encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Probe, "embed", lambda self, examples: embed(examples.texts[0].to_pylist()))
    return Project(encoder)
