"""The GLUE tasks, IMDB and SQuAD, from a local copy or a verified download."""

from nlptrials.data.benchmarks.catalogue import BENCHMARKS, BenchmarkSpec, find_benchmark
from nlptrials.data.benchmarks.load import (
    load_benchmark,
    load_dev,
    load_test,
    submission_lines,
    training_files,
)

__all__ = [
    "BENCHMARKS",
    "BenchmarkSpec",
    "find_benchmark",
    "load_benchmark",
    "load_dev",
    "load_test",
    "submission_lines",
    "training_files",
]
