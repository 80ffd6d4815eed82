"""Reads a benchmark's splits, for training, scoring or a submission."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nlptrials import console
from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks import imdb, mrpc, squad
from nlptrials.data.benchmarks.catalogue import Benchmark, find_benchmark
from nlptrials.data.benchmarks.parquet import read_parquet
from nlptrials.data.benchmarks.sources import locate
from nlptrials.data.benchmarks.tsv import read_tsv
from nlptrials.data.cache import Cache
from nlptrials.data.examples import Answers, Corpus, Examples, Schema
from nlptrials.data.user_files.kinds import read_as
from nlptrials.errors import RunFailed, UserError

PREVIEW_ROWS = 5


def load_benchmark(data: DataConfig, cache: Cache) -> Corpus:
    benchmark = _benchmark(data)
    warnings: list[str] = []
    rows = _read(benchmark, _labelled_splits(benchmark), data, cache, warnings.append)
    others = {name: rows[split] for name, split in benchmark.dev.items()}
    train, dev = rows["train"], others.pop("")
    if data.holdout is None and benchmark.dev[""] == "test":
        warnings.append(
            f"{benchmark.title} has no dev set, so its test set picks the best model, and the "
            "score flatters it. For a score to report, set data.holdout: 0.1."
        )
    corpus = Corpus(
        benchmark.schema,
        benchmark.metric,
        train,
        dev,
        also_validation=others,
        preview=_preview(benchmark.schema, train),
        warnings=list(dict.fromkeys(warnings)),
    )
    if data.holdout is None:
        return corpus
    rest, held = _hold_out(benchmark, train, data.holdout, data.split_seed)
    return dataclasses.replace(
        corpus, train=rest, validation=held, test=dev, also_validation={}, also_test=others
    )


def load_dev(data: DataConfig, cache: Cache) -> tuple[Schema, dict[str, Examples]]:
    """The sets that are scored. The main one has the key ""."""
    benchmark = _benchmark(data)
    rows = _read(benchmark, list(benchmark.dev.values()), data, cache, console.warn)
    return benchmark.schema, {name: rows[split] for name, split in benchmark.dev.items()}


def load_test(data: DataConfig, cache: Cache) -> dict[str, Examples]:
    """The sets without labels, by the name of their submission file."""
    benchmark = _benchmark(data)
    if not benchmark.submissions:
        raise UserError(
            f"{benchmark.title} has no test set without labels to submit. "
            f"Use `nlptrials evaluate MODEL --task {benchmark.name}`."
        )
    rows = _read(benchmark, list(benchmark.submissions.values()), data, cache, console.warn)
    return {name: rows[split] for name, split in benchmark.submissions.items()}


def training_files(data: DataConfig, cache: Cache) -> set[Path]:
    """What to copy into `benchmark.folder` under another root, to train from there."""
    benchmark = _benchmark(data)
    copy = locate(benchmark, _labelled_splits(benchmark), data, cache, lambda _: None)
    return {f for files in copy.values() for f in files if not f.match(imdb.ARCHIVES)}


def submission_lines(benchmark: Benchmark, predictions: Iterable[str | float]) -> Iterator[str]:
    """A file for GLUE's server, from label names or values. Each line ends with its line feed."""
    codes = dict(zip(benchmark.schema.labels, benchmark.schema.codes, strict=True))
    yield "index\tprediction\n"
    for index, prediction in enumerate(predictions):
        if not benchmark.bounds:
            yield f"{index}\t{codes[str(prediction)]}\n"
        elif math.isnan(value := float(prediction)):
            raise RunFailed(f"The model's prediction for row {index} is not a number.")
        else:
            low, high = benchmark.bounds
            yield f"{index}\t{max(low, min(value, high)):.3f}\n"


def _benchmark(data: DataConfig) -> Benchmark:
    assert data.task is not None
    benchmark = find_benchmark(data.task)
    if data.kind and read_as(data.kind) != benchmark.schema.kind:
        raise UserError(
            f"data.kind (or data.output_mode) is {data.kind}, but {benchmark.title} is "
            f"{benchmark.schema.kind}. Remove the key."
        )
    schema = dataclasses.replace(benchmark.schema, kind=data.kind or benchmark.schema.kind)
    return dataclasses.replace(benchmark, schema=schema)


def _labelled_splits(benchmark: Benchmark) -> list[str]:
    return ["train", *benchmark.dev.values()]


def _read(
    benchmark: Benchmark,
    splits: Sequence[str],
    data: DataConfig,
    cache: Cache,
    warn: Callable[[str], None],
) -> dict[str, Examples]:
    read = {}
    for split, files in locate(benchmark, splits, data, cache, warn).items():
        labelled = split not in benchmark.submissions.values()
        source = next((file for file in files if file.match(imdb.ARCHIVES)), files[0])
        if benchmark.has_questions:
            rows = squad.read_squad(files[0], cache)
        elif files[0].suffix == ".parquet":
            rows = read_parquet(benchmark, files[0], labelled)
        elif files[0].suffix == ".tsv":
            rows = read_tsv(benchmark, files[0], labelled, warn)
        elif benchmark.name == "mrpc":
            rows = mrpc.read_raw(benchmark, split, files, warn)
        else:
            rows = imdb.read_folder(files[0], split)
        if not len(rows):
            raise UserError(f"{source} has no {split} rows of {benchmark.title}. Get a new copy.")
        if len(rows) != benchmark.rows[split]:
            warn(
                f"{source} has {len(rows):,} {split} rows, and the official {benchmark.title} has "
                f"{benchmark.rows[split]:,}. Scores from it are not benchmark scores."
            )
        read[split] = imdb.alternate(rows) if benchmark.name == "imdb" else rows
    return read


def _hold_out(
    benchmark: Benchmark, rows: Examples, share: float, seed: int
) -> tuple[Examples, Examples]:
    """Draw evenly along the sorted targets, which stratifies classes and scores alike."""
    count = round(len(rows) * share)
    if not 0 < count < len(rows):
        raise UserError(
            f"data.holdout is {share}, which takes {count:,} of {len(rows):,} training rows. "
            "Choose a share that leaves rows on both sides."
        )
    held = np.zeros(len(rows), bool)
    if benchmark.has_questions:
        held[squad.held_contexts(rows, count, seed)] = True
    else:
        order = np.lexsort((np.random.default_rng(seed).random(len(rows)), rows.gold))
        held[order[(2 * np.arange(count) + 1) * len(rows) // (2 * count)]] = True
    return rows.take(np.flatnonzero(~held)), rows.take(np.flatnonzero(held))


def _preview(schema: Schema, rows: Examples) -> list[dict[str, Any]]:
    def shown(target: Any) -> Any:
        if isinstance(target, Answers):
            return list(target.texts)
        return schema.labels[target] if schema.labels else float(str(target))

    return [
        {
            key: column[row].as_py()
            for key, column in zip(("text", "pair"), rows.texts, strict=False)
        }
        | {"label": shown(target)}
        for row, target in enumerate(rows.gold[:PREVIEW_ROWS])
    ]
