"""Builds a model and a batch, and compares a forward pass with transformers' own."""

import numpy as np
import torch
import transformers

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.encoder import TextEncoder
from nlptrials.data.examples import Examples, Schema
from nlptrials.data.tokens import Tokens
from nlptrials.families.lstm import LSTMSource
from nlptrials.io.cache import Cache
from nlptrials.models.folder import open_source
from nlptrials.models.words import learn_words, with_start_marks
from nlptrials.tasks import task_for
from support.tiny import sample_rows

TEXTS = [row["text"] for row in sample_rows()[:9]]
LONG = " ".join(row["text"] for row in sample_rows()[:60])
INPUTS = {
    "mixed": [[*TEXTS, "", "a <pad> [PAD] b", LONG[:400]]],
    "pairs": [TEXTS, TEXTS[::-1]],
    "one row": [TEXTS[:1]],
    "the maximum": [[LONG, "a"]],
}
# At the usual 0.02, any forward pass is within 1e-4 of any other.
LOUD = {"initializer_range": 0.2}


def build(name, pairs=False, **settings):
    if name == "lstm":
        source = LSTMSource("new", with_start_marks(learn_words(Examples.of([LONG]), Cache.open())))
    else:
        source = open_source(name, Cache.open())
    task = task_for(Schema("classification", ["a", "b", "c"], pairs=pairs))
    torch.manual_seed(0)
    return source.build(task, Hyperparameters(dropout=0, **settings)), source


def batch_of(source, columns, length=512, **settings):
    tokens = Tokens(TextEncoder(source.tokenizer, length, **settings).encode(Examples.of(*columns)))
    return tokens.batch(np.arange(len(tokens)))


def gradients(model, logits):
    model.zero_grad()
    torch.nn.functional.cross_entropy(logits, torch.arange(len(logits)) % 3).backward()
    return {name: w.grad.clone() for name, w in model.named_parameters() if w.grad is not None}


def assert_matches_transformers(name, columns, kernel="native", shapes=None):
    model, source = build(name)
    model.kernel, model.shapes = kernel, shapes
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    if source.model_type == "xlnet":  # It was pretrained with segments, which transformers 5 omits.
        tokenizer.model_input_names = [*tokenizer.model_input_names, "token_type_ids"]
    inputs = tokenizer(*columns, padding=True, truncation=True, max_length=512, return_tensors="pt")
    ours, theirs = model.train()(batch_of(source, columns)), model.network(**inputs).logits
    if shapes:  # Or the ordinary packing would have run.
        assert model._in_few_shapes(model.encoder.states, batch_of(source, columns)) is not None
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    torch.testing.assert_close(gradients(model, ours), gradients(model, theirs), atol=1e-4, rtol=0)
    return model
