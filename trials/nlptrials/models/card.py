"""A model folder's README. It gives only code that works for that kind of model."""

import json
import re
import textwrap
from collections.abc import Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING

from nlptrials.config.hyperparameters import Hyperparameters
from nlptrials.data.examples import Schema
from nlptrials.tasks import TASKS, task_for

if TYPE_CHECKING:
    from nlptrials.models.base import TextModel

TEXTS = '["The parcel never came.", "Thank you, it all works now and I am happy."]'
PAIRS = '[("When did it come?", "The parcel came on Monday."), ("It rained.", "Rain fell.")]'


def model_card(
    model: "TextModel", schema: Schema, settings: Hyperparameters, metrics: Mapping[str, float]
) -> str:
    # The hub offers `pipeline` for any model that has a tag, and it would run without our head.
    plain = schema.kind in TASKS and not model.refusal("transformers", False)
    tag = f"pipeline_tag: {task_for(schema).pipeline_tag}" if plain else "library_name: nlptrials"
    only_ours = "" if plain else " Only nlptrials gives this model's answers: transformers cannot."
    sections = {
        "Use": f"Run this in the model's folder.{only_ours}\n\n{_block(_code(schema, settings))}",
        "Task": _json({"kind": schema.kind, "labels": schema.labels, "pairs": schema.pairs}),
        "Validation scores": _json(metrics) if metrics else "These weights were not validated.",
        "Hyperparameters": _json(settings.model_dump(exclude_none=True)),
    }
    head = f"---\n{tag}\n---\n\n# A model trained with nlptrials\n"
    card = head + "".join(f"\n## {title}\n\n{text}\n" for title, text in sections.items())
    return without_paths(card)


def without_paths(card: str) -> str:
    """A card is shared, so each path among its hyperparameters is cut to its last name."""
    section = card.partition("\n## Hyperparameters\n")[2].partition("\n## ")[0]
    for quoted in re.findall(r'"/(?:[^"\\]|\\.)+"', section):
        path = json.loads(quoted)
        name = PurePath(path).name
        card = card.replace(quoted, json.dumps(name, ensure_ascii=False))
        card = card.replace(repr(path), repr(name))
    return card


def _code(schema: Schema, settings: Hyperparameters) -> str:
    lines = ["import nlptrials", ""]
    if settings.plugins:
        lines.append(f"plugins = {settings.plugins!r}  # Copy any of these files here.")
    lines.append(f'model = nlptrials.load("."{", plugins=plugins" if settings.plugins else ""})')
    lines.append(f"print(model.predict({PAIRS if schema.pairs else TEXTS}))")
    return "\n".join(lines)


def _json(value: object) -> str:
    return _block(json.dumps(value, indent=2, ensure_ascii=False))


def _block(text: str) -> str:
    """Indented, so that users' text is never markup."""
    return textwrap.indent(text, "    ")
