"""SQuAD's JSON as a table: a row for each question, with the columns of the hub's copy."""

from typing import Any

from nlptrials.errors import UserError


def squad_rows(document: Any, source: str) -> list[dict[str, Any]] | None:
    """None if the document has another shape."""
    articles = document.get("data") if isinstance(document, dict) else None
    first = articles[0] if isinstance(articles, list) and articles else None
    if not (articles and isinstance(first, dict) and "paragraphs" in first):
        return None
    rows = []
    try:
        for article in articles:
            for paragraph in article["paragraphs"]:
                for asked in paragraph["qas"]:
                    row = {"id": asked.get("id"), "title": article.get("title")}
                    row |= {"question": asked["question"], "context": paragraph["context"]}
                    rows.append(row | _answers(asked))
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{source}, question {len(rows) + 1}: not in SQuAD's form ({error!r}). An article has "
            "paragraphs; a paragraph has a context and qas; each of those has a question, and "
            "answers with a text."
        ) from None
    return rows


def _answers(asked: dict[str, Any]) -> dict[str, Any]:
    if "answers" not in asked and not asked.get("is_impossible"):
        return {}  # A file to predict on.
    given = [] if asked.get("is_impossible") else asked["answers"]
    texts, starts = [a["text"] for a in given], [a.get("answer_start") for a in given]
    return {"answers.text": texts, "answers.answer_start": starts}
