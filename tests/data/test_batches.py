import numpy as np
import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from nlptrials.data import encoder as encoder_module
from nlptrials.data.batching import StepOrder, scoring_batches, shard
from nlptrials.data.encoder import TextEncoder
from nlptrials.data.examples import Examples
from nlptrials.data.tokens import Tokens, cached_tokens
from nlptrials.io.cache import Cache
from nlptrials.models.folder import open_source
from support.tiny import FAMILIES, sample_rows

SIZES = st.lists(st.integers(1, 200), min_size=1, max_size=120).map(np.array)
QUICK = settings(derandomize=True, deadline=None, max_examples=40)


@pytest.fixture
def tokenizer(tiny):
    return open_source(tiny("bert"), Cache.open()).tokenizer


def sequences(batch):
    return [part.tolist() for part in np.split(batch.ids, batch.offsets[1:-1])]


@QUICK
@given(SIZES, st.integers(1, 40), st.booleans())
def test_each_epoch_takes_every_row_once(sizes, batch, grouped):
    order = StepOrder(sizes, batch, 0, grouped)
    for epoch in range(2):
        steps = range(epoch * order.steps_per_epoch, (epoch + 1) * order.steps_per_epoch)
        assert sorted(np.concatenate([order.rows(step) for step in steps])) == [*range(len(sizes))]


def test_a_steps_rows_depend_on_the_seed_and_the_step_alone():
    sizes = np.arange(1, 101)
    walked = StepOrder(sizes, 10, 1)
    rows = [walked.rows(step).tolist() for step in range(25)]
    assert StepOrder(sizes, 10, 1).rows(24).tolist() == rows[24]
    assert rows[0] != rows[10]
    assert StepOrder(sizes, 10, 2).rows(0).tolist() != rows[0]
    assert np.ptp(sizes[StepOrder(sizes, 10, 1, group_by_length=True).rows(3)]) == 9


@QUICK
@given(SIZES, st.integers(1, 8))
def test_ranks_share_a_steps_tokens_to_within_one_row(sizes, ranks):
    shards = shard(np.arange(len(sizes)), sizes, ranks)
    assert sorted(np.concatenate(shards)) == [*range(len(sizes))]
    assert np.ptp([sizes[part].sum() for part in shards]) <= sizes.max()


@QUICK
@given(SIZES)
def test_scoring_takes_every_row_once_within_the_budget(sizes):
    batches = scoring_batches(sizes, 150)
    assert sorted(np.concatenate(batches)) == [*range(len(sizes))]
    assert all(len(rows) == 1 or len(rows) * sizes[rows].max() <= 150 for rows in batches)


@pytest.mark.parametrize("family", FAMILIES)
def test_tokens_equal_transformers_across_chunks(tiny, family, monkeypatch):
    monkeypatch.setattr(encoder_module, "CHUNK_ROWS", 7)
    texts = ["", *(row["text"] for row in sample_rows()[:29])]
    encoder = TextEncoder(open_source(tiny(family), Cache.open()).tokenizer, 24)
    rows = np.random.default_rng(0).permutation(30)
    batch = cached_tokens(Examples.of(texts, texts[::-1]), encoder, Cache.open()).batch(rows)
    theirs = transformers.AutoTokenizer.from_pretrained(tiny(family))
    expected = theirs(texts, texts[::-1], truncation=True, max_length=24)["input_ids"]
    assert sequences(batch) == [expected[row] for row in rows]


def test_tokenising_is_done_once_for_each_content_and_setting(tokenizer, tmp_path, monkeypatch):
    calls, encode = [], TextEncoder.encode
    monkeypatch.setattr(TextEncoder, "encode", lambda *a: calls.append(a) or encode(*a))
    counts = []
    for texts, length in [("ab", 9), ("ab", 9), ("ba", 9), ("ab", 8), (["ab", ""], 9)]:
        cached_tokens(Examples.of(list(texts)), TextEncoder(tokenizer, length), Cache(tmp_path))
        counts.append(len(calls))
    assert counts == [1, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("truncation", "columns", "expected"),
    [
        ("head", ["abcdefghij"], ["[abcd|"]),
        ("head_tail", ["abcdefghij"], ["[abij|"]),
        ("windows", ["abcdefghij"], ["[abcd|", "[defg|", "[ghij|"]),
        ("windows", ["ab"], ["[ab|"]),
        ("head_tail", ["z", "abcdef"], ["[z|af|"]),
        ("windows", ["abc", "z"], ["[ab|z|", "[bc|z|"]),
    ],
)
def test_a_long_text_keeps_what_truncation_says(tokenizer, truncation, columns, expected):
    rows = Examples.of(*([" ".join(column)] for column in columns))
    batch = Tokens(TextEncoder(tokenizer, 6, truncation).encode(rows)).batch(np.array([0]))
    spelt = ["".join(map(tokenizer.id_to_token, ids)) for ids in sequences(batch)]
    assert [text.replace("[CLS]", "[").replace("[SEP]", "|") for text in spelt] == expected
