"""Sends many requests to `nlptrials serve`, a tenth of them bad, and checks every answer.

python benchmarks/serving_soak.py [MODEL] [--requests 20000]

MODEL is a classifier of single texts, in fp32. The exit code is 1 if any check fails.
"""

import argparse
import asyncio
import collections
import csv
import json
import random
import signal
import time
from pathlib import Path

import numpy as np
import psutil

import nlptrials
from http_load import Client, message, served
from nlptrials.serving.limits import Limits

ROOT = Path(__file__).resolve().parents[1]
CLIENTS, SAMPLES, MOST_SECONDS = 32, 10, 600
TOLERANCE = 1e-5  # In a logit. The texts that are sent differ by several times as much.
MOST_GROWTH = 0.05  # Of resident memory, after the first tenth of the requests.
BAD = {
    "cut JSON": (b'{"inputs": "unfinis', 400),
    "not UTF-8": (b'{"inputs": "caf\xe9"}', 400),
    "half a character": (b'{"inputs": "\\ud83d"}', 400),
    "deep nesting": (b"[" * 5000, 400),
    "wrong type": (b'{"inputs": 7}', 422),
    "no texts": (b'{"inputs": []}', 422),
    "too many texts": (json.dumps({"inputs": [["a"]] * (Limits.max_texts + 1)}).encode(), 422),
    "oversized": (json.dumps({"inputs": "a " * (Limits.max_body_bytes // 2)}).encode(), 413),
}
DROPPED = ("dropped in the body", "dropped before the answer")
Logits = dict[str, dict[str, float]]  # For each text, each label's.


def distinct_logits(model: str) -> Logits:
    """Texts that no two of get alike logits, so that an answer to another request would show."""
    with (ROOT / "data/sample/tickets.csv").open(encoding="utf-8", newline="") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    predictor, kept = nlptrials.load(model, "cpu"), dict[str, list[float]]()
    for text, prediction in zip(texts, predictor.predict(texts, logits=True), strict=True):
        own = np.array(prediction["logits"])
        if all(abs(own - other).max() > 3 * TOLERANCE for other in kept.values()):
            kept[text] = prediction["logits"]
    labels = predictor.schema.labels
    return {text: dict(zip(labels, row, strict=True)) for text, row in kept.items()}


async def send(client: Client, kind: str, texts: list[str], expected: Logits) -> str:
    """What came of one request."""
    body = json.dumps({"inputs": [[text] for text in texts], "raw_scores": True}).encode()
    if kind in DROPPED:
        client.writer.write(message("/predict", body)[: -5 if kind == DROPPED[0] else None])
        await client.close()
        await client.connect()
        return "as expected"
    body, wanted = BAD.get(kind, (body, 200))
    status, answer = await client.post("/predict", body)
    if status != wanted:
        return f"status {status}"
    if status == 200:
        if len(answer) != len(texts):
            return "wrong answer"
        for text, scores in zip(texts, answer, strict=True):
            if any(
                abs(each["score"] - expected[text][each["label"]]) > TOLERANCE for each in scores
            ):
                return "wrong answer"
    return "as expected"


async def soak(
    server: psutil.Process, port: int, requests: int, expected: Logits
) -> tuple[collections.Counter[tuple[str, str]], list[int]]:
    chance, texts, numbers = random.Random(0), list(expected), iter(range(1, requests + 1))
    outcomes, memory = collections.Counter[tuple[str, str]](), []

    async def run_client() -> None:
        client = await Client(port).connect()
        for number in numbers:
            kind = "good" if number % 10 else chance.choice([*BAD, *DROPPED])
            own = chance.choices(texts, k=chance.randint(1, 3))
            outcomes[kind, await send(client, kind, own, expected)] += 1
            if number % (requests // SAMPLES) == 0:
                memory.append(server.memory_info().rss)
        await client.close()

    await asyncio.wait_for(asyncio.gather(*(run_client() for _ in range(CLIENTS))), MOST_SECONDS)
    return outcomes, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=str(ROOT / "tests/format_1/onnx"))
    parser.add_argument("--requests", type=int, default=20_000)
    options = parser.parse_args()
    expected = distinct_logits(options.model)
    if len(expected) < CLIENTS:
        parser.error("This model gives too many texts the same logits. Choose another.")
    with served(options.model) as (child, port):
        start = time.perf_counter()
        server = psutil.Process(child.pid)
        outcomes, memory = asyncio.run(soak(server, port, options.requests, expected))
        seconds = time.perf_counter() - start
        child.send_signal(signal.SIGTERM)
        _, log = child.communicate(timeout=60)
    print(f"{outcomes.total():,} requests, of {len(expected)} distinct texts, in {seconds:.0f} s")
    for (kind, outcome), count in sorted(outcomes.items()):
        print(f"{count:>7,}  {kind}: {outcome}")
    print("Resident MB, after each tenth:", *(f"{size / 1e6:.1f}" for size in memory))
    print(f"Exit code {child.returncode}, and the log: {log or 'empty'}")
    unexpected = {outcome for _, outcome in outcomes} - {"as expected"}
    grew = max(memory) > memory[0] * (1 + MOST_GROWTH)
    raise SystemExit(bool(unexpected or grew or log or child.returncode))


if __name__ == "__main__":
    main()
