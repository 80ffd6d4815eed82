"""Compares a hub tagger's entities in nlptrials with those of transformers' `pipeline`.

python benchmarks/entities.py [--model dslim/bert-base-NER] [--sentences 200]

The sentences are the first of WNUT-17's dev set. Each one that differs is printed.
"""

import argparse

import transformers

import nlptrials
from nlptrials.config.data import DataConfig
from nlptrials.data.benchmarks import load_dev
from nlptrials.io.cache import Cache


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="dslim/bert-base-NER")
    parser.add_argument("--sentences", type=int, default=200)
    options = parser.parse_args()
    _, splits = load_dev(DataConfig(task="wnut17"), Cache.open())
    texts = splits[""].head(options.sentences).texts[0].to_pylist()
    ours = [
        {(entity["start"], entity["end"], entity["label"]): entity["score"] for entity in row}
        for row in (each["entities"] for each in nlptrials.load(options.model).predict(texts))
    ]
    pipeline = transformers.pipeline("token-classification", options.model)
    for strategy in ("first", "simple"):
        equal, gaps = 0, [0.0]
        found = pipeline(texts, aggregation_strategy=strategy)
        for text, own, row in zip(texts, ours, found, strict=True):
            theirs = {(e["start"], e["end"], e["entity_group"]): e["score"] for e in row}
            if own.keys() == theirs.keys():
                equal += 1
                gaps += [abs(own[span] - theirs[span]) for span in own]
                continue
            for who, one, other in (("ours", own, theirs), ("theirs", theirs, own)):
                only = [(text[start:end], label) for start, end, label in one.keys() - other.keys()]
                print(f"  {who}: {only}", end="")
            print()
        print(
            f"{strategy}: {equal} of {len(texts)} sentences are equal, with {len(gaps) - 1} "
            f"entities, whose scores are within {max(gaps):.1e}."
        )


if __name__ == "__main__":
    main()
