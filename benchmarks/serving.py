"""Times `nlptrials serve` and pipeline behind FastAPI, on SST-2 dev sentences, in turns.

python benchmarks/serving.py MODEL... [--requests 256] [--singles 64] [--repeats 3]

Each MODEL is distilbert-base-uncased-finetuned-sst-2-english, or an export of it.
"""

import argparse
import asyncio
import contextlib
import dataclasses
import json
import statistics
import time
from pathlib import Path

import numpy as np

from figures import hardware, spread
from http_load import Client, served, started
from nlptrials.cli.output import print_table
from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks import load_benchmark
from nlptrials.io.cache import Cache

CLIENTS = 32
MOST_SECONDS = 120  # For one turn.
HEADER = (
    *("", "correct", "requests/s", "ratio (range)", "median ms", "p99 ms"),
    *("alone: median ms", "alone: p99 ms"),
)
Rows = list[tuple[str, str]]  # Sentences and their labels.


@dataclasses.dataclass
class Turn:
    rate: float = 0
    correct: int = 0
    waits: list[float] = dataclasses.field(default_factory=list)  # In milliseconds.


async def take_turn(port: int, path: str, rows: Rows, clients: int) -> Turn:
    """Each client sends its next sentence as soon as it has an answer."""
    turn, left = Turn(), iter(rows)

    async def send() -> None:
        client = await Client(port).connect()
        for text, label in left:
            sent = time.perf_counter()
            status, answer = await client.post(path, json.dumps({"inputs": text}).encode())
            turn.waits.append(1000 * (time.perf_counter() - sent))
            assert status == 200, answer
            turn.correct += answer[0][0]["label"].lower() == label
        await client.close()

    start = time.perf_counter()
    await asyncio.wait_for(asyncio.gather(*(send() for _ in range(clients))), MOST_SECONDS)
    turn.rate = len(rows) / (time.perf_counter() - start)
    return turn


def percentiles(turns: list[Turn]) -> list[str]:
    waits = [wait for turn in turns for wait in turn.waits]
    return [f"{wait:,.1f}" for wait in np.percentile(waits, [50, 99])]


def race(servers: dict[str, tuple[int, str]], options: argparse.Namespace) -> list[list[str]]:
    """Ratios are against the pipeline that was the faster in each round."""
    corpus = load_benchmark(DataConfig(task="sst2"), Cache.open("shared"))
    labels = [corpus.schema.labels[target] for target in corpus.validation.gold]
    rows = list(zip(corpus.validation.texts[0].to_pylist(), labels, strict=True))
    together: dict[str, list[Turn]] = {name: [] for name in servers}
    alone: dict[str, list[Turn]] = {name: [] for name in servers}
    for server in servers.values():
        asyncio.run(take_turn(*server, rows[-CLIENTS:], CLIENTS))  # A warm-up.
    for repeat in range(options.repeats):
        own = rows[repeat :: options.repeats][: options.requests]
        for name, server in list(servers.items())[:: -1 if repeat % 2 else 1]:
            together[name].append(asyncio.run(take_turn(*server, own, CLIENTS)))
            alone[name].append(asyncio.run(take_turn(*server, own[: options.singles], 1)))
    rates = {name: [turn.rate for turn in turns] for name, turns in together.items()}
    best = list(map(max, rates["pipeline, def"], rates["pipeline, async def"]))
    return [
        [
            name,
            f"{sum(turn.correct for turn in turns)}/{sum(len(turn.waits) for turn in turns)}",
            *(f"{statistics.median(rates[name]):,.1f}", spread(rates[name], best)),
            *percentiles(turns),
            *percentiles(alone[name]),
        ]
        for name, turns in together.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--requests", type=int, default=256, help="in a turn of 32 clients")
    parser.add_argument("--singles", type=int, default=64, help="in a turn of one client")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        _, port = stack.enter_context(started(str(Path(__file__).with_name("pipeline_server.py"))))
        servers = {"pipeline, def": (port, "/def"), "pipeline, async def": (port, "/async")}
        for model in options.models:
            servers[model] = (stack.enter_context(served(model))[1], "/")
        rows = race(servers, options)
    print(f"{hardware('cpu')}, {CLIENTS} clients, median of {options.repeats}")
    print_table(HEADER, rows)


if __name__ == "__main__":
    main()
