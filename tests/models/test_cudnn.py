import pytest
import torch
from torch.nn import functional

import nlptrials
from nlptrials.models import exported_model
from support.training import changed, fit

ATTENDING = """
import nlptrials, torch

def attend(states):
    return torch.nn.functional.scaled_dot_product_attention(states, states, states)[:, 0]

class Network(nlptrials.Family):
    name, description, width = "network", "attends", 8

    def __init__(self, vocab_size, settings):
        super().__init__()
        self.words = torch.nn.Embedding(vocab_size, self.width)

    def forward(self, ids, mask, segments):
        return attend(self.words(ids))

class Pooling(nlptrials.Head):
    name, description = "pooling", "attends"

    def __init__(self, hidden_size, settings):
        super().__init__()
        self.width = hidden_size

    def forward(self, states, mask):
        return attend(states)

PLUGINS = [Network, Pooling]
"""


@pytest.fixture
def cudnn_allowed(monkeypatch):
    """At each call of SDPA, whether cuDNN could have been chosen."""
    seen, attend = [], functional.scaled_dot_product_attention

    def noting(*arguments, **options):
        seen.append(torch.backends.cuda.cudnn_sdp_enabled())
        return attend(*arguments, **options)

    monkeypatch.setattr(functional, "scaled_dot_product_attention", noting)
    return seen


def test_the_adapter_trains_and_predicts_without_cudnn_attention(config, tmp_path, cudnn_allowed):
    fit(config, tmp_path, {"max_train_rows": 8}, remove_padding=False)
    nlptrials.load(tmp_path).predict("a")
    assert set(cudnn_allowed) == {False}
    assert torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(
    "settings",
    [
        {"model_type": "network", "model_name_or_path": None},
        {"head": "pooling", "remove_padding": False},
    ],
)
def test_a_plug_in_attends_without_cudnn(config, tmp_path, cudnn_allowed, settings):
    (file := tmp_path / "attending.py").write_text(ATTENDING)
    fit(config, tmp_path / "run", {"max_train_rows": 8}, plugins=[str(file)], **settings)
    assert set(cudnn_allowed) == {False}


def test_a_torch_export_runs_without_cudnn_attention(cli, tiny, tmp_path, monkeypatch):
    model = tiny("bert", ("no", "yes"))
    cli("export", model, "--format", "torchscript", "--out", tmp_path / "export")
    allowed, open_graph = [], exported_model._open_graph

    def noting(*given):
        graph = open_graph(*given)
        return lambda *x: allowed.append(torch.backends.cuda.cudnn_sdp_enabled()) or graph(*x)

    monkeypatch.setattr(exported_model, "_open_graph", noting)
    nlptrials.load(tmp_path / "export", trust=True).predict("a")
    assert set(allowed) == {False}


@pytest.mark.gpu
def test_the_padding_free_encoder_runs_without_cudnn_attention(config, tmp_path, cudnn_allowed):
    nlptrials.run(changed(config, {"max_train_rows": 8}), out=tmp_path, device="cuda")
    assert set(cudnn_allowed) == {False}
    assert torch.backends.cuda.cudnn_sdp_enabled()
