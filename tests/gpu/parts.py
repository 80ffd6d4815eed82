"""The checks of `make gpu-check`, which starts a process for each. `make test` does not find them.

On a CPU, the stand-in replays the graphs. A line with `note:` goes into the table.
"""

import json
import os
from unittest import mock

import numpy as np
import pytest
import torch

import nlptrials
from nlptrials.training.step import Updater
from support.gpu_stand_in import as_on_a_gpu
from support.searches import choices
from support.tasks import variant
from support.training import changed, losses

DEVICE = os.environ.get("GPU_CHECK_DEVICE", "cpu")
ON_GPU = DEVICE == "cuda"
STEPS = 24 if ON_GPU else 8
# A head is 64 wide, as in real models, so that the same attention kernels run.
SIZES = {"hidden_size": 256, "intermediate_size": 1024, "num_attention_heads": 4} if ON_GPU else {}
SIZES["initializer_range"] = 0.06 if ON_GPU else 0.2  # So that the loss depends on the encoder.
GAPS = {"fp32": 2e-3, "bf16": 0.01}  # Between two ways to one loss. Atomic sums have no order.
TEXTS = ["My parcel is late.", "I was charged twice for my card, and want a refund.", "password"]


@pytest.fixture
def small(config, tiny, monkeypatch):
    if not ON_GPU:
        as_on_a_gpu(monkeypatch)
    settings = {"num_training_steps": STEPS, "validation_interval": STEPS // 2, "epochs": None}
    settings |= {"model_name_or_path": tiny("bert", **SIZES), "learning_rate": 3e-4}
    data = {} if ON_GPU else {"max_train_rows": 27, "max_validation_rows": 8}
    return changed(
        config, data, precision="auto", global_batch_size=16 if ON_GPU else 8, **settings
    )


def run(config, out, **options):
    return nlptrials.run(config, out=out, device=DEVICE, **options)


def graphed(config, out, **options):
    result = run(config, out, **options)
    assert_graphed(result)
    return result


def assert_graphed(result):
    compute = result["compute"]
    assert compute["fallbacks"] == [] and compute["graphed_shapes"] > 0, compute


def gap(one, other, slack=1):
    """The largest between two runs' losses, which has to be one that their precision explains."""
    found = float(np.abs(np.subtract(losses(one), losses(other))).max())
    assert found < slack * GAPS[one["compute"]["precision"]], f"The losses differ by {found:.2g}."
    return found


def trial_results(out, search):
    paths = (out / "trials" / str(trial["number"]) / "result.json" for trial in search["trials"])
    return [json.loads(path.read_text()) for path in paths]


def test_graphs(small, tmp_path):
    """With dropout against the eager step, and without against transformers' own model."""
    for precision in ("fp32", "bf16"):
        config, out = changed(small, precision=precision), tmp_path / precision
        replayed = graphed(config, out / "replayed")
        eager = gap(replayed, run(changed(config, cuda_graphs=False), out / "eager"))
        config = changed(config, dropout=0)
        plain = run(changed(config, remove_padding=False), out / "plain")
        theirs = gap(
            graphed(config, out / "no dropout"), plain, slack=5
        )  # It rounds in other places.
        print(f"note: In {precision}, the losses are within {eager:.1g} of the eager step's,")
        print(f"note: and {theirs:.1g} of transformers' model's.")


def test_resuming(small, tmp_path):
    whole, begin = graphed(small, tmp_path / "whole"), Updater.begin_step

    def crashing(updater, done):
        if done == STEPS // 2 + 1:
            raise InterruptedError
        return begin(updater, done)

    with mock.patch.object(Updater, "begin_step", crashing), pytest.raises(InterruptedError):
        run(small, tmp_path / "resumed")
    assert json.loads((tmp_path / "resumed/result.json").read_text())["steps"] == STEPS // 2
    resumed = graphed(small, tmp_path / "resumed")
    print(f"note: The losses are within {gap(resumed, whole):.1g} of an unbroken run's.")


def test_diverged_trial(small, tmp_path):
    """Its graphs must be gone before the next trial has any."""
    alone = graphed(small, tmp_path / "alone")
    search = changed(small, learning_rate=choices(1e30, 3e-4, 1e30, 3e-4))
    found = run(search | {"searcher": {"name": "grid"}}, tmp_path / "out")
    assert [trial["status"] for trial in found["trials"]] == ["failed", "completed"] * 2
    later = trial_results(tmp_path / "out", found)[1::2]
    for result in later:
        assert_graphed(result)
    largest = max(gap(result, alone) for result in later)
    print(f"note: The trials after it are within {largest:.1g} of a run by itself.")


def test_four_workers(small, tmp_path):
    search = changed(small, seed=choices(0, 1, 2, 3)) | {"searcher": {"name": "grid"}}
    device = "cuda:0" if ON_GPU else "cpu"
    with mock.patch.object(torch.cuda, "device_count", return_value=int(ON_GPU)):
        shared = nlptrials.run(search, out=tmp_path / "four", device=device, workers=4)
    alone = trial_results(tmp_path / "one", run(search, tmp_path / "one"))
    results = trial_results(tmp_path / "four", shared)
    assert [result["status"] for result in results] == ["completed"] * 4
    if ON_GPU:  # The stand-in does not reach a worker, whose dropout then differs.
        for result, own in zip(results, alone, strict=True):
            assert_graphed(result)
            gap(result, own)
    print("note: Four trials on one device.")


@pytest.mark.parametrize(
    "name",
    [
        *("classification", "multi-label", "pairs", "regression", "questions", "tags"),
        *("windows", "distillation", "modernbert", "mean pooling"),
    ],
)
def test_each_task(small, tiny, tmp_path, name):
    config = changed(variant(name, small, tiny, tmp_path), dropout=0, num_training_steps=8)
    config = changed(config, precision="fp32")  # Where a wrong loss cannot hide in the rounding.
    plain = run(changed(config, remove_padding=False), tmp_path / "plain")
    gap(graphed(config, tmp_path / "fp32"), plain)
    if ON_GPU:
        graphed(changed(config, precision="auto", dropout=0.1), tmp_path / "half")


def test_lora(small, tmp_path):
    config = changed(small, lora_rank=4, learning_rate=3e-3)
    replayed = graphed(config, tmp_path / "replayed")
    found = gap(replayed, run(changed(config, cuda_graphs=False), tmp_path / "eager"))
    assert len(nlptrials.load(tmp_path / "replayed", device=DEVICE).predict(TEXTS)) == len(TEXTS)
    print(f"note: The losses are within {found:.1g} of the eager step's.")


def test_out_of_memory(small, tmp_path, capsys):
    """A step asks for more than there is. Its fallbacks are expected, and are kept from the log."""
    loss = Updater._loss

    def greedy(updater, part):
        if updater._done == 3:  # By now there are graphs to give up.
            torch.empty(2**50, dtype=torch.uint8, device=DEVICE)
        return loss(updater, part)

    with mock.patch.object(Updater, "_loss", greedy), pytest.raises(nlptrials.RunFailed) as raised:
        run(small, tmp_path / "greedy")
    assert "Memory ran out while training. Raise" in str(raised.value)
    assert "goes on without graphs" in capsys.readouterr().err
    graphed(small, tmp_path / "next")
    with capsys.disabled():
        print("note: The error names the fix, and the next run has its graphs.")


def test_half_precision(small, tmp_path):
    graphed(small, tmp_path)

    def logits(device, precision):
        model = nlptrials.load(tmp_path, device=device, precision=precision)
        return np.array([answer["logits"] for answer in model.predict(TEXTS, logits=True)])

    exact = logits("cpu", "fp32")
    gaps = {name: np.abs(logits(DEVICE, name) - exact).max() for name in ("fp32", "bf16", "fp16")}
    assert gaps["fp32"] < 1e-3 and 0 < gaps["bf16"] < 0.1 and 0 < gaps["fp16"] < 0.02, gaps
    print("note: Logits against a CPU's:", ", ".join(f"{k} {v:.1g}" for k, v in gaps.items()))


def test_two_gpus(small, tmp_path):
    if ON_GPU and torch.cuda.device_count() < 2:
        pytest.skip("There is one GPU.")
    config = changed(small, dropout=0, precision="fp32")
    two = run(config, tmp_path / "two", slots=2)
    assert two["compute"]["ranks"] == 2 and not two["compute"].get("fallbacks")
    print(
        f"note: The losses are within {gap(two, run(config, tmp_path / 'one')):.1g} of one rank's."
    )
