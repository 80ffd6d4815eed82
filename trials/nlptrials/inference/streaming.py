"""Predicts on a file of any size, a chunk at a time."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from nlptrials import console
from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks import find_benchmark, load_test, submission_lines
from nlptrials.data.examples import named
from nlptrials.data.labels import match_labels
from nlptrials.data.user_files.columns import Texts
from nlptrials.data.user_files.remembered import open_texts
from nlptrials.data.user_files.rows import Chunk, chunks
from nlptrials.errors import CannotOpen, UserError
from nlptrials.files import expanded
from nlptrials.inference.explain import check_explains, heaviest_words
from nlptrials.inference.predictor import Predictor
from nlptrials.inference.protected import data_files
from nlptrials.inference.results import Destination, result_writer, text_output
from nlptrials.io.cache import Cache
from nlptrials.io.outputs import Kept, Output
from nlptrials.io.tables.cells import excerpt
from nlptrials.io.tables.sources import STDIN, fetch, is_remote
from nlptrials.io.tables.table import Table
from nlptrials.tasks.outputs import rows_at_once

ONE_TEXT = "--text"  # In place of a file's name.
SAID_CHARACTERS = 200
EXPLAINED_AT_ONCE = 8  # So that the progress shows.


def check_exists(file: str) -> None:
    """Give the reader's error for a missing file now, as a model is slow to load."""
    if file == STDIN or is_remote(file) or os.path.exists(expanded(file)):
        return
    try:
        fetch(file, Cache.open(), contextlib.ExitStack())
    except CannotOpen as error:
        raise CannotOpen(f"{error} To predict on a text, give it to --text.") from None


def predict_file(
    predictor: Predictor, file: str, settings: Mapping[str, Any], destination: Destination
) -> int:
    """`settings` are `data` keys. Returns the number of rows."""
    with open_texts(file, predictor.schema, Cache.open(), settings) as (table, texts):
        console.say(*table.notes)
        for _ in table.rows():  # So that a bad row is refused now, and not after an hour.
            pass
        console.warn(*table.warnings())
        return _predict(predictor, table, texts, destination)


def predict_texts(predictor: Predictor, texts: Sequence[str], destination: Destination) -> int:
    """One text, or one pair."""
    try:
        "".join(texts).encode()
    except UnicodeError:
        raise UserError("--text or --pair is not valid UTF-8. Put it in a file.") from None
    table = Table(ONE_TEXT, list(named(texts)), lambda _: iter([(1, list(texts))]))
    return _predict(predictor, table, [[at] for at in range(len(texts))], destination)


def _predict(predictor: Predictor, table: Table, texts: Texts, destination: Destination) -> int:
    blank = truncated = 0
    if destination.explain:
        check_explains(predictor.task)
    with (
        result_writer(destination, table, texts, predictor) as write,
        console.progress("Predicting", None, "rows") as progress,
    ):
        size = EXPLAINED_AT_ONCE if destination.explain else rows_at_once(predictor.task.outputs)
        for chunk in (part for whole in chunks(table, texts) for part in _parts(whole, size)):
            rows = list(zip(*chunk.texts, strict=True))
            with console.without_progress():
                predictions = predictor.answers(rows, destination.logits, destination.explain)
            write(chunk, predictions)
            if destination.explain and table.source == ONE_TEXT:
                heaviest = heaviest_words(rows[0], predictions[0])
                console.say(f"The heaviest words: {excerpt(heaviest, SAID_CHARACTERS)}")
            blank += sum(not all(map(str.strip, row)) for row in rows)
            truncated += sum("truncated" in prediction for prediction in predictions)
            progress.update(len(predictions))
    if blank:
        console.warn(f"{blank:,} row(s) have an empty text, so their predictions mean little.")
    console.warn(*predictor.encoder.truncation_warnings(truncated, int(progress.n)))
    return int(progress.n)


def _parts(chunk: Chunk, size: int) -> Iterator[Chunk]:
    for start in range(0, len(chunk.rows), size):
        rows = slice(start, start + size)
        yield Chunk(chunk.rows[rows], [column[rows] for column in chunk.texts])


def write_submission(
    load: Callable[[], Predictor],
    task: str,
    settings: Mapping[str, Any],
    out: Path | None,
    keep: Sequence[Kept],
) -> dict[str, int]:
    """GLUE's files for a benchmark's test sets. Returns the rows of each file written."""
    benchmark = find_benchmark(task)
    to_folder = out is not None and (expanded(out).is_dir() or not out.suffix)
    if len(benchmark.submissions) > 1 and not to_folder:
        raise UserError(
            f"{benchmark.title} has the files {' and '.join(benchmark.submissions)}. "
            "Give --out a folder to put them in."
        )
    if out and not to_folder and out.suffix.lower() not in (".tsv", ".txt"):
        raise UserError(f"A submission is a TSV file, and --out is {out}. Name a .tsv or a folder.")
    data = DataConfig.parse("data", {**settings, "task": task})
    tests = load_test(data, Cache.open())
    keep = [*keep, *data_files(data, f"among the files of {benchmark.title}")]
    outputs = {name: Output.file(out / name if to_folder else out, keep) for name in tests if out}
    predictor = load()
    order = match_labels(predictor.schema, benchmark.schema)
    names = {
        predictor.schema.labels[own]: benchmark.schema.labels[at] for at, own in enumerate(order)
    }
    written = {}
    for name, examples in tests.items():
        predictions = predictor.predictions(examples)
        truncated = sum("truncated" in prediction for prediction in predictions)
        console.warn(*predictor.encoder.truncation_warnings(truncated, len(examples)))
        answers = (
            names.get(answer, answer) for answer in map(predictor.task.answer_of, predictions)
        )
        with text_output(output := outputs.get(name)) as file:
            file.writelines(submission_lines(benchmark, answers))
        if output:
            written[str(output.path)] = len(examples)
    return written
