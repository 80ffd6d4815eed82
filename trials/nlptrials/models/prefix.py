"""Changes what a tokenizer puts around a text, so that every runtime does the same.

That is a prefix, such as E5's `query: `, or the special tokens of a pair whose texts are compared.
"""

import itertools
from typing import Any

from tokenizers import Encoding, Tokenizer
from tokenizers.processors import TemplateProcessing
from transformers import PreTrainedTokenizerFast

PREFIX, SUFFIX = "prefix", "suffix"  # Their names in the tokenizer's template.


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
    return _wrapped(core, wrapper), core


def with_separate_texts(wrapper: Any, core: Tokenizer) -> tuple[Any, Tokenizer]:
    """Copies that give each text of a pair what a single text gets, and a segment of its own."""
    core = Tokenizer.from_str(core.to_str())
    sample = core.encode("a")
    own = [at for at, text in enumerate(sample.sequence_ids) if text is not None]
    around = {PREFIX: slice(own[0]), SUFFIX: slice(own[-1] + 1, None)}
    first, second = ([f"{PREFIX}:{n}", f"${'AB'[n]}:{n}", f"{SUFFIX}:{n}"] for n in (0, 1))
    core.post_processor = TemplateProcessing(
        single=first,
        pair=first + second,
        special_tokens=[
            {"id": name, "ids": sample.ids[part], "tokens": sample.tokens[part]}
            for name, part in around.items()
        ],
    )
    return _wrapped(core, wrapper), core


def _wrapped(core: Tokenizer, like: Any) -> Any:
    # A model's own class, such as BertTokenizer, would put its own template back when loaded.
    return PreTrainedTokenizerFast(
        tokenizer_object=core, model_input_names=like.model_input_names, **like.special_tokens_map
    )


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
