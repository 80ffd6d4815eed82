"""A bidirectional LSTM over words, for single texts and pairs."""

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer
from torch import Tensor, nn

from nlptrials import console
from nlptrials.config.hyperparameters import EMBEDDING_WORDS, Hyperparameters
from nlptrials.data.examples import Ints
from nlptrials.data.tokens import Batch, offsets_of
from nlptrials.errors import UserError
from nlptrials.models.base import Graph, TextModel, read_weights
from nlptrials.models.devices import fastest_precision, to_device
from nlptrials.models.exported import ExportSource
from nlptrials.models.kernels import dropout
from nlptrials.models.memory import refuse_too_many_weights
from nlptrials.models.source import NewModel, Source
from nlptrials.models.spec import FamilySpec
from nlptrials.models.traceable import columns_of
from nlptrials.models.vectors import Vectors, read_vectors
from nlptrials.models.words import mask_token_of
from nlptrials.tasks import Task
from nlptrials.tasks.head import TAGGING_HEAD, TaskHead

DEFAULT_WIDTH = 128
VECTOR_SPREAD = 0.3  # Given vectors are scaled to it, so that one learning rate suits them all.


@dataclasses.dataclass(frozen=True)
class Shape:
    vocab_size: int
    embedding_size: int
    hidden_size: int  # Of each direction.
    outputs: int
    pairs: bool


class _LSTM(nn.LSTM):
    """Stays in fp32 on a CPU without half precision, for which oneDNN may have no kernel."""

    def forward(self, vectors: Any, state: Any = None) -> Any:
        if torch.is_autocast_enabled("cpu") and fastest_precision(vectors.device) == "fp32":
            with torch.autocast("cpu", enabled=False):
                return super().forward(vectors, state)
        return super().forward(vectors, state)


class BiLSTM(TextModel):
    def __init__(self, shape: Shape, rate: float, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.shape, self.rate, self.tokenizer = shape, rate, tokenizer
        self.reads_segments = shape.pairs
        self.words = nn.Embedding(shape.vocab_size, shape.embedding_size)
        nn.init.normal_(self.words.weight, std=0.1)
        # Two one-way LSTMs: packed sequences are slow on a CPU, and do not export.
        self.rightward = _LSTM(shape.embedding_size, shape.hidden_size, batch_first=True)
        self.leftward = _LSTM(shape.embedding_size, shape.hidden_size, batch_first=True)
        self.hidden = nn.Linear(shape.hidden_size * (8 if shape.pairs else 2), shape.hidden_size)
        self.output = nn.Linear(shape.hidden_size, shape.outputs)

    @property
    def output_layer(self) -> nn.Linear:
        return self.output

    @property
    def word_embeddings(self) -> nn.Embedding:
        return self.words

    @torch.no_grad()
    def start_from(self, vectors: Vectors) -> None:
        """Words that have no vector keep their random start."""
        shared = {
            i: vectors.rows[w] for w, i in self.tokenizer.get_vocab().items() if w in vectors.rows
        }
        table = vectors.table * (VECTOR_SPREAD / (vectors.table.std() or 1.0))
        self.words.weight[list(shared)] = torch.from_numpy(table[list(shared.values())]).float()
        console.say(f"{len(shared):,} of {self.shape.vocab_size:,} tokens start from vectors.")

    def sequence_logits(self, batch: Batch) -> Tensor:
        if self.task_head.token_layer:
            return self._token_logits(*self.padded_inputs(batch))
        if self.shape.pairs:
            second = np.add.reduceat(batch.segments, batch.offsets[:-1])
            texts = self._read(batch.ids, np.stack([batch.lengths - second, second], 1).ravel())
            return self._head(texts[0::2], texts[1::2])
        return self._head(self._read(batch.ids, batch.lengths))

    def _token_logits(self, ids: Tensor, mask: Tensor, segments: Tensor) -> Tensor:
        """[sequences, longest, outputs], from both directions' states at each token."""
        vectors = self._drop(self.words(ids))
        backwards = ((mask.sum(1, keepdim=True) - 1 - columns_of(ids)) * mask)[..., None]
        leftward, _ = self.leftward(vectors.gather(1, backwards.expand_as(vectors)))
        leftward = leftward.gather(1, backwards.expand_as(leftward))
        return self._head(torch.cat([self.rightward(vectors)[0], leftward], 2))

    def _head(self, one: Tensor, other: Tensor | None = None) -> Tensor:
        features = (
            one if other is None else torch.cat([one, other, one * other, (one - other).abs()], 1)
        )
        logits: Tensor = self.output(self.hidden(self._drop(features)).relu())
        return logits

    def _read(self, ids: Ints, lengths: Ints) -> Tensor:
        """[texts, 2 * hidden]: both directions' states, max-pooled over each text."""
        columns, starts = np.arange(lengths.max()), offsets_of(lengths)[:-1, None]
        real = columns < lengths[:, None]  # [texts, longest]
        padding = to_device(~real[..., None], self.device)
        vectors = self._drop(self.words(to_device(ids, self.device)))  # [tokens, embedding]
        pooled = []
        orders = ((self.rightward, columns), (self.leftward, lengths[:, None] - 1 - columns))
        for lstm, order in orders:
            tokens = to_device(np.where(real, starts + order, 0).ravel(), self.device)
            states, _ = lstm(vectors.index_select(0, tokens).view(*real.shape, -1))
            pooled.append(states.masked_fill(padding, -1.0).max(1).values)  # States exceed -1.
        return torch.cat(pooled, 1)

    def graph(self, remove_padding: bool) -> Graph:
        def read(ids: Tensor, starts: Tensor, lengths: Tensor) -> Tensor:
            columns = columns_of(ids)
            real, pooled = columns < lengths, []
            for lstm, order in ((self.rightward, columns), (self.leftward, lengths - 1 - columns)):
                states, _ = lstm(self.words(ids.gather(1, (starts + order) * real.long())))
                pooled.append(states.masked_fill(~real[..., None], -1.0).amax(1))
            return torch.cat(pooled, 1)

        def logits(ids: Tensor, mask: Tensor, segments: Tensor) -> Tensor:
            second = (segments * mask).sum(1, keepdim=True)
            first = mask.sum(1, keepdim=True) - second
            one = read(ids, torch.zeros_like(first), first)
            return self._head(one, read(ids, first, second) if self.shape.pairs else None)

        return self._token_logits if self.task_head.token_layer else logits

    def refusal(self, form: str, remove_padding: bool) -> str | None:
        if form == "pt2":
            return "torch.export fixes the length of an LSTM's input"
        return super().refusal(form, remove_padding)

    def _drop(self, inputs: Tensor) -> Tensor:
        return dropout(inputs, self.rate if self.training else 0.0)

    def write(self, folder: Path, weights: Mapping[str, Tensor], max_length: int) -> None:
        # On CUDA the LSTM's weights share one buffer, which safetensors would refuse.
        save_file({k: v.clone() for k, v in weights.items()}, folder / "model.safetensors")
        self.tokenizer.save(str(folder / "tokenizer.json"))
        config = {"model_type": "lstm", **dataclasses.asdict(self.shape)}
        (folder / "config.json").write_text(json.dumps(config, indent=2))


class LSTMSource(Source):
    model_type = "lstm"
    heads = (TaskHead(), TAGGING_HEAD)

    def __init__(self, name: str, tokenizer: Tokenizer, saved: Path | None = None) -> None:
        self.name, self.tokenizer, self.saved = name, tokenizer, saved
        self.mask_token = mask_token_of(tokenizer)
        self.vectors: Callable[[], Vectors] | None = None  # For the embeddings to start from.

    def check(self, task: Task, settings: Hyperparameters) -> None:
        super().check(task, settings)
        embedding = settings.embedding_size or DEFAULT_WIDTH
        hidden = settings.hidden_size or DEFAULT_WIDTH
        weights = self.tokenizer.get_vocab_size() * embedding + 8 * hidden * (embedding + hidden)
        refuse_too_many_weights(weights, "hyperparameters.hidden_size or embedding_size")

    def build(self, task: Task, settings: Hyperparameters) -> TextModel:
        weights = read_weights(self.saved / "model.safetensors") if self.saved else {}
        with torch.random.fork_rng(devices=[]):  # A teacher that is not cached draws as it loads.
            vectors = self.vectors() if self.vectors else None
        embedding = vectors.table.shape[1] if vectors else settings.embedding_size or DEFAULT_WIDTH
        hidden = settings.hidden_size or DEFAULT_WIDTH
        if embedding < (settings.embedding_size or 0):
            raise UserError(
                f"hyperparameters.embedding_size is {settings.embedding_size}, and the vectors "
                f"have {embedding} columns. Lower it, or leave it out."
            )
        if weights:
            embedding, hidden = weights["words.weight"].shape[1], len(weights["hidden.bias"])
        words, pairs = self.tokenizer.get_vocab_size(), bool(task.schema.pairs)
        shape = Shape(words, embedding, hidden, task.outputs, pairs)
        model = BiLSTM(shape, settings.dropout or 0.0, self.tokenizer)
        model.task_head = task.head
        new = model.state_dict()
        # Another task may need a head of another size.
        fitting = {name: saved for name, saved in weights.items() if saved.shape == new[name].shape}
        model.load_state_dict(new | fitting)
        if vectors:
            model.start_from(vectors)
        return model


def new_lstm(new: NewModel) -> LSTMSource:
    """Choose a new BiLSTM's vocabulary, and the vectors that its embeddings start from."""
    teacher, width = new.teacher, new.settings.embedding_size
    has_vectors = teacher and not isinstance(teacher.source, ExportSource)
    embeddings = new.settings.embeddings or ("teacher" if has_vectors else "random")
    if embeddings == "teacher" and teacher is None:
        raise UserError("embeddings: teacher needs one. Set hyperparameters.teacher, or remove it.")
    if embeddings not in EMBEDDING_WORDS and not Path(embeddings).is_file():
        raise UserError(
            f"hyperparameters.embeddings: {embeddings} is not a file. "
            "Write teacher, random, or the path of a GloVe or fastText text file."
        )
    teacher = teacher if embeddings == "teacher" else None
    source = LSTMSource(
        "a new BiLSTM", new.tokenizer(teacher.source.tokenizer if teacher else None)
    )
    source.chosen = {"embeddings": embeddings}
    if teacher:
        source.vectors = functools.partial(teacher.vectors, width or DEFAULT_WIDTH)
    elif embeddings != "random":
        words = source.tokenizer.get_vocab()
        source.vectors = functools.partial(read_vectors, Path(embeddings), words, width)
    return source


PLUGINS = [
    FamilySpec(
        "lstm",
        defaults={
            "learning_rate": 2e-3,
            "dropout": 0.3,
            "group_by_length": True,
            "precision": "fp32",
        },
        least_epochs=5,
        new=new_lstm,
        open=LSTMSource,
        own_keys=("embeddings", "embedding_size", "hidden_size"),
        title="BiLSTM",
    )
]
