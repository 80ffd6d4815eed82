"""Embeds texts. Each is kept in the cache by its own hash, so it is embedded only once.

A model's entries are shards: the texts that one call had to embed, as keys and vectors.
"""

import contextlib
import hashlib
from pathlib import Path

import numpy as np

from nlptrials.data.encoder import TextEncoder
from nlptrials.data.examples import Examples
from nlptrials.data.tokens import Tokens
from nlptrials.inference.torch_runner import TorchRunner
from nlptrials.io.cache import Cache
from nlptrials.models.pooled import PooledModel
from nlptrials.tasks.outputs import Array

KEYS, VECTORS = "keys.npy", "vectors.npy"
KEY_BYTES = 16


class Embedder:
    def __init__(self, model: PooledModel, encoder: TextEncoder, cache: Cache, digest: str) -> None:
        """`digest` stands for the model's weights, and for how they are run."""
        self.model, self.encoder, self.cache = model, encoder, cache
        whole = f"{digest} {type(model).__name__} {model.features.mode} {encoder.digest}"
        self._kind = f"embeddings/{hashlib.sha256(whole.encode()).hexdigest()}"

    def embed(self, examples: Examples) -> Array:
        """[rows, width]"""
        keys = _keys_of(examples)
        vectors = np.empty((len(keys), self.model.features.width), np.float32)
        missing = np.ones(len(keys), np.bool_)
        for shard in self.cache.entries(self._kind):
            if missing.any():
                self._fill_from(shard, keys, vectors, missing)
        if missing.any():
            firsts = np.unique(keys[missing], return_index=True)[1]
            new = np.flatnonzero(missing)[np.sort(firsts)]
            self._fill_from(self._add_shard(examples.take(new), keys[new]), keys, vectors, missing)
        assert not missing.any(), "a shard that was just made holds the rest"
        return vectors

    def _fill_from(self, shard: Path, keys: Array, vectors: Array, missing: Array) -> None:
        """Copy into `vectors` the missing rows that a shard holds, and mark them as found."""
        with contextlib.suppress(OSError, ValueError, EOFError):  # A damaged shard is passed over.
            held = np.load(shard / KEYS, allow_pickle=False)
            rows = np.flatnonzero(missing)
            places = np.searchsorted(held, keys[rows]).clip(max=len(held) - 1)
            found = held[places] == keys[rows]
            # Only a shard that is of use is worth checking.
            if found.any() and self.cache.find(self._kind, shard.name):
                stored = np.load(shard / VECTORS, mmap_mode="r", allow_pickle=False)
                vectors[rows[found]] = stored[places[found]]
                missing[rows[found]] = False

    def _add_shard(self, examples: Examples, keys: Array) -> Path:
        def build(folder: Path) -> None:
            order = np.argsort(keys)
            np.save(folder / KEYS, keys[order])
            np.save(folder / VECTORS, self._compute(examples)[order])

        return self.cache.entry(self._kind, hashlib.sha256(keys.tobytes()).hexdigest(), build)

    def _compute(self, examples: Examples) -> Array:
        return TorchRunner(self.model).embeddings(Tokens(self.encoder.encode(examples)))


def _keys_of(examples: Examples) -> Array:
    """A hash of each row's exact text, or of its two."""
    hashes = bytearray()
    for texts in examples.each():
        framed = "".join(f"{len(text)}:{text}" for text in texts)
        hashes += hashlib.blake2b(framed.encode(), digest_size=KEY_BYTES).digest()
    return np.frombuffer(hashes, f"S{KEY_BYTES}")
