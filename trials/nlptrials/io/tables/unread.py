"""Forms of annotated text that are not read. Each is refused by name, or it would be misread."""

import re

from nlptrials.errors import UserError

_AS_SPANS = 'Convert it to JSON Lines, as in {"text": "Ann left", "label": [[0, 3, "PER"]]}.'
_AS_RASA = "Convert it to Rasa's YAML, or to a table of texts and intents."

# How the file starts, what it is, and what to do.
_FORMS = (
    (r"\s*[\w.-]+\|t\|.*\n[\w.-]+\|a\|", "in PubTator's format", _AS_SPANS),
    (r"#FORMAT=WebAnno TSV", "in WebAnno's TSV", "Export it as CoNLL 2002."),
    (r"\s*T\d+\t\S+ \d+ \d+[\t;]", "brat's annotations with no text", "Name the file's folder."),
    (r'\s*(\w+ *= *)?\[\s*\(\s*["\'].*\s*\{\s*["\']entities', "spaCy's pairs in Python", _AS_SPANS),
    (
        r'\s*\[\s*\{\s*"id": *\d+,\s*"paragraphs": *\[\s*\{\s*"(raw|sentences)"',
        "in the training format of spaCy 2",
        _AS_SPANS,
    ),
    (r"\s*## *(intent|synonym|regex|lookup):", "in Rasa's Markdown", _AS_RASA),
    (r'\s*\{\s*"rasa_nlu_data"', "in Rasa's JSON", _AS_RASA),
    (
        r"version: .*\n(?s:.*?)(?<=\n)(intents|stories|rules|responses):",
        "Rasa's domain, stories or rules",
        "Name the file that holds the examples, which is usually nlu.yml.",
    ),
)


def refuse_text(start: str, source: str) -> None:
    for pattern, form, advice in _FORMS:
        if re.match(pattern, start):
            raise _refusal(source, form, advice)


def refuse_doc_bin(start: bytes, suffix: str, source: str) -> None:
    """A DocBin has no mark of its own: it starts as any zlib stream does."""
    if suffix == ".spacy" and start.startswith(b"\x78\x9c"):
        raise _refusal(source, "a DocBin of spaCy's", _AS_SPANS)


def _refusal(source: str, form: str, advice: str) -> UserError:
    return UserError(f"{source} is {form}, which nlptrials does not read. {advice}")
