"""A new built-in name never breaks a plug-in that had it first."""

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
