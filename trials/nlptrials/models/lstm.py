"""A bidirectional LSTM over words, for single texts and pairs."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from torch import Tensor, nn

from nlptrials import console
from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.cache import Cache
from nlptrials.data.examples import CHUNK_ROWS, Examples
from nlptrials.data.tokens import Batch, Ints, offsets_of
from nlptrials.errors import UserError
from nlptrials.models.base import Source, TextModel
from nlptrials.models.devices import to_device
from nlptrials.models.kernels import dropout
from nlptrials.models.vectors import Vectors
from nlptrials.tasks import Task

START, UNKNOWN = "[START]", "[UNK]"
MOST_WORDS = 30_000
DEFAULT_WIDTH = 128
VECTOR_SPREAD = 0.3  # Given vectors are scaled to it, so that one learning rate suits them all.


@dataclasses.dataclass(frozen=True)
class Shape:
    vocab_size: int
    embedding_size: int
    hidden_size: int  # Of each direction.
    outputs: int
    pairs: bool


class BiLSTM(TextModel):
    def __init__(self, shape: Shape, rate: float, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.shape, self.rate, self.tokenizer = shape, rate, tokenizer
        self.words = nn.Embedding(shape.vocab_size, shape.embedding_size)
        nn.init.normal_(self.words.weight, std=0.1)
        # Two one-way LSTMs: packed sequences are slow on a CPU, and do not export.
        self.rightward = nn.LSTM(shape.embedding_size, shape.hidden_size, batch_first=True)
        self.leftward = nn.LSTM(shape.embedding_size, shape.hidden_size, batch_first=True)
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
        if self.shape.pairs:
            second = np.add.reduceat(batch.segments, batch.offsets[:-1])
            texts = self._read(batch.ids, np.stack([batch.lengths - second, second], 1).ravel())
            one, other = texts[0::2], texts[1::2]
            features = torch.cat([one, other, one * other, (one - other).abs()], 1)
        else:
            features = self._read(batch.ids, batch.lengths)
        logits: Tensor = self.output(self.hidden(self._drop(features)).relu())
        return logits

    def _read(self, ids: Ints, lengths: Ints) -> Tensor:
        """[texts, 2 * hidden]: the largest value of each state. Padding always comes last."""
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
    defaults: ClassVar[Mapping[str, Any]] = {
        "learning_rate": 2e-3,
        "dropout": 0.3,
        "group_by_length": True,
        "precision": "fp32",
        "epochs": 5,
    }

    def __init__(self, name: str, tokenizer: Tokenizer, saved: Path | None = None) -> None:
        self.name, self.tokenizer, self.saved = name, tokenizer, saved
        masks = (
            token for token in ("[MASK]", "<mask>") if tokenizer.token_to_id(token) is not None
        )
        self.mask_token = next(masks, UNKNOWN)
        self.vectors: Callable[[], Vectors] | None = None  # For the embeddings to start from.

    @classmethod
    def new(cls, tokenizer: Tokenizer) -> "LSTMSource":
        # Each text starts with a mark, so none is empty, and segment ids tell a pair's two apart.
        tokenizer = Tokenizer.from_str(tokenizer.to_str())
        tokenizer.add_special_tokens([START])
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"{START} $A",
            pair=f"{START} $A {START}:1 $B:1",
            special_tokens=[(START, tokenizer.token_to_id(START))],
        )
        return cls("a new BiLSTM", tokenizer)

    @classmethod
    def open(cls, name: str, folder: Path) -> "LSTMSource":
        try:
            return cls(name, Tokenizer.from_file(str(folder / "tokenizer.json")), folder)
        except Exception as error:  # The library raises nothing narrower.
            raise UserError(f"{folder}/tokenizer.json: {error}. Restore the file.") from error

    def build(self, task: Task, settings: Hyperparameters) -> TextModel:
        weights = self._saved_weights()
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
        new = model.state_dict()
        # Another task may need a head of another size.
        fitting = {name: saved for name, saved in weights.items() if saved.shape == new[name].shape}
        model.load_state_dict(new | fitting)
        if vectors:
            model.start_from(vectors)
        return model

    def _saved_weights(self) -> dict[str, Tensor]:
        try:
            return load_file(self.saved / "model.safetensors") if self.saved else {}
        except Exception as error:
            raise UserError(f"Cannot read the weights of {self.name}: {error}.") from error


def learn_words(train: Examples, cache: Cache) -> Tokenizer:
    """A lower-case vocabulary. Words seen once stay unknown, so that [UNK] is trained too."""

    def texts() -> Iterator[list[str]]:
        for column in train.texts:
            for start in range(0, len(column), CHUNK_ROWS):
                yield column[start : start + CHUNK_ROWS].to_pylist()

    def build(folder: Path) -> None:
        tokenizer = Tokenizer(models.WordLevel(unk_token=UNKNOWN))
        tokenizer.normalizer = normalizers.BertNormalizer(strip_accents=False)
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        trainer = trainers.WordLevelTrainer(
            vocab_size=MOST_WORDS, min_frequency=2, special_tokens=[UNKNOWN], show_progress=False
        )
        tokenizer.train_from_iterator(texts(), trainer)
        tokenizer.save(str(folder / "tokenizer.json"))

    key = hashlib.sha256(f"{MOST_WORDS} {train.text_digest}".encode()).hexdigest()
    return Tokenizer.from_file(str(cache.entry("words", key, build) / "tokenizer.json"))
