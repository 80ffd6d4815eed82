"""The GPU's step, on a CPU: few shapes, their graphs, and each way back to the ordinary step."""

import functools

import pytest
import torch

import nlptrials
from nlptrials.models import bounded, cuda
from nlptrials.training.graphs import GraphedEncoder
from support.crash import fit_until_a_crash
from support.gpu_stand_in import RecordedPool, as_on_a_gpu
from support.tasks import variant
from support.training import assert_same_run, changed, fit, losses

STEPS = 12


@pytest.fixture
def quick(tiny, config):
    """Its rate changes in every step, and each epoch ends in a short batch."""
    steps = {"num_training_steps": STEPS, "validation_interval": 6, "global_batch_size": 8}
    model = tiny("bert", initializer_range=0.2)
    data = {"max_train_rows": 27, "max_validation_rows": 8}
    return changed(config, data, model_name_or_path=model, weight_decay=0.5, **steps)


def assert_follows_the_ordinary_step(config, folder, monkeypatch, **stand_ins):
    ordinary = fit(config, folder / "ordinary", dropout=0)
    pool = as_on_a_gpu(monkeypatch, **stand_ins)
    found = fit(config, folder / "found", dropout=0)
    assert losses(found) == pytest.approx(losses(ordinary), rel=1e-4, abs=1e-4)
    assert found["metrics"] == pytest.approx(ordinary["metrics"], rel=1e-3, abs=1e-3)
    return pool


@pytest.mark.parametrize(
    "name",
    [
        *("classification", "regression", "questions", "windows", "distillation"),
        *("modernbert", "modernbert's mean", "tags", "modernbert's tags"),
        *("mean pooling", "probe and lora", "own head", "own loss"),
    ],
)
def test_replayed_steps_follow_the_ordinary_ones(quick, tiny, tmp_path, monkeypatch, capsys, name):
    config = variant(name, quick, tiny, tmp_path)
    assert assert_follows_the_ordinary_step(config, tmp_path, monkeypatch).replays > 2 * STEPS
    assert "failed" not in capsys.readouterr().err


@pytest.mark.parametrize("name", ["own trial", "accumulation", "no graphs"])
def test_what_takes_no_graph_still_takes_few_shapes(quick, tiny, tmp_path, monkeypatch, name):
    sizes = []

    def noting(q, k, *rest):
        sizes.append(len(k))
        return bounded.plain(q, k, *rest)

    config = variant(name, quick, tiny, tmp_path)
    pool = assert_follows_the_ordinary_step(config, tmp_path, monkeypatch, attentions=[noting])
    assert pool.captures == 0
    assert sum(size % 128 == 0 for size in sizes) >= 2 * STEPS


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_replays_draw_the_eager_steps_dropout(quick, tmp_path, monkeypatch, precision):
    pool = as_on_a_gpu(monkeypatch)
    replayed = fit(quick, tmp_path / "replayed", precision=precision)
    eager = fit(quick, tmp_path / "eager", precision=precision, cuda_graphs=False)
    assert losses(replayed) == pytest.approx(
        losses(eager), abs=1e-5 if precision == "fp32" else 0.02
    )
    assert pool.replays > 2 * STEPS


def test_fp16_takes_few_shapes_without_graphs(quick, tmp_path, monkeypatch):
    ordinary = fit(quick, tmp_path / "ordinary", precision="fp16", dropout=0)
    pool = as_on_a_gpu(monkeypatch)
    found = fit(quick, tmp_path / "found", precision="fp16", dropout=0)
    assert losses(found) == pytest.approx(losses(ordinary), abs=0.05)
    assert losses(found) != losses(ordinary)
    assert pool.captures == 0


@pytest.mark.parametrize("graphs_after", [True, False])
def test_a_graphed_run_resumes_with_or_without_graphs(quick, tmp_path, monkeypatch, graphs_after):
    as_on_a_gpu(monkeypatch)
    whole = fit(quick, tmp_path / "whole")
    fit_until_a_crash(quick, tmp_path / "resumed", 8)
    pool = as_on_a_gpu(monkeypatch)
    resumed = fit(quick, tmp_path / "resumed", **{} if graphs_after else {"cuda_graphs": False})
    assert losses(resumed) == pytest.approx(losses(whole), abs=1e-5)
    assert bool(pool.replays) == graphs_after


def test_the_largest_shape_is_captured_first(quick, tmp_path, monkeypatch):
    met, captured = [], []
    forward, capture = GraphedEncoder.forward, GraphedEncoder._capture

    def noting(calls, method):
        return lambda *arguments: calls.append(len(arguments[2])) or method(*arguments)

    monkeypatch.setattr(GraphedEncoder, "forward", noting(met, forward))
    monkeypatch.setattr(GraphedEncoder, "_capture", noting(captured, capture))
    as_on_a_gpu(monkeypatch)
    result = fit(quick, tmp_path, global_batch_size=12, group_by_length=True)
    trained = [met[0], *met[3:]]  # The first call makes two of its own.
    assert len(trained) == STEPS and trained[0] < max(trained) == captured[0]
    assert result["compute"]["graphed_shapes"] == len(captured) > 1
    assert result["compute"]["fallbacks"] == []


def test_no_autograd_node_of_a_warm_up_lives_on_into_a_capture(quick, tmp_path, monkeypatch):
    """On a GPU it would belong to the default stream, and so break the capture."""
    forward, stale = GraphedEncoder.forward, []

    def nodes(encoder):
        return [torch.autograd.graph.get_gradient_edge(weight).node for weight in encoder.weights]

    def marking(encoder, *arguments):
        outputs = forward(encoder, *arguments)
        for node in nodes(encoder):
            node.metadata["earlier"] = True
        encoders.append(encoder)
        return outputs

    class Looking(RecordedPool):
        def capture(self, work):
            if self.captures == 0:
                stale.append(sum("earlier" in node.metadata for node in nodes(encoders[0])))
            return super().capture(work)

    encoders = []
    monkeypatch.setattr(GraphedEncoder, "forward", marking)
    as_on_a_gpu(monkeypatch, pool=Looking)
    fit(quick, tmp_path, precision="bf16", num_training_steps=2)
    assert stale == [0]


def test_a_trials_graphs_are_released_before_the_next_has_any(quick, tmp_path, monkeypatch):
    pools = []

    class Alone(RecordedPool):
        def __init__(self):
            pools.append((self, all(pool.released for pool, _ in pools)))

    as_on_a_gpu(monkeypatch, pool=Alone)
    rates = {"type": "categorical", "vals": [1e30, 1e-3, 2e-3]}
    search = changed(quick, learning_rate=rates) | {"searcher": {"name": "grid"}}
    result = nlptrials.run(search, out=tmp_path)
    assert [trial["status"] for trial in result["trials"]] == ["failed", "completed", "completed"]
    assert [(pool.released, was_alone) for pool, was_alone in pools] == [(True, True)] * 3


def faulty_pool(number, fault):
    """Captures come as a shape's forward pass, its backward pass, and then the update."""

    class Faulty(RecordedPool):
        def capture(self, work):
            replay = super().capture(work)
            if self.captures != number:
                return replay
            if fault == "raises":
                raise RuntimeError("CUDA error: operation failed during capture")

            def replays_and_fails():
                replay()
                raise RuntimeError("CUDA error: launch failed")

            return replays_and_fails if fault == "fails later" else lambda: None

    return Faulty


@pytest.mark.parametrize("fault", ["raises", "fails later", "does nothing"])
@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_bad_graph_changes_no_weight_and_is_named(
    quick, tmp_path, monkeypatch, capsys, number, fault
):
    # One shape, so that the third capture is the update's.
    config = changed(quick, max_seq_length=8, num_training_steps=6)
    as_on_a_gpu(monkeypatch, pool=faulty_pool(number, fault))
    assert fit(config, tmp_path / "faulty")["compute"]["fallbacks"] == ["A CUDA graph"]
    assert capsys.readouterr().err.count("A CUDA graph failed") == 1
    fit(config, tmp_path / "eager", cuda_graphs=False)
    assert_same_run(tmp_path / "faulty", tmp_path / "eager")


def test_a_device_that_cannot_capture_trains_without_graphs(quick, tmp_path, monkeypatch, capsys):
    class Absent(RecordedPool):
        def __init__(self):
            raise RuntimeError("graphs are not supported")

    assert_follows_the_ordinary_step(quick, tmp_path, monkeypatch, pool=Absent)
    assert "without graphs: graphs are not supported" in capsys.readouterr().err


def unscaled(q, *rest):
    return bounded.plain(q * 2, *rest)


def forgetful(q, k, v, queries, keys, rate, window):
    """Its backward pass drops other keys than its forward pass did."""
    one, other = (bounded.plain(q, k, v, queries, keys, rate, window) for _ in range(2))
    return one.detach() + other - other.detach()


def fails_in_training(q, k, *rest):
    if len(k) > 200:
        raise torch.OutOfMemoryError("CUDA out of memory")
    return bounded.plain(q, k, *rest)


@pytest.mark.parametrize("attention", [cuda.flash, cuda.efficient, unscaled, forgetful])
def test_a_missing_or_wrong_kernel_ends_in_the_ordinary_step(
    quick, tmp_path, monkeypatch, capsys, attention
):
    fit(quick, tmp_path / "ordinary")
    as_on_a_gpu(monkeypatch, [attention])
    fit(quick, tmp_path / "found")
    assert f"The {attention.__name__} attention failed" in capsys.readouterr().err
    assert_same_run(tmp_path / "found", tmp_path / "ordinary")


def test_the_next_kernel_serves_when_one_is_missing(quick, tmp_path, monkeypatch):
    kernels = [cuda.flash, bounded.plain]
    assert assert_follows_the_ordinary_step(
        quick, tmp_path, monkeypatch, attentions=kernels
    ).replays


def test_a_step_that_fails_is_taken_again_as_the_ordinary_one(quick, tmp_path, monkeypatch, capsys):
    fit(quick, tmp_path / "ordinary", global_batch_size=16)
    as_on_a_gpu(monkeypatch, [fails_in_training])
    fit(quick, tmp_path / "found", global_batch_size=16)
    assert "takes the ordinary step: CUDA out of memory" in capsys.readouterr().err
    assert_same_run(tmp_path / "found", tmp_path / "ordinary")


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("name", ["classification", "questions", "modernbert", "own head"])
def test_a_gpus_replays_follow_its_eager_steps(
    quick, tiny, tmp_path, monkeypatch, capsys, name, precision
):
    captures, capture = [], cuda.GraphPool.capture
    monkeypatch.setattr(cuda.GraphPool, "capture", lambda *a: captures.append(a) or capture(*a))
    config = changed(variant(name, quick, tiny, tmp_path), precision=precision)
    replayed, eager = (
        nlptrials.run(changed(config, cuda_graphs=on), out=tmp_path / str(on), device="cuda")
        for on in (True, False)
    )
    assert "without graphs" not in capsys.readouterr().err
    assert len(captures) >= 3
    assert losses(replayed) == pytest.approx(
        losses(eager), abs=1e-3 if precision == "fp32" else 0.05
    )


@pytest.mark.gpu
def test_a_gpu_still_draws_dropout_after_a_capture_fails():
    ones, stream = torch.ones(1000, device="cuda"), torch.cuda.current_stream()
    with pytest.raises(RuntimeError):
        cuda.GraphPool().capture(lambda: torch.dropout(ones, 0.5, True).sum().item())
    assert torch.cuda.current_stream() == stream
    assert 0 < torch.dropout(ones, 0.5, True).count_nonzero() < 1000


@pytest.mark.gpu
def test_a_process_captures_on_each_of_its_gpus():
    if torch.cuda.device_count() < 2:
        pytest.skip("It needs two GPUs")
    for index in (0, 1):
        with torch.cuda.device(index):
            count = torch.zeros((), device="cuda")
            replay = cuda.GraphPool().capture(functools.partial(count.add_, 1))
            assert count.item() == 0
            replay()
            assert count.item() == 1
