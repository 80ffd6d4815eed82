"""spaCy's training pairs, `[text, {"entities": [[start, end, label]]}]`, as rows."""

from typing import Any


def is_pair(value: Any) -> bool:
    match value:
        case [str(), {"entities": list()} | {"cats": dict()}]:
            return True
    return False


def annotator_pairs(document: Any) -> list[Any] | None:
    """The pairs that NER Annotator exports beside its classes. None for another document."""
    match document:
        case {"annotations": list(pairs)} if any(map(is_pair, pairs)):
            return pairs
    return None


def as_row(value: Any) -> Any:
    """An object with the text, its entities, and a 0/1 field for each of its categories."""
    match value:
        case None:  # NER Annotator's text that was skipped.
            return {"text": None}
        case [str(text), {"cats": dict(categories), **others}]:
            return {"text": text, **others, **categories}
        case [str(text), dict(fields)]:
            return {"text": text, **fields}
    return value
