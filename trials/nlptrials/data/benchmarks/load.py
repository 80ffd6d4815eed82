"""Reads a benchmark's splits, for training, scoring or a submission."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nlptrials import console
from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks.catalogue import DIAGNOSTIC, BenchmarkSpec
from nlptrials.data.benchmarks.diagnostic import Diagnostic
from nlptrials.data.benchmarks.edition import Edition, Warn
from nlptrials.data.benchmarks.sources import edition_of, locate
from nlptrials.data.examples import Corpus, Examples, Schema
from nlptrials.data.seen import Seen
from nlptrials.data.unseen import Earlier
from nlptrials.data.user_files.folds import with_folds
from nlptrials.data.user_files.splits import units_of
from nlptrials.errors import RunFailed, UserError
from nlptrials.io.cache import Cache


def load_benchmark(data: DataConfig, cache: Cache) -> Corpus:
    edition = edition_of(data, cache)
    return divide_benchmark(edition, read_benchmark(edition), data, Earlier())


def read_benchmark(edition: Edition) -> Corpus:
    """With its own splits."""
    benchmark = edition.benchmark
    warnings: list[str] = []
    others = _read(edition, benchmark.for_training, warnings.append)
    train, dev = others.pop("train"), others.pop("")
    return Corpus(
        benchmark.schema,
        benchmark.metric,
        train,
        dev,
        others.pop("test", None),
        also_validation=others,
        preview=_preview(benchmark.schema, train),
        warnings=list(dict.fromkeys(warnings)),
    )


def divide_benchmark(
    edition: Edition, corpus: Corpus, data: DataConfig, earlier: Earlier
) -> Corpus:
    """With folds or a holdout, the dev set becomes the test set."""
    benchmark, train = edition.benchmark, corpus.train
    tested = dataclasses.replace(
        corpus, test=corpus.validation, also_validation={}, also_test=corpus.also_validation
    )
    if data.fold_count:
        units = units_of(edition.together(train).text_hashes(), None)
        return with_folds(tested, data, units, earlier)
    if data.holdout is not None:
        rest, held = _hold_out(edition, train, data.holdout, data.split_seed)
        new = held if data.include_seen else held.where(~Seen(rest.text_hashes()).among(held))
        if not len(new):
            raise UserError("Every row of data.holdout repeats a training row. Raise that share.")
        seen_rows = {"validation": len(held) - len(new)}
        return dataclasses.replace(tested, train=rest, validation=new, seen_rows=seen_rows)
    if benchmark.dev[""] != "test":
        return corpus
    warning = (
        f"{benchmark.title} has no dev set, so its test set picks the best model, and the "
        "score flatters it. For a score to report, set data.holdout: 0.1."
    )
    return dataclasses.replace(corpus, warnings=[*corpus.warnings, warning])


def load_dev(data: DataConfig, cache: Cache) -> tuple[Schema, dict[str, Examples]]:
    """The dev sets, by the suffix of their metrics. The main one has the key ""."""
    edition = edition_of(data, cache)
    return edition.benchmark.schema, _read(edition, edition.benchmark.dev, console.warn)


def load_test(data: DataConfig, cache: Cache) -> dict[str, Examples]:
    """The sets without labels, by the name of their submission file."""
    edition = edition_of(data, cache)
    benchmark = edition.benchmark
    if not benchmark.submissions:
        raise UserError(
            f"{benchmark.title} has no test set without labels to submit. "
            f"Use `nlptrials evaluate MODEL --task {benchmark.name}`."
        )
    tests = _read(edition, benchmark.submissions, console.warn)
    if benchmark.with_diagnostic:
        try:
            diagnostic = Diagnostic(DIAGNOSTIC, data, cache)
            tests |= _read(diagnostic, DIAGNOSTIC.submissions, console.warn)
        except UserError as error:
            console.warn(f"AX.tsv is not written, and GLUE's server asks for it. {error}")
    return tests


def training_files(data: DataConfig, cache: Cache) -> set[Path]:
    """The files that another machine needs in `benchmark.folder` to train without a download."""
    edition = edition_of(data, cache)
    copy = locate(edition, [*edition.benchmark.for_training.values()], lambda _: None)
    return {file for files in copy.values() for file in edition.needed(files)}


def submission_lines(benchmark: BenchmarkSpec, predictions: Iterable[str | float]) -> Iterator[str]:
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


def _read(edition: Edition, splits: Mapping[str, str], warn: Warn) -> dict[str, Examples]:
    """The rows of each split, under the same key as in `splits`."""
    benchmark, read = edition.benchmark, {}
    copy = locate(edition, list(splits.values()), warn)
    for key, split in splits.items():
        rows, source = edition.read(split, copy[split], warn), edition.origin(copy[split])
        if not len(rows):
            raise UserError(f"{source} has no {split} rows of {benchmark.title}. Get a new copy.")
        if len(rows) != benchmark.rows[split]:
            warn(
                f"{source} has {len(rows):,} {split} rows, and the official {benchmark.title} has "
                f"{benchmark.rows[split]:,}. Scores from it are not benchmark scores."
            )
        read[key] = dataclasses.replace(rows, numbers=np.arange(len(rows)), columns=None)
    return read


def _hold_out(
    edition: Edition, rows: Examples, share: float, seed: int
) -> tuple[Examples, Examples]:
    count = round(len(rows) * share)
    if not 0 < count < len(rows):
        raise UserError(
            f"data.holdout is {share}, which takes {count:,} of {len(rows):,} training rows. "
            "Choose a share that leaves rows on both sides."
        )
    held = np.zeros(len(rows), bool)
    held[edition.held_out(rows, count, seed)] = True
    return rows.take(np.flatnonzero(~held)), rows.take(np.flatnonzero(held))


def _preview(schema: Schema, rows: Examples) -> list[dict[str, Any]]:
    def shown(target: Any) -> Any:
        if rows.gold.dtype == object:
            return target.shown
        return schema.labels[target] if schema.labels else float(str(target))

    return rows.preview(map(shown, rows.gold))
