"""Made-up sentences, each a list of (word, IOB2 tag), and the files that hold them."""

import json
import random

ENTITIES = {
    "product": ("parcel", "gift card", "refund"),
    "location": ("account", "delivery address", "email"),
}
FILLER = ("the", "my", "was", "and", "for", "is", "it", "to", ",")


def made_sentences(count, seed=0, longest=4):
    chance, sentences = random.Random(seed), []
    for _ in range(count):
        sentence = []
        for _ in range(chance.randint(1, longest)):
            sentence += [(word, "O") for word in chance.choices(FILLER, k=chance.randint(1, 3))]
            name = chance.choice(list(ENTITIES))
            first, *rest = chance.choice(ENTITIES[name]).split()
            sentence += [(first, f"B-{name}"), *((word, f"I-{name}") for word in rest)]
        sentences.append(sentence)
    return sentences


def conll(sentences, separator="\t", between="\n"):
    return between.join("".join(separator.join(word) + "\n" for word in s) for s in sentences)


def write_conll(path, sentences):
    path.write_text(conll(sentences), encoding="utf-8")
    return str(path)


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def text_and_spans(sentence):
    text, spans = "", []
    for word, tag in sentence:
        start = len(text) + bool(text)
        text = f"{text} {word}".lstrip()
        if tag.startswith("B-"):
            spans.append([start, len(text), tag[2:]])
        elif tag != "O":
            spans[-1][1] = len(text)
    return text, spans
