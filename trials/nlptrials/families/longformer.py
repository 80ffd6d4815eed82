"""Longformer. It runs through transformers' own model."""

from typing import Any

from nlptrials.models.spec import FamilySpec


def _attend_to_the_question(network: Any, args: Any, inputs: dict[str, Any]) -> tuple[Any, Any]:
    """As transformers does, but its own rule fails on a text that holds a separator token."""
    before_separator = (inputs["input_ids"] == network.config.sep_token_id).cumsum(1) == 0
    return args, {"global_attention_mask": before_separator, **inputs}


def adapt(network: Any) -> None:
    if hasattr(network, "qa_outputs"):
        network.register_forward_pre_hook(_attend_to_the_question, with_kwargs=True)


PLUGINS = [
    FamilySpec(
        "longformer", "allenai/longformer-base-4096", adapt=adapt, positions_after_padding=True
    )
]
