"""search.py's peer: `Trainer.hyperparameter_search`, on train.csv and dev.csv in this folder.

It tokenises once, pads each batch to its longest row, uses fused AdamW, and saves nothing.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import optuna
import transformers as hf

from contenders import read_rows

THEIR_NAMES = {"global_batch_size": "per_device_train_batch_size", "warmup_ratio": "warmup_steps"}


def tokenised(path: str, tokenizer: Any) -> list[dict[str, Any]]:
    texts, labels = read_rows(path)
    encoded = tokenizer(*texts, truncation=True, max_length=128)
    return [
        {key: column[index] for key, column in encoded.items()} | {"label": int(label)}
        for index, label in enumerate(labels)
    ]


def accuracy(scored: Any) -> dict[str, float]:
    return {"accuracy": float((scored.predictions.argmax(1) == scored.label_ids).mean())}


def main(job: dict[str, Any]) -> None:
    tokenizer, rungs = hf.AutoTokenizer.from_pretrained(job["model"]), job["rungs"]
    number = 0

    def space(trial: optuna.Trial) -> dict[str, Any]:
        nonlocal number
        number = trial.number
        values = job["trials"][number].items()
        return {THEIR_NAMES.get(name, name): value for name, value in values}

    class Stopwatch(hf.TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            control.should_evaluate |= state.global_step in rungs

        def on_evaluate(self, args: Any, state: Any, control: Any, **given: Any) -> None:
            line = [time.time(), number, state.global_step, given["metrics"]["eval_accuracy"]]
            with open("scores.jsonl", "a") as file:
                print(json.dumps(line), file=file)

    arguments = hf.TrainingArguments(
        "out",
        per_device_train_batch_size=32,
        per_device_eval_batch_size=32,
        num_train_epochs=1,
        max_steps=rungs[-1] if rungs else -1,
        warmup_steps=0.1,
        weight_decay=0.01,
        optim="adamw_torch_fused",
        bf16=job["precision"] == "bf16",
        fp16=job["precision"] == "fp16",
        use_cpu=job["device"] == "cpu",
        eval_strategy="epoch",
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = hf.Trainer(
        model_init=lambda: hf.AutoModelForSequenceClassification.from_pretrained(job["model"]),
        args=arguments,
        train_dataset=tokenised("train.csv", tokenizer),
        eval_dataset=tokenised("dev.csv", tokenizer),
        data_collator=hf.DataCollatorWithPadding(tokenizer),
        compute_metrics=accuracy,
        callbacks=[Stopwatch()],
    )
    pruner: optuna.pruners.BasePruner = optuna.pruners.NopPruner()
    if rungs:
        pruner = optuna.pruners.SuccessiveHalvingPruner(rungs[0], int(job["divisor"]))
    trainer.hyperparameter_search(
        space,
        lambda metrics: metrics["eval_accuracy"],
        len(job["trials"]),
        "maximize",
        "optuna",
        pruner=pruner,
    )


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
