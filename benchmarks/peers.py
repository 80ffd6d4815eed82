"""A usual script, and SetFit: `python peers.py JOB` prints a test accuracy as JSON.

It needs no nlptrials, so SetFit can have an environment of its own.
"""

import json
import sys
from typing import Any

from contenders import read_rows

Job = dict[str, Any]


def probe(job: Job, texts: list[str], labels: list[str], asked: list[str]) -> Any:
    """The usual script: average the tokens, normalise, and fit a logistic regression."""
    import torch
    from sklearn.linear_model import LogisticRegression
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(job["model_name_or_path"])
    encoder = AutoModel.from_pretrained(job["model_name_or_path"])

    @torch.no_grad()
    def embed(texts: list[str]) -> Any:
        order, sums = torch.tensor(list(map(len, texts))).argsort(), []
        for rows in order.split(32):
            chosen = [texts[row] for row in rows]
            batch = tokenizer(chosen, padding=True, truncation=True, return_tensors="pt")
            sums.append((encoder(**batch)[0] * batch["attention_mask"][..., None]).sum(1))
        return torch.nn.functional.normalize(torch.cat(sums))[order.argsort()].numpy()

    # scikit-learn's default, C=1, is three points worse with many classes.
    return LogisticRegression(C=10, max_iter=1000).fit(embed(texts), labels).predict(embed(asked))


def setfit(job: Job, texts: list[str], labels: list[str], asked: list[str]) -> Any:
    """Its defaults, but for its paper's 2R pairs a row. By default it trains on every pair."""
    from datasets import Dataset  # type: ignore[import-not-found]
    from setfit import SetFitModel, Trainer, TrainingArguments  # type: ignore[import-not-found]

    model = SetFitModel.from_pretrained(job["model_name_or_path"])
    arguments = TrainingArguments(num_iterations=20, save_strategy="no", report_to="none")
    rows = Dataset.from_dict({"text": texts, "label": labels})
    Trainer(model=model, args=arguments, train_dataset=rows).train()
    return model.predict(asked, as_numpy=True)


def main(job: Job) -> None:
    ((texts,), labels), ((asked,), gold) = read_rows(job["train"]), read_rows(job["test"])
    texts, asked = ([job.get("prefix", "") + text for text in each] for each in (texts, asked))
    answers = (setfit if job["setfit"] else probe)(job, texts, labels, asked)
    right = sum(str(answer) == label for answer, label in zip(answers, gold, strict=True))
    print(json.dumps({"accuracy": right / len(gold)}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
