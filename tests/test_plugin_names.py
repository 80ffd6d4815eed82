"""A new built-in name never breaks a plug-in that had it first."""

import pytest

import nlptrials
from support.tiny import ROOT
from support.training import fit


def test_a_plug_in_keeps_a_name_that_a_built_in_family_also_has(config, tmp_path, forget):
    plugin = tmp_path / "own.py"
    plugin.write_text((ROOT / "examples/text_cnn.py").read_text().replace('"cnn"', '"mpnet"'))
    settings = {"model_type": "mpnet", "model_name_or_path": None, "num_training_steps": 2}
    fit(config, tmp_path / "run", plugins=[str(plugin)], **settings)
    forget()
    model = nlptrials.load(tmp_path / "run", plugins=[plugin]).model
    assert type(model.features).__name__ == "TextCNN"


@pytest.mark.parametrize("pooling", ["mean", "sum"])
def test_a_head_keeps_a_hyperparameter_called_pooling(config, tmp_path, pooling):
    source = (ROOT / "examples/parts.py").read_text()
    source = source.replace('{"head_width": 64}', '{"pooling": "max"}')
    plugin = tmp_path / "own.py"
    plugin.write_text(source.replace("settings.head_width", "ord(settings.pooling[0])"))
    settings = {"head": "mean", "pooling": pooling, "num_training_steps": 2}
    fit(config, tmp_path / "run", plugins=[str(plugin)], **settings)
    assert nlptrials.load(tmp_path / "run").model.features.width == ord(pooling[0])
