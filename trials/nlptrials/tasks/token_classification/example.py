"""The code in an export's README."""

EXAMPLE_CODE = """\
from types import SimpleNamespace

length = tokenizer.truncation["max_length"]
tokenizer.no_truncation()  # A long text is read in windows.
for text in texts:
    whole = tokenizer.encode(text)
    fields = {name: getattr(whole, name) for name in ("ids", "attention_mask", "type_ids")}
    offsets, words = whole.offsets, whole.word_ids
    inside = [i for i, word in enumerate(words) if word is not None]
    outside = [i for i, word in enumerate(words) if word is None]
    room, tags = length - len(outside), {}
    for first in range(0, len(inside), room):
        kept = sorted(outside + inside[first : first + room])
        window = SimpleNamespace(**{name: [row[i] for i in kept] for name, row in fields.items()})
        ((logits,),) = run([window])
        for i, row in zip(kept, logits):
            if words[i] is not None:  # A word's first token gives its tag.
                tags.setdefault(words[i], task["labels"][row.index(max(row))])
    # Each word's likeliest tag. `nlptrials predict` also joins the words into entities.
    print([(text[slice(*whole.word_to_chars(word))].strip(), tag) for word, tag in tags.items()])"""
