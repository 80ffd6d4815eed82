import pytest
import torch
from torch.nn import functional

import nlptrials
from support.training import changed, fit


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


@pytest.mark.gpu
def test_the_padding_free_encoder_runs_without_cudnn_attention(config, tmp_path, cudnn_allowed):
    nlptrials.run(changed(config, {"max_train_rows": 8}), out=tmp_path, device="cuda")
    assert set(cudnn_allowed) == {False}
    assert torch.backends.cuda.cudnn_sdp_enabled()
