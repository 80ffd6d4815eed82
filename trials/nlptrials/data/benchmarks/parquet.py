"""The Hugging Face hub's copies of the benchmarks."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nlptrials.data.benchmarks.catalogue import BenchmarkSpec
from nlptrials.data.examples import Examples
from nlptrials.errors import UserError


def parquet_name(split: str) -> str:
    return f"{split.replace('dev', 'validation')}-00000-of-00001.parquet"


def read_parquet(benchmark: BenchmarkSpec, path: Path, labelled: bool) -> Examples:
    assert benchmark.hub, "only a benchmark with a hub copy has Parquet files"
    try:
        table = pq.ParquetFile(path).read()
        if not labelled and "idx" in table.column_names:
            table = table.sort_by("idx")  # A submission is matched to its rows by position.
        texts = tuple(
            table[name].cast(pa.large_string()).fill_null("").combine_chunks()
            for name in benchmark.hub.text
        )
        if not labelled:
            return Examples(texts)
        labels = table["label"].cast(pa.float64()).to_numpy()
    except (pa.ArrowException, KeyError, OSError) as error:
        raise UserError(
            f"{path} is not the hub's copy of {benchmark.title} ({error}). Get a new copy."
        ) from error
    classes = range(len(benchmark.schema.labels))
    valid = np.isfinite(labels) if benchmark.bounds else np.isin(labels, classes)
    if not valid.all():
        row = int(valid.argmin())
        raise UserError(
            f"{path}, row {row + 1}: {labels[row]:g} is not a label of {benchmark.title}. "
            "Get a new copy."
        )
    return Examples(texts, labels.astype(np.float32 if benchmark.bounds else np.int64))
