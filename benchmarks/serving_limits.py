"""Sends the costliest requests that the limits allow to a server whose memory is capped.

python benchmarks/serving_limits.py [EXPORT...] [--generated 200] [--seed 0]

With no EXPORT, it makes three tiny ONNX exports: a classifier, a tagger and one that answers
questions. The exit code is 1 if a server ends, answers 500, logs anything, or keeps /health
waiting for a second. It needs Linux.
"""

import argparse
import collections
import contextlib
import dataclasses
import http.client
import json
import multiprocessing
import random
import re
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path
from typing import Any

from figures import hardware
from http_load import HOST, started
from nlptrials.cli.output import print_table
from nlptrials.serving.limits import Limits

MEMORY_BYTES, OPEN_FILES, MOST_HEALTH_SECONDS = 10**9, 256, 1.0
TOKENIZER = "google/bert_uncased_L-2_H-128_A-2"
HEADS = {
    "classifier": "AutoModelForSequenceClassification",
    "tagger": "AutoModelForTokenClassification",
    "questions": "AutoModelForQuestionAnswering",
}
SIZE = Limits.max_body_bytes - 2000  # Leaves room for the JSON around it.
# A text is one of these, repeated.
UNITS = {
    "words": "my card was charged twice ",
    "one word": "a",
    "punctuation": "!",
    "spaces": " ",
    "line ends": "\r\n",
    "accents": "\u0301\u0316",
    "Tibetan vowels": "\u0f73",
    "Han": "\u4e2d",
    "Hangul": "\ud55c ",
    "emoji": "\U0001f600",
    "ligatures": "\ufdfa",
    "invisible": "a\u200b\u200b\u200b",
    "special tokens": "[SEP]",
}
HEADER = ("export", "requests", "statuses", "slowest s", "/health s", "peak MB")
Case = Callable[[int], list[int]]  # From a port to the statuses of its requests.


def tiny_export(folder: Path, head: str, tokenizer_name: str) -> Path:
    """Its weights are random, so the tagger finds an entity in nearly every word."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_name)
    config = transformers.AutoConfig.from_pretrained(tokenizer_name)
    config.update({"hidden_size": 16, "intermediate_size": 16})
    config.update({"num_hidden_layers": 1, "num_attention_heads": 1})
    if head != HEADS["questions"]:
        config.id2label = dict(enumerate(["O", *(f"B-type{number}" for number in range(8))]))
    torch.manual_seed(0)
    model, export = folder.with_suffix(".model"), folder
    getattr(transformers, head).from_config(config).save_pretrained(model)
    tokenizer.save_pretrained(model)
    command = ["-m", "nlptrials", "export", str(model), "--format", "onnx", "--out", str(export)]
    subprocess.run([sys.executable, *command], check=True, stdout=subprocess.DEVNULL)
    return export


def encoded(document: Any) -> bytes:
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()


def repeated(unit: str, size: int) -> str:
    """At most `size` bytes of JSON."""
    return unit * (size // (len(encoded(unit)) - 2))


def batch_of(texts: list[str], pairs: bool) -> bytes:
    return encoded({"inputs": [["why?", text] if pairs else [text] for text in texts]})


def long_texts(pairs: bool) -> dict[str, bytes]:
    bodies = {}
    for name, unit in UNITS.items():
        whole, share = repeated(unit, SIZE), repeated(unit, SIZE // Limits.max_texts - 12)
        bodies[f"one text of {name}"] = batch_of([whole], pairs)
        longest = whole[: Limits.max_characters]
        bodies[f"a tagger's longest of {name}"] = batch_of([longest], pairs)
        bodies[f"most texts of {name}"] = batch_of([share] * Limits.max_texts, pairs)
        bodies[f"a pair of {name}"] = encoded({"inputs": [[repeated(unit, SIZE // 2)] * 2]})
    # About as many tokens as a question's default windows hold.
    bodies["full windows"] = batch_of(["!" * 60_000] * 16, pairs)
    return bodies


def wrong_forms() -> dict[str, bytes]:
    numbers, keys = [1] * (SIZE // 2), dict.fromkeys(map(str, range(SIZE // 11)), 1)
    documents = {
        "numbers": {"inputs": numbers},
        "numbers in a row": {"inputs": [numbers]},
        "empty lists": {"inputs": [[]] * (SIZE // 3)},
        "empty texts": {"inputs": [""] * (SIZE // 3)},
        "keys": {"inputs": keys},
        "keys in a row": {"inputs": [keys]},
        "parameters": {"inputs": "a", "parameters": keys},
        "labels to ignore": {"inputs": "a", "parameters": {"ignore_labels": numbers}},
        "an unknown key": {"inputs": "a", "other": [{}] * (SIZE // 3)},
    }
    bodies = {name: encoded(document) for name, document in documents.items()}
    bodies["nesting"] = b"[" * SIZE
    bodies["a long number"] = b'{"inputs": "a", "parameters": {"top_k": %b}}' % (b"9" * SIZE)
    return bodies


def generated_text(chance: random.Random, size: int) -> str:
    units = [*UNITS.values(), *(chr(chance.randrange(0xD800)) for _ in range(8))]
    runs = chance.choice([1, 2, 10])
    unit_of_runs = ["".join(chance.choices(units, k=chance.randint(1, 3))) for _ in range(runs)]
    return "".join(repeated(unit, size // runs) for unit in unit_of_runs)


def generated_value(chance: random.Random, size: int) -> Any:
    """Any JSON, of about `size` bytes."""
    kind = chance.choice(["text", "list", "map"]) if size > 30 else "small"
    if kind == "small":
        return chance.choice([None, True, 1, -1e308, "", "a", [], {}])
    if kind == "text":
        return generated_text(chance, size)
    if kind == "map":
        keys = chance.sample(
            ["text", "text_pair", "question", "context", "top_k", "ignore_labels"], 2
        )
        return {key: generated_value(chance, size // 2 - 16) for key in keys}
    item = generated_value(chance, size // chance.choice([1, 2, 256, 100_000]) - 2)
    return [item] * (size // (len(encoded(item)) + 1))


def generated_body(chance: random.Random, pairs: bool) -> bytes:
    """Half are well formed. The others hold any JSON, and some of those have damaged bytes."""
    size = chance.choice([100, 10_000, 200_000, SIZE])
    if chance.random() < 0.5:
        rows = chance.choice([1, 2, 16, Limits.max_texts])
        return batch_of(
            [generated_text(chance, max(size // rows - 12, 0)) for _ in range(rows)], pairs
        )
    document = {
        "inputs": "a",
        chance.choice(["inputs", "parameters"]): generated_value(chance, size),
    }
    body = bytearray(encoded(document))
    if chance.random() < 0.2:
        body[chance.randrange(len(body))] = chance.randrange(256)
    return bytes(body)


def status_of(port: int, path: str, body: bytes | None = None) -> int:
    """0 if there was no answer."""
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=600)) as connection:
        try:
            connection.request("GET" if body is None else "POST", path, body)
            answer = connection.getresponse()
            answer.read()
        except (OSError, http.client.HTTPException):
            return 0
        return answer.status


def at_once(port: int, body: bytes, clients: int = 150) -> list[int]:
    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(lambda _: status_of(port, "/", body), range(clients)))


def beside_stalled(port: int, sent: bytes, good: bytes) -> list[int]:
    """One good request, while more connections than the server has files send no more."""
    with contextlib.ExitStack() as stack:
        for _ in range(OPEN_FILES + 14):
            stack.enter_context(socket.create_connection((HOST, port))).sendall(sent)
        time.sleep(1)
        return [status_of(port, "/", good)]


def cases(pairs: bool, generated: int, seed: int) -> Iterator[tuple[str, str, Case]]:
    """The group of each, its name, and what sends it."""

    def alone(body: bytes, *paths: str) -> Case:
        return lambda port: [status_of(port, path, body) for path in paths]

    def together(body: bytes) -> Case:
        return lambda port: at_once(port, body)

    def stalled(sent: bytes) -> Case:
        return lambda port: beside_stalled(port, sent, batch_of(["a"], pairs))

    for name, body in wrong_forms().items():
        yield "wrong forms", name, alone(body, "/", "/predict")
    for name, body in long_texts(pairs).items():
        yield "long texts", name, alone(body, "/")
    chance = random.Random(seed)
    for number in range(generated):
        body, path = generated_body(chance, pairs), chance.choice(["/", "/predict"])
        yield "generated", f"body {number}", alone(body, path)
    yield "150 at once", "empty lists", together(wrong_forms()["empty lists"])
    wide = "\U0001f600".ljust(SIZE // 5)  # For one emoji, Python takes 4 bytes for each character.
    yield "150 at once", "wide texts", together(batch_of([wide] * 5, pairs))
    head = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"
    for name, sent in {"silent": b"", "in the headers": head[:20], "in the body": head}.items():
        yield "270 stalled", name, stalled(sent)


def watch_health(port: int, longest: "Synchronized[float]", checks: "Synchronized[int]") -> None:
    """In a process of its own, so that the making of requests does not delay it."""
    while True:
        start = time.perf_counter()
        is_up = status_of(port, "/health") == 200
        waited = time.perf_counter() - start if is_up else float("inf")
        with longest.get_lock():
            longest.value = max(longest.value, waited)
        checks.value += 1
        time.sleep(0.02)


@contextlib.contextmanager
def watching(port: int) -> Iterator[Callable[[], float]]:
    """A function that gives the longest wait for /health since its last call."""
    longest, checks = multiprocessing.Value("d", 0), multiprocessing.Value("q", 0)

    def take() -> float:
        before = checks.value
        while checks.value == before:  # A check that is under way counts too.
            time.sleep(0.005)
        with longest.get_lock():
            waited, longest.value = longest.value, 0
        return float(waited)

    watcher = multiprocessing.Process(target=watch_health, args=(port, longest, checks))
    watcher.start()
    try:
        yield take
    finally:
        watcher.kill()
        watcher.join()


def cap() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))


def resident_peak(pid: int) -> int:
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(kilobytes)


@dataclasses.dataclass
class Group:
    statuses: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    seconds: float = 0
    health: float = 0
    peak: int = 0  # The server's, from its start to the group's end.

    def cells(self) -> list[str]:
        statuses = ", ".join(f"{code}: {count}" for code, count in sorted(self.statuses.items()))
        return [statuses, f"{self.seconds:.1f}", f"{self.health:.2f}", f"{self.peak / 1e6:.0f}"]


def try_server(export: Path, options: argparse.Namespace) -> tuple[dict[str, Group], list[str]]:
    """What each group of cases cost, and the faults."""
    groups, faults = collections.defaultdict[str, Group](Group), []
    command = ("-m", "nlptrials", "serve", str(export), "--port", "0")
    with started(*command, preexec_fn=cap) as (child, port):
        pairs = status_of(port, "/", batch_of(["a"], pairs=False)) != 200
        with watching(port) as longest_wait:
            for title, name, send in cases(pairs, options.generated, options.seed):
                start = time.perf_counter()
                statuses = send(port)
                seconds, waited = time.perf_counter() - start, longest_wait()
                if child.poll() is not None:
                    faults.append(f"{name}: the server ended")
                    break
                if waited >= MOST_HEALTH_SECONDS:
                    faults.append(f"{name}: /health waited for {waited:.1f} s")
                if not set(statuses) <= {200, 400, 422, 429}:
                    faults.append(f"{name}: statuses {sorted(set(statuses))}")
                group = groups[title]
                group.statuses.update(statuses)
                group.seconds, group.health = max(group.seconds, seconds), max(group.health, waited)
                group.peak = resident_peak(child.pid)
                if options.verbose:
                    print(
                        f"{export.name}, {name}: {set(statuses)} in {seconds:.2f} s, "
                        f"/health {waited:.2f} s, {group.peak / 1e6:.0f} MB",
                        flush=True,
                    )
        child.send_signal(signal.SIGTERM)
        _, log = child.communicate(timeout=60)
    if log or child.returncode:
        faults.append(f"exit code {child.returncode}, and the log: {log[-2000:]}")
    return groups, faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", nargs="*", type=Path)
    parser.add_argument("--generated", type=int, default=200, help="bodies for each export")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tokenizer", default=TOKENIZER, help="the model that tiny ones follow")
    parser.add_argument("--verbose", action="store_true", help="print a line for each case")
    options = parser.parse_args()
    rows, faults = [], []
    with tempfile.TemporaryDirectory() as scratch:
        exports = options.exports or [
            tiny_export(Path(scratch, name), head, options.tokenizer)
            for name, head in HEADS.items()
        ]
        for export in exports:
            groups, own = try_server(export, options)
            rows += [[export.name, title, *group.cells()] for title, group in groups.items()]
            faults += [f"{export.name}, {fault}" for fault in own]
    print(hardware("cpu"))
    print_table(HEADER, rows)
    print("\n".join(faults) or "No faults.")
    raise SystemExit(bool(faults))


if __name__ == "__main__":
    main()
