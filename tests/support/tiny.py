"""Tiny random checkpoints with real tokenizers, built without a network."""

import collections
import csv
import json
import re
import shutil
import string
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SAMPLE = ROOT / "data" / "sample" / "tickets.csv"
FAMILIES = ("bert", "roberta", "distilbert", "xlnet")


def sample_rows():
    with SAMPLE.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write_csv(path, rows):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return str(path)


def _words():
    text = " ".join(row["text"] for row in sample_rows()).lower()
    counts = collections.Counter(re.findall(r"[a-z]{2,}", text))
    return sorted(word for word, count in counts.items() if count > 1)


def _tokenizer(family):
    import transformers
    from tokenizers import pre_tokenizers

    letters = list(string.ascii_lowercase + string.digits + string.punctuation)
    if family in ("roberta", "xlm-roberta"):
        tokens = ["<s>", "<pad>", "</s>", "<unk>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
        prefixes = sorted({f"Ġ{w}"[:n] for w in _words() for n in range(2, len(w) + 2)}, key=len)
        prefixes.sort(key=lambda prefix: (len(prefix), prefix))
        vocab = {token: index for index, token in enumerate([*tokens, *prefixes, "<mask>"])}
        return transformers.RobertaTokenizer(
            vocab=vocab, merges=[(p[:-1], p[-1]) for p in prefixes]
        )
    if family == "xlnet":
        special = ["<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>"]
        pieces = [*special, "▁", *letters, *(f"▁{word}" for word in _words())]
        return transformers.XLNetTokenizer(vocab=[(p, -1.0) for p in pieces], do_lower_case=True)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *_words()]
    kind = (
        transformers.DistilBertTokenizer if family == "distilbert" else transformers.BertTokenizer
    )
    return kind(vocab={token: index for index, token in enumerate(tokens)})


def build(folder, family, labels=None, answers=False, tags=False, **settings):
    """With `labels` or `answers`, the checkpoint has a head, and with `tags` a tagger's.

    `settings` go to its config.
    """
    import torch
    import transformers

    tokenizer = _tokenizer(family)
    sizes = {
        "distilbert": {"dim": 32, "hidden_dim": 64, "n_layers": 2, "n_heads": 2},
        "xlnet": {"d_model": 32, "d_inner": 64, "n_layer": 2, "n_head": 2},
    }.get(family) or {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    if "roberta" in family:
        sizes |= {"max_position_embeddings": 514, "type_vocab_size": 1}
    if labels:
        sizes["id2label"] = dict(enumerate(labels))
    config = transformers.AutoConfig.for_model(
        family,
        **{"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id} | sizes | settings,
    )
    torch.manual_seed(0)
    kind = transformers.AutoModelForSequenceClassification if labels else transformers.AutoModel
    kind = transformers.AutoModelForQuestionAnswering if answers else kind
    kind = transformers.AutoModelForTokenClassification if tags else kind
    kind.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def as_sentence_encoder(model, folder, pooling=None, modules=(), **files):
    """A copy of a model, with the files that sentence-transformers would save beside it.

    `pooling` is its pooling module's config, and `files` are other JSON files, by their stems.
    """
    folder = Path(shutil.copytree(model, folder))
    paths = {"Transformer": "", "Pooling": "1_Pooling"} | {kind: f"2_{kind}" for kind in modules}
    files["modules"] = [
        {"path": path, "type": f"sentence_transformers.models.{kind}"}
        for kind, path in paths.items()
    ]
    files["1_Pooling/config"] = pooling or {"pooling_mode_mean_tokens": True}
    (folder / "1_Pooling").mkdir()
    for stem, content in files.items():
        (folder / f"{stem}.json").write_text(json.dumps(content))
    return str(folder)
