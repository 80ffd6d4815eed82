"""Model-written rows, in the forms that labelling tools export. A row is (text, labels)."""

import json

from support.saved import delimited

SINGLE = [
    (f"The {thing} is {word}, I think.", [label])
    for thing in ("kettle", "lamp", "router", "jacket", "phone")
    for word, label in (("great", "good"), ("awful", "bad"), ("fine", "good"), ("poor", "bad"))
]
SEVERAL = [(text, own + ["late"] * (n % 3 == 0)) for n, (text, own) in enumerate(SINGLE)]


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def fasttext(rows):
    return "".join(f"{' '.join(f'__label__{n}' for n in own)} {text}\n" for text, own in rows)


def annotation(value, control="mood", **fields):
    result = {"value": value, "from_name": control, "to_name": "text", "type": list(value)[-1]}
    return {"result": [result], "was_cancelled": False, "ground_truth": False, **fields}


def task(text, *annotations, **data):
    return {"id": 1, "annotations": annotations, "data": {"text": text, **data}, "project": 1}


def label_studio(rows):
    return json.dumps([task(text, annotation({"choices": own})) for text, own in rows])


def _flat(rows):
    return [
        {"text": text, "id": n, "mood": own[0] if len(own) == 1 else {"choices": own}}
        | {"annotator": n % 2, "annotation_id": n, "lead_time": n + 0.5}
        for n, (text, own) in enumerate(rows)
    ]


def label_studio_min(rows):
    return json.dumps(_flat(rows))


def label_studio_csv(rows):
    records = _flat(rows)
    cells = [[json.dumps(c) if isinstance(c, dict) else c for c in r.values()] for r in records]
    return delimited([list(records[0]), *cells])


def prodigy(rows):
    options = [{"id": name, "text": name} for name in ("good", "bad", "late")]
    return json_lines(
        {"text": text, "options": options, "_view_id": "choice", "accept": own, "answer": "accept"}
        for text, own in rows
    )


def doccano(rows):
    return json_lines(
        {"id": n, "text": text, "label": own, "Comments": []} for n, (text, own) in enumerate(rows)
    )


def doccano_csv(rows):
    cells = [[n, text, "#".join(own), ""] for n, (text, own) in enumerate(rows)]
    return delimited([["id", "text", "label", "Comments"], *cells])


WRITERS = (
    *(fasttext, label_studio, label_studio_min, label_studio_csv),
    *(prodigy, doccano, doccano_csv),
)
