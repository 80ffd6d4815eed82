"""The two forms of request: the Hugging Face Inference API's, and text-embeddings-inference's."""

import abc
import dataclasses
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from nlptrials.data.user_files.rows import canonical
from nlptrials.serving.limits import Refused
from nlptrials.tasks.base import Prediction, Task
from nlptrials.tasks.response import Response

Row = tuple[str, ...]  # A text, or a pair.
_Texts = Annotated[list[str], Field(min_length=1, max_length=2)]
_Input = str | _Texts | dict[str, str]


@dataclasses.dataclass(frozen=True)
class Query:
    """A request of either form."""

    rows: list[Row]
    is_batch: bool
    response: Response

    def answer(self, predictions: list[Prediction]) -> Any:
        answers = [self.response.of(prediction) for prediction in predictions]
        return answers if self.is_batch else answers[0]


class Body(BaseModel, abc.ABC):
    """Keys that it does not know are passed over, as both protocols' own servers do."""

    forms: ClassVar[str]  # What `inputs` may be. The names of a row's two texts fill it in.

    @abc.abstractmethod
    def query(self, task: Task) -> Query: ...


class InferenceApiBody(Body):
    """A list is a batch."""

    inputs: str | dict[str, str] | Annotated[list[_Input], Field(min_length=1)]
    parameters: dict[str, Any] | None = None

    forms = 'a text, {{"{0}": ..., "{1}": ...}}, or a list of those'

    def query(self, task: Task) -> Query:
        given = self.inputs if isinstance(self.inputs, list) else [self.inputs]
        is_batch = isinstance(self.inputs, list) or task.served_as.always_a_list
        response = task.served_as.model_validate(self.parameters or {})
        return Query([_row(each, task) for each in given], is_batch, response)


class PredictBody(Body):
    """A list of two texts is one pair, and a list of lists is a batch."""

    inputs: str | _Texts | Annotated[list[_Texts], Field(min_length=1)]
    raw_scores: bool = False

    forms = 'a text, a pair ["a", "b"], or a batch [["a"], ["b"], ...]'

    def query(self, task: Task) -> Query:
        is_batch = isinstance(self.inputs, list) and isinstance(self.inputs[0], list)
        given: Any = self.inputs if is_batch else [self.inputs]
        parameters = {"function_to_apply": "none"} if self.raw_scores else {}
        response = task.served_as.model_validate(parameters)
        return Query([_row(each, task) for each in given], is_batch, response)


_JSON = TypeAdapter[Any](Any)


def parse(kind: type[Body], body: bytes, task: Task) -> Query:
    try:
        document = _JSON.validate_json(body)
    except ValidationError as error:
        raise Refused(400, f"{error.errors()[0]['msg']}. Send JSON in UTF-8.") from None
    try:
        return kind.model_validate(document).query(task)
    except ValidationError as error:
        first = error.errors()[0]
    if first["loc"] and first["loc"][0] != "inputs":
        raise Refused(422, f"{first['loc'][0]}: {first['msg']}.")
    forms = kind.forms.format(*task.served_as.texts)
    raise Refused(422, f'Send a JSON object whose "inputs" is {forms}.')


def _row(given: str | list[str] | dict[str, str], task: Task) -> Row:
    names = task.served_as.texts
    if isinstance(given, dict):
        if given.keys() not in ({names[0]}, set(names)):
            raise Refused(422, f'The keys of an input are "{names[0]}" and "{names[1]}".')
        given = [given[name] for name in names if name in given]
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
    return tuple(map(canonical, texts) if task.normalises_text else texts)
