"""The two forms of request: the Hugging Face Inference API's, and text-embeddings-inference's."""

import abc
import dataclasses
import json
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, Field, SkipValidation, TypeAdapter, ValidationError

from nlptrials.inference.explain import check_explains
from nlptrials.serving.limits import MOST_EXPLAINED, Refused
from nlptrials.tasks.base import Prediction, Task
from nlptrials.tasks.response import Response

ITEMS_AT_ONCE = 1000  # `json` holds the interpreter, and a text may have 200,000 entities.
Row = tuple[str, ...]  # A text, or a pair.
# pydantic would describe every wrong item, at hundreds of times its size. So a list stops at its
# first, and `_row` checks a map's values once it has counted the keys.
_BATCH = Field(min_length=1, fail_fast=True)
_Texts = Annotated[list[str], Field(min_length=1, max_length=2, fail_fast=True)]
_Named = dict[str, SkipValidation[str | None]]
_Input = str | _Texts | _Named


@dataclasses.dataclass(frozen=True)
class Query:
    """A request of either form."""

    rows: list[Row]
    is_batch: bool
    response: Response

    def row_answer(self, prediction: Prediction) -> bytes:
        answer = self.response.of(prediction)
        if not isinstance(answer, list):
            return _encoded(answer)
        starts = range(0, len(answer), ITEMS_AT_ONCE)
        parts = [_encoded(answer[start : start + ITEMS_AT_ONCE])[1:-1] for start in starts]
        return b"[%b]" % b",".join(parts)

    def answer(self, row_answers: list[bytes]) -> bytes:
        joined = b",".join(row_answers)
        return b"[%b]" % joined if self.is_batch else joined


def _encoded(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()


class Body(BaseModel, abc.ABC):
    """Keys that it does not know are passed over, as both protocols' own servers do."""

    explain: bool = False

    forms: ClassVar[str]  # What `inputs` may be. The names of a row's two texts fill it in.

    @classmethod
    def is_batch(cls, inputs: Any) -> bool:
        """Whether `inputs`, checked or not, is a list of rows."""
        return isinstance(inputs, list)

    @abc.abstractmethod
    def query(self, task: Task) -> Query: ...


class InferenceApiBody(Body):
    """A list is a batch."""

    inputs: str | _Named | Annotated[list[_Input], _BATCH]
    parameters: dict[str, Any] | None = None

    forms = 'a text, {{"{0}": ..., "{1}": ...}}, or a list of those'

    def query(self, task: Task) -> Query:
        given = self.inputs if isinstance(self.inputs, list) else [self.inputs]
        is_batch = isinstance(self.inputs, list) or task.served_as.always_a_list
        response = task.served_as.model_validate(
            {"explain": self.explain} | (self.parameters or {})
        )
        return Query([_row(each, task) for each in given], is_batch, response)


class PredictBody(Body):
    """A list of two texts is one pair, and a list of lists is a batch."""

    inputs: str | _Texts | Annotated[list[_Texts], _BATCH]
    raw_scores: bool = False

    forms = 'a text, a pair ["a", "b"], or a batch [["a"], ["b"], ...]'

    @classmethod
    def is_batch(cls, inputs: Any) -> bool:
        return isinstance(inputs, list) and bool(inputs) and isinstance(inputs[0], list)

    def query(self, task: Task) -> Query:
        is_batch = self.is_batch(self.inputs)
        given: Any = self.inputs if is_batch else [self.inputs]
        parameters = {"function_to_apply": "none"} if self.raw_scores else {}
        response = task.served_as.model_validate(parameters | {"explain": self.explain})
        return Query([_row(each, task) for each in given], is_batch, response)


_JSON = TypeAdapter[Any](Any)


def parse(kind: type[Body], body: bytearray, task: Task, max_texts: int) -> Query:
    try:
        document = _JSON.validate_json(body)
    except ValidationError as error:
        raise Refused(400, f"{error.errors()[0]['msg']}. Send JSON in UTF-8.") from None
    inputs: Any = document.get("inputs") if isinstance(document, dict) else None
    if kind.is_batch(inputs) and len(inputs) > max_texts:
        raise Refused(
            422,
            f"The request has {len(inputs):,} texts, and the limit (--max-texts) is "
            f"{max_texts:,}. Split it.",
        )
    try:
        query = kind.model_validate(document).query(task)
    except ValidationError as error:
        raise _wrong_form(error, kind, task) from None
    if query.response.explain:
        check_explains(task)
        if len(query.rows) > MOST_EXPLAINED:
            raise Refused(422, f"At most {MOST_EXPLAINED} texts are explained at once. Split it.")
    return query


def _wrong_form(error: ValidationError, kind: type[Body], task: Task) -> Refused:
    first = error.errors()[0]
    if first["loc"] and first["loc"][0] != "inputs":
        return Refused(422, f"{first['loc'][0]}: {first['msg']}.")
    forms = kind.forms.format(*task.served_as.texts)
    return Refused(422, f'Send a JSON object whose "inputs" is {forms}.')


def _row(given: str | list[str] | dict[str, Any], task: Task) -> Row:
    names = task.served_as.texts
    if isinstance(given, dict):
        given = _named_texts(given, *names)
    texts = [given] if isinstance(given, str) else given
    if task.schema.pairs and len(texts) == 1:
        raise Refused(
            422,
            f'The model reads pairs. Send {{"{names[0]}": ..., "{names[1]}": ...}} to /, or '
            '["a", "b"] to /predict.',
        )
    if task.schema.pairs is False and len(texts) == 2:
        raise Refused(
            422, 'The model reads single texts, and ["a", "b"] is a pair. A batch: [["a"], ["b"]].'
        )
    return tuple(texts)


def _named_texts(given: dict[str, Any], first: str, second: str) -> list[str]:
    """A client that has no second text may leave it out, or send null."""
    if given.keys() not in ({first}, {first, second}):
        raise Refused(422, f'The keys of an input are "{first}" and "{second}".')
    texts = [given[first]]
    if given.get(second) is not None:
        texts.append(given[second])
    if not all(isinstance(text, str) for text in texts):
        raise Refused(422, f'The "{first}" and "{second}" of an input are texts.')
    return texts
