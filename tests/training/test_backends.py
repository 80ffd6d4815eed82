import functools
import re

import pytest
import torch

import nlptrials
from nlptrials import UserError
from nlptrials.models.devices import autocast
from nlptrials.models.grouped import Grouped
from support.forward import INPUTS, LOUD, batch_of, build
from support.training import LSTM, changed, fit, losses, make_trial


@pytest.fixture
def exact(tiny, config):
    model = tiny("distilbert", initializer_range=0.2)
    data = {"max_train_rows": 27, "max_validation_rows": 8}
    steps = {"num_training_steps": 12, "validation_interval": 12, "global_batch_size": 8}
    return changed(config, data, model_name_or_path=model, dropout=0, weight_decay=0.5, **steps)


@pytest.mark.slow
def test_compile_matches_eager_and_compiles_once_for_all_shapes(exact, tmp_path):
    torch.compiler.reset()
    graphs = torch._dynamo.utils.counters["stats"]
    before = graphs["unique_graphs"]
    compiled = fit(exact, tmp_path / "compiled", backend="compile")
    assert graphs["unique_graphs"] - before == 2  # One to train, and one to validate.
    eager = fit(exact, tmp_path / "eager")
    assert losses(compiled) == pytest.approx(losses(eager), abs=1e-4)
    assert nlptrials.load(tmp_path / "compiled").predict("a")[0]["label"]


def test_lazy_matches_eager_and_leaves_its_reports(exact, tmp_path):
    exact = changed(exact, {"max_train_rows": 24}, max_seq_length=16)
    lazy, eager = (fit(exact, tmp_path / name, backend=name) for name in ("lazy", "eager"))
    assert losses(lazy) == pytest.approx(losses(eager), abs=1e-4)
    assert lazy["metrics"] == pytest.approx(eager["metrics"], abs=1e-4)
    assert "aten::sqrt" in (tmp_path / "lazy/lazy_graph.txt").read_text()
    report = (tmp_path / "lazy/lazy_metrics.txt").read_text()
    assert int(re.search(r"MarkStep\s+Value: (\d+)", report)[1]) >= 12


def test_lazy_does_not_compile_again_when_the_learning_rate_changes(exact, tmp_path):
    trial = make_trial(
        exact, tmp_path, data={"max_train_rows": 24}, backend="lazy", max_seq_length=16
    )
    trial.model.train()
    compilations = []
    for _, step in zip(range(7), trial.build_training_data_loader(), strict=False):
        trial.train_batch(step, 0, step.done)
        compilations.append(torch._lazy.metrics.counter_value("UncachedCompile"))
    assert compilations[3] == compilations[-1] > 0


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({**LSTM, "backend": "lazy"}, "cannot train lstm"),
        ({"backend": "lazy", "precision": "bf16"}, "fp32 only"),
        ({"backend": "lazy", "slots": 2}, "one rank"),
    ],
)
def test_lazy_refuses_what_it_cannot_do(config, tmp_path, settings, reason):
    with pytest.raises(UserError, match=reason):
        fit(config, tmp_path, **settings)


def test_lazy_names_a_model_that_it_cannot_run_and_the_fix_works(exact, tiny, tmp_path):
    config = changed(exact, model_name_or_path=tiny("modernbert"), num_training_steps=1)
    with pytest.raises(UserError, match=r"cannot run modernbert.*Remove hyperparameters\.backend"):
        fit(config, tmp_path, backend="lazy")
    assert fit(config, tmp_path)["steps"] == 1


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "modernbert", "xlnet", "lstm"])
def test_cuda_follows_the_cpu(tiny, exact, tmp_path, monkeypatch, family, precision):
    """The LSTM keeps its lengths on the host."""
    # At fp16's usual first scale, these loud weights overflow, and a step is rightly skipped.
    monkeypatch.setattr(torch, "GradScaler", functools.partial(torch.GradScaler, init_scale=1024))
    loud = LSTM if family == "lstm" else {"model_name_or_path": tiny(family, **LOUD)}
    config = changed(exact, **loud)
    cuda = nlptrials.run(changed(config, precision=precision), out=tmp_path / "gpu", device="cuda")
    tolerance = 1e-3 if precision == "fp32" else 0.05
    assert losses(cuda) == pytest.approx(losses(fit(config, tmp_path / "cpu")), abs=tolerance)


@pytest.mark.gpu
@pytest.mark.hub("google/bert_uncased_L-2_H-128_A-2")
def test_the_varlen_kernel_gives_the_cpus_states_on_trained_weights(monkeypatch):
    """With fresh weights attention is near uniform, and a wrong one would agree too."""
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("FlashAttention needs Ampere or later")
    calls, varlen = [], Grouped._varlen
    monkeypatch.setattr(Grouped, "_varlen", lambda *given: calls.append(1) or varlen(*given))
    model, source = build("google/bert_uncased_L-2_H-128_A-2")
    batch = batch_of(source, INPUTS["pairs"])
    expected = model.eval().token_states(batch)
    with autocast(torch.device("cuda"), "fp16"):
        found = model.cuda().token_states(batch).float().cpu()
    assert len(calls) == 2
    assert (found - expected).norm() < 0.01 * expected.norm()


@pytest.mark.gpu
@pytest.mark.parametrize("dropout", [0, 0.1])
def test_a_cuda_step_never_waits_for_the_device(exact, tmp_path, dropout):
    trial = make_trial(exact, tmp_path, "cuda", precision="auto", dropout=dropout)
    trial.model.train()
    step = next(iter(trial.build_training_data_loader()))
    for done in range(2):  # The second captures the graphs, and waits for their check.
        trial.train_batch(step, 0, done)
    torch.cuda.set_sync_debug_mode("error")
    try:
        trial.train_batch(step, 0, 2)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(trial.supervisor.losses.per_slot_reduce()) == 3
    assert trial.updater.few_shapes.update.replay  # An error would have dropped it.
