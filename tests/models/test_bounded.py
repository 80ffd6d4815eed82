"""The packing of few shapes, with the plain attention in place of a GPU's."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._subclasses.fake_tensor import FakeTensorMode

from nlptrials.data.batching import StepOrder
from nlptrials.models import cuda
from nlptrials.models.bounded import Bounds, Shapes
from nlptrials.training.few_shapes import check_attention
from support.forward import INPUTS, LOUD, assert_matches_transformers, build

TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
SHAPES = Shapes(rows=12, longest=512, multiple=128)


@pytest.mark.parametrize("inputs", ["mixed", "pairs", "one row"])
@pytest.mark.parametrize(
    ("family", "options"),
    [
        *((family, {}) for family in ("bert", "roberta", "distilbert", "electra")),
        ("modernbert", {"local_attention": 8, "classifier_pooling": "mean"}),
        ("modernbert", {"local_attention": 8, "num_hidden_layers": 4}),
    ],
)
def test_few_shapes_give_transformers_logits_and_gradients(tiny, family, options, inputs):
    assert_matches_transformers(tiny(family, **options, **LOUD), INPUTS[inputs], shapes=SHAPES)


@pytest.mark.hub(TINY_BERT)
def test_few_shapes_equal_transformers_on_pretrained_weights():
    assert_matches_transformers(TINY_BERT, INPUTS["pairs"], shapes=SHAPES)


def packed_sizes(shapes, lengths):
    packed = shapes.pack(np.ones((3, lengths.sum()), np.int64), lengths)
    return shapes.tokens_in(packed), packed


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.data(), st.integers(1, 70), st.integers(2, 600), st.sampled_from([128, 512, 4096]))
def test_any_rows_of_any_windows_fit_a_shape(data, rows, longest, multiple):
    sizes = data.draw(st.lists(st.integers(1, 3 * longest), min_size=1, max_size=rows))
    lengths = np.array([min(left, longest) for size in sizes for left in range(size, 0, -longest)])
    tokens, packed = packed_sizes(Shapes(rows, longest, multiple), lengths)
    offsets = packed[3 * tokens :]
    assert (offsets[0], offsets[-1], packed[: 3 * tokens].sum()) == (0, tokens, 3 * sum(sizes))
    assert np.diff(offsets)[: len(lengths)].tolist() == lengths.tolist()
    assert 1 <= np.diff(offsets).min() <= np.diff(offsets).max() <= longest


@pytest.mark.parametrize("lengths", [[513], [1] * 20])
def test_a_batch_that_no_shape_holds_is_not_packed(lengths):
    assert SHAPES.pack(np.ones((3, sum(lengths)), np.int64), np.array(lengths)) is None


@pytest.mark.parametrize(
    ("draw", "grouped", "most", "growth"),
    [
        (lambda random: random.normal(53, 14, 3668), False, 8, 1.1),  # As MRPC's pairs.
        (lambda random: random.lognormal(5.5, 0.7, 9000).clip(max=512), False, 10, 1.1),  # As IMDB.
        (lambda random: random.lognormal(5.5, 0.7, 9000).clip(max=512), True, 12, 1.25),
        (lambda random: np.where(random.random(9000) < 0.01, 8192, 20), False, 8, 1.5),
    ],
)
def test_long_and_uneven_texts_have_few_shapes_and_little_filler(draw, grouped, most, growth):
    sizes = draw(np.random.default_rng(0)).clip(min=2).astype(np.int64)
    shapes, order = Shapes.of(sizes, 32, 8192, grouped), StepOrder(sizes, 32, 0, grouped)
    steps = [sizes[order.rows(step)] for step in range(3 * order.steps_per_epoch)]
    tokens = [packed_sizes(shapes, lengths)[0] for lengths in steps]
    assert len(set(tokens)) <= most
    assert sum(tokens) < growth * 3 * sizes.sum()


@pytest.mark.parametrize("first_only", [False, True])
@pytest.mark.parametrize(
    ("attention", "window"), [(cuda.flash, None), (cuda.flash, 64), (cuda.efficient, None)]
)
def test_torch_takes_our_calls_of_its_private_kernels(attention, window, first_only):
    """Fake tensors check a call's signature and its result's shape, and compute nothing."""
    with FakeTensorMode():
        q = torch.empty(5 if first_only else 256, 12, 64, dtype=torch.bfloat16, requires_grad=True)
        k = torch.empty(256, 12, 64, dtype=torch.bfloat16, requires_grad=True)
        keys = Bounds(torch.empty(6, dtype=torch.int32), 128)
        queries = Bounds(keys.offsets, 1) if first_only else keys
        attended = attention(q, k, k, queries, keys, 0.1, window)
        assert (attended.shape, attended.dtype) == (q.shape, q.dtype)
        assert torch.autograd.grad(attended.sum(), k)[0].shape == k.shape


@pytest.mark.gpu
@pytest.mark.parametrize(("attention", "precision"), [("flash", "bf16"), ("efficient", "fp32")])
def test_a_gpus_kernels_equal_the_plain_attention(tiny, attention, precision):
    is_flash = attention == "flash"  # Only it is used with windows or dropout.
    parts = dataclasses.replace(build(tiny("bert"))[0].parts, attention_dropout=0.1 * is_flash)
    check_attention(getattr(cuda, attention), parts, torch.device("cuda"), precision, is_flash)


@pytest.mark.parametrize(
    ("precision", "major", "longest", "windows", "dropout", "expected"),
    [
        ("bf16", 9, 128, False, True, ["flash", "plain"]),
        ("fp32", 9, 128, False, False, ["efficient", "plain"]),
        ("fp16", 7, 128, False, True, ["plain"]),
        ("bf16", 8, 8192, True, False, ["flash"]),
        ("fp32", 8, 8192, True, False, []),
    ],
)
def test_a_gpu_tries_only_the_kernels_that_suit_the_run(
    monkeypatch, precision, major, longest, windows, dropout, expected
):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (major, 0))
    shapes = Shapes(32, longest, 128)
    found = cuda.attentions(torch.device("cuda"), precision, shapes, windows, dropout)
    assert [attention.__name__ for attention in found] == expected
