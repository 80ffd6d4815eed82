"""Whether the words' weights find what decides an answer, and what they cost.

python benchmarks/explain.py DATA removal [--model NAME]
python benchmarks/explain.py DATA planted
"""

import argparse
import csv
import random
import statistics
import tempfile
import time
from pathlib import Path

import nlptrials
from nlptrials.inference.predictor import Predictor

SST2_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
REMOVED, RANDOM_DRAWS = 3, 10
CUE = "lantern"


def sentences(file: Path) -> list[dict[str, str]]:
    with file.open(encoding="utf-8") as lines:
        return list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))


def without(text: str, words: list[dict[str, int]]) -> str:
    for word in sorted(words, key=lambda word: -word["start"]):
        text = text[: word["start"]] + text[word["end"] :]
    return " ".join(text.split())


def removal(data: Path, name: str) -> None:
    """The words that are removed at random have a letter or a digit, so that they can matter."""
    model, draws = nlptrials.load(name), random.Random(0)
    texts = [row["sentence"].strip() for row in sentences(data / "glue/SST-2/dev.tsv")][:200]
    started = time.perf_counter()
    answers = model.predict(texts, explain=True)
    seconds = (time.perf_counter() - started) / len(texts)
    highest, at_random = [], []
    for text, answer in zip(texts, answers, strict=True):
        ranked = sorted(answer["words"], key=lambda word: -word["weight"])
        real = [word for word in ranked if any(map(str.isalnum, text[word["start"] : word["end"]]))]
        chosen = [draws.sample(real, min(REMOVED, len(real))) for _ in range(RANDOM_DRAWS)]
        left = model.predict([without(text, words) for words in (ranked[:REMOVED], *chosen)])
        label = answer["label"]
        falls = [answer["probabilities"][label] - each["probabilities"][label] for each in left]
        highest.append(falls[0])
        at_random += falls[1:]
    top, other = statistics.fmean(highest), statistics.fmean(at_random)
    print(f"The probability falls by {top:.3f}, and at random by {other:.3f}: {top / other:.1f}x.")
    print(f"{seconds:.2f} s for each sentence")


def with_cue(text: str, draws: random.Random) -> str:
    words = text.split()
    words.insert(draws.randrange(len(words) + 1), CUE)
    return " ".join(words)


def planted(data: Path) -> None:
    """The default recipe learns a class that only one word marks, in sentences of SST-2."""
    draws = random.Random(0)
    texts = [row["sentence"].strip() for row in sentences(data / "glue/SST-2/dev.tsv")]
    with tempfile.TemporaryDirectory() as folder:
        rows = [(with_cue(text, draws), "a") for text in texts[:200]]
        rows += [(text, "b") for text in texts[200:400]]
        with Path(folder, "rows.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *rows])
        nlptrials.run({"data": {"train": f"{folder}/rows.csv"}}, out=f"{folder}/run")
        model = nlptrials.load(f"{folder}/run/model")
    count_first(model, "sentences", [with_cue(text, draws) for text in texts[400:500]])
    joined = [" ".join(draws.sample(texts[500:], 12)) for _ in range(20)]
    count_first(model, "texts of 12 sentences", [with_cue(text, draws) for text in joined])


def count_first(model: Predictor, title: str, texts: list[str]) -> None:
    started = time.perf_counter()
    answers = model.predict(texts, explain=True)
    seconds = (time.perf_counter() - started) / len(texts)
    first = 0
    for text, answer in zip(texts, answers, strict=True):
        word = max(answer["words"], key=lambda word: word["weight"])
        first += text[word["start"] : word["end"]] == CUE
    right = sum(answer["label"] == "a" for answer in answers)
    print(
        f"{len(texts)} {title}: {right} get its class, and it is first in {first}. {seconds:.2f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=("removal", "planted"))
    parser.add_argument("--model", default=SST2_MODEL)
    arguments = parser.parse_args()
    if arguments.part == "removal":
        removal(arguments.data, arguments.model)
    else:
        planted(arguments.data)


if __name__ == "__main__":
    main()
