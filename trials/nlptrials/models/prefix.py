"""Puts a prefix, such as E5's `query: `, into a tokenizer, so that every runtime adds it."""

import itertools
from typing import Any

from tokenizers import Encoding, Tokenizer
from tokenizers.processors import TemplateProcessing
from transformers import PreTrainedTokenizerFast

PREFIX = "prefix"  # Its name in the tokenizer's template.


def has_prefix(core: Tokenizer) -> bool:
    """Whether `with_prefix` made this tokenizer."""
    processor = core.post_processor
    return processor is not None and f'"{PREFIX}"'.encode() in processor.__getstate__()


def with_prefix(wrapper: Any, core: Tokenizer, prefix: str) -> tuple[Any, Tokenizer]:
    """Copies of transformers' tokenizer and its Rust core. An earlier prefix is replaced."""
    core = Tokenizer.from_str(core.to_str())
    added = core.encode(prefix, add_special_tokens=False)
    marks = dict(zip(wrapper.all_special_ids, wrapper.all_special_tokens, strict=True))
    core.post_processor = TemplateProcessing(
        single=_template(core.encode("a"), marks),
        pair=_template(core.encode("a", "a"), marks),
        special_tokens=[
            {"id": PREFIX, "ids": added.ids, "tokens": added.tokens},
            *((token, number) for number, token in marks.items()),
        ],
    )
    # A model's own class, such as BertTokenizer, would put its own template back when loaded.
    plain = PreTrainedTokenizerFast(
        tokenizer_object=core,
        model_input_names=wrapper.model_input_names,
        **wrapper.special_tokens_map,
    )
    return plain, core


def _template(sample: Encoding, marks: dict[int, str]) -> list[str]:
    """The sample's special tokens and texts, in order, with the prefix before the first text."""
    pieces = []
    tokens = zip(sample.sequence_ids, sample.type_ids, sample.ids, strict=True)
    for (text, segment), run in itertools.groupby(tokens, lambda token: token[:2]):
        if text is None:
            pieces += [f"{marks[number]}:{segment}" for *_, number in run if number in marks]
        elif text == 0:
            pieces += [f"{PREFIX}:{segment}", f"$A:{segment}"]
        else:
            pieces.append(f"$B:{segment}")
    return pieces
