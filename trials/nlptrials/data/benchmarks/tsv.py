"""GLUE's TSV files. They escape nothing, so a quote is text like any other."""

import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from nlptrials.data.benchmarks.catalogue import BenchmarkSpec
from nlptrials.data.examples import Examples
from nlptrials.errors import UserError
from nlptrials.io.tables.cells import listing

RESTORE = "Restore the file from the official archive."
LINES_NAMED = 5


def read_tsv(
    benchmark: BenchmarkSpec,
    path: Path,
    labelled: bool,
    warn: Callable[[str], None],
    keep: Callable[[Mapping[str, str]], bool] = bool,
) -> Examples:
    lines = split_lines(path)
    header = benchmark.header if labelled and benchmark.header else next(lines, (0, []))[1]
    for name in (*benchmark.text, benchmark.label) if labelled else benchmark.text:
        if name not in header:
            raise UserError(f"{path}, line 1: {benchmark.title} has a column {name!r}. {RESTORE}")

    columns: list[list[str]] = [[] for _ in benchmark.text]
    targets, skipped = [], []
    for number, fields in lines:
        if len(fields) != len(header):
            if not labelled:  # A submission is matched to its rows by position.
                raise UserError(
                    f"{path}, line {number}: {len(fields)} fields, not {len(header)}. {RESTORE}"
                )
            skipped.append(number)
        elif keep(row := dict(zip(header, fields, strict=True))):
            for column, name in zip(columns, benchmark.text, strict=True):
                column.append(row[name])
            if labelled:
                targets.append(_target(benchmark, row[benchmark.label], path, number))
    if skipped:
        named = listing(map(str, skipped), LINES_NAMED)
        warn(
            f"{path}, line {named}: skipped {len(skipped):,} of its rows, "
            f"for not having {len(header)} fields. {RESTORE}"
        )
    kind = np.float32 if benchmark.bounds else np.int64
    return Examples.of(*columns, targets=np.array(targets, kind) if labelled else None)


def split_lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and fields. Only a line feed ends a line: the text holds other breaks."""
    with path.open("rb") as file:
        for number, raw in enumerate(file, 1):
            try:
                line = raw.rstrip(b"\r\n").decode("utf-8-sig" if number == 1 else "utf-8")
            except UnicodeDecodeError:
                raise UserError(f"{path}, line {number}: not UTF-8. {RESTORE}") from None
            if line:
                yield number, line.split("\t")


def _target(benchmark: BenchmarkSpec, label: str, path: Path, line: int) -> float:
    try:
        if not benchmark.bounds:
            return benchmark.schema.codes.index(label.strip())
        if math.isfinite(value := float(label)):
            return value
    except ValueError:
        pass
    expected = "a number" if benchmark.bounds else f"one of {', '.join(benchmark.schema.codes)}"
    raise UserError(f"{path}, line {line}: the label {label!r} is not {expected}. {RESTORE}")
