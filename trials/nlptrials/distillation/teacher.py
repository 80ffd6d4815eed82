"""A teacher, whose answers are cached. It is loaded only when the cache lacks one."""

import json
import platform
import time
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nlptrials import console
from nlptrials.data.examples import Examples, Schema
from nlptrials.data.labels import match_labels
from nlptrials.errors import UserError
from nlptrials.inference.predictor import Predictor, open_predictor
from nlptrials.io.cache import Cache
from nlptrials.models.devices import autocast, choose_device, fastest_precision
from nlptrials.models.folder import digest_of, files_of, find_model, open_source
from nlptrials.models.vectors import Vectors, narrowed
from nlptrials.tasks.base import Array

CHUNK_ROWS = 2048  # The most that an interruption can lose.
TIMED_ROWS = 512


class Teacher:
    def __init__(self, name: str, schema: Schema, cache: Cache) -> None:
        """`schema` is the student's. Logits come in the order of its labels."""
        self.name, self.cache = name, cache
        self.device = "auto"
        self.source = open_source(name, cache)
        own = self.source.schema
        if own is None or own.pairs not in (None, schema.pairs):
            fault = "has no head"
            if own:
                fault = "reads pairs" if own.pairs else "reads single texts"
            raise UserError(
                f"hyperparameters.teacher: {name} {fault}. Name a model trained on this task."
            )
        try:
            self._order = match_labels(own, schema) or [0]
        except UserError as error:
            raise UserError(f"hyperparameters.teacher: {error}") from None

    @cached_property
    def digest(self) -> str:
        return digest_of(find_model(self.name, self.cache))

    @cached_property
    def _predictor(self) -> Predictor:
        return open_predictor(self.name, self.source.device or self.device, self.cache)

    def release(self) -> None:
        """Free its weights, before the student needs the memory."""
        vars(self).pop("_predictor", None)

    def _cached(self, key: str, compute: Callable[[], Array]) -> Array:
        def build(folder: Path) -> None:
            np.save(folder / "values.npy", compute())

        folder = self.cache.entry("teacher", f"{self.digest} {key}", build)
        values: Array = np.load(folder / "values.npy", allow_pickle=False)
        return values

    def label(self, parts: list[Examples], rank: int = 0, ranks: int = 1) -> Array:
        """The teacher's logits for all the parts. Each rank starts at a different chunk."""
        chunks = [
            Examples(tuple(column[start : start + CHUNK_ROWS] for column in part.texts))
            for part in parts
            for start in range(0, len(part), CHUNK_ROWS)
        ]
        found = {}
        with console.progress("Teacher", sum(map(len, chunks)), "rows") as progress:
            for index in np.roll(range(len(chunks)), -(rank * len(chunks) // ranks)):
                rows = chunks[index]
                found[index] = self._cached(rows.text_digest, partial(self._quickly, rows))
                progress.update(len(rows))
        return np.concatenate([found[index] for index in sorted(found)])[:, self._order]

    def _quickly(self, rows: Examples) -> Array:
        """Logits in bf16 where that is quicker. Its error matters only to a regression."""
        model = self._predictor.model
        pays = model.device.type == "cuda" or model.has_kernel_choice
        exact = self._predictor.task.gives_value  # In bf16, the years near 2000 go in eights.
        half = pays and not exact and fastest_precision(model.device) == "bf16"  # fp16 overflows.
        with console.muted(), autocast(model.device, "bf16" if half else "fp32"):
            return self._predictor.logits(rows)

    def exact_logits(self, rows: Examples) -> Array:
        logits = self._cached(f"fp32 {rows.text_digest}", lambda: self._predictor.logits(rows))
        return logits[:, self._order]

    def vectors(self, width: int) -> Vectors:
        """Its word embeddings, reduced to at most `width` columns."""

        def reduce() -> Array:
            if (table := self._predictor.model.word_embeddings) is None:
                raise UserError(
                    f"The embeddings of {self.name} cannot be read. "
                    "Set hyperparameters.embeddings to random, or to a file of vectors."
                )
            return narrowed(table.weight.numpy(force=True), width)

        return Vectors(self.source.tokenizer.get_vocab(), self._cached(f"vectors {width}", reduce))

    def figures(self, rows: Examples) -> dict[str, Any]:
        def build(folder: Path) -> None:
            found = measure(self._predictor, find_model(self.name, self.cache), rows)
            (folder / "figures.json").write_text(json.dumps(found))

        where = f"{platform.node()} {choose_device(self.device)} {torch.get_num_threads()}"
        folder = self.cache.entry("teacher", f"{self.digest} {rows.text_digest} {where}", build)
        return dict(json.loads((folder / "figures.json").read_text()))


def measure(predictor: Predictor, folder: Path, rows: Examples) -> dict[str, Any]:
    """A model's size, and its speed from text to logits."""
    timed = rows.head(TIMED_ROWS)
    predictor.logits(rows.head(8))
    start = time.perf_counter()
    predictor.logits(timed)
    return {
        "rows_per_second": len(timed) / (time.perf_counter() - start),
        "parameters": sum(weight.numel() for weight in predictor.model.parameters()) or None,
        "bytes": sum(file.stat().st_size for file in files_of(folder)),
    }
