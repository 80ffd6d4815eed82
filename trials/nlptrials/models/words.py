"""The tokenizer of a model that starts from random weights."""

from itertools import chain
from pathlib import Path

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from nlptrials.data.examples import Examples
from nlptrials.errors import UserError
from nlptrials.io.cache import Cache

START, UNKNOWN = "[START]", "[UNK]"
MOST_WORDS = 30_000


def learn_words(train: Examples, cache: Cache) -> Tokenizer:
    """A lower-case vocabulary. Words seen once stay unknown, so that [UNK] is trained too."""

    def build(folder: Path) -> None:
        tokenizer = Tokenizer(models.WordLevel(unk_token=UNKNOWN))
        tokenizer.normalizer = normalizers.BertNormalizer(strip_accents=False)
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        trainer = trainers.WordLevelTrainer(
            vocab_size=MOST_WORDS, min_frequency=2, special_tokens=[UNKNOWN], show_progress=False
        )
        tokenizer.train_from_iterator(chain.from_iterable(train.chunks()), trainer)
        tokenizer.save(str(folder / "tokenizer.json"))

    key = f"{MOST_WORDS} {train.text_digest}"
    return Tokenizer.from_file(str(cache.entry("words", key, build) / "tokenizer.json"))


def with_start_marks(tokenizer: Tokenizer) -> Tokenizer:
    """Start each text with [START], so that none is empty. A pair's second is segment 1."""
    tokenizer = Tokenizer.from_str(tokenizer.to_str())
    tokenizer.add_special_tokens([START])
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{START} $A",
        pair=f"{START} $A {START}:1 $B:1",
        special_tokens=[(START, tokenizer.token_to_id(START))],
    )
    return tokenizer


def mask_token_of(tokenizer: Tokenizer) -> str:
    known = (token for token in ("[MASK]", "<mask>") if tokenizer.token_to_id(token) is not None)
    return next(known, UNKNOWN)


def read_tokenizer(folder: Path) -> Tokenizer:
    """A folder's tokenizer, with padding and truncation turned off."""
    try:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    except Exception as error:  # The library raises nothing narrower.
        raise UserError(f"{folder}/tokenizer.json: {error}. Restore the file.") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
