"""Made-up questions, each answered by the word that follows `order` in its context."""

import json
import random

WORDS = ("refund", "parcel", "password", "card", "account", "delivery", "email", "charged")
FILLER = ("the", "my", "was", "and", "for", "is", "it", "to")


def made_questions(count, unanswerable=0.0, longest=12, seed=0):
    chance, rows = random.Random(seed), []
    for _ in range(count):
        before, after = (
            " ".join(chance.choices(FILLER, k=chance.randint(1, longest))) for _ in "ab"
        )
        answer = "" if chance.random() < unanswerable else chance.choice(WORDS)
        context = f"{before} order {answer} {after}." if answer else f"{before} {after}."
        rows.append({"question": "What is it?", "context": context, "answer": answer})
    return rows


def write_squad(path, rows):
    def paragraph(number, row):
        answer = {"text": row["answer"], "answer_start": row["context"].find(row["answer"])}
        asked = {"id": f"q{number}", "question": row["question"]}
        asked |= {"answers": [answer]} if row["answer"] else {"answers": [], "is_impossible": True}
        return {"context": row["context"], "qas": [asked]}

    paragraphs = [paragraph(number, row) for number, row in enumerate(rows)]
    path.write_text(
        json.dumps({"data": [{"title": "t", "paragraphs": paragraphs}], "version": "1"})
    )
    return str(path)
