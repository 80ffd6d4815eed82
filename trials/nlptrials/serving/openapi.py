"""The OpenAPI document of a server of one task."""

from typing import Any

from nlptrials.serving.protocols import Body, InferenceApiBody, PredictBody
from nlptrials.tasks import Task
from nlptrials.tasks.response import TEXT, list_of, object_of
from nlptrials.version import __version__

ERRORS = {
    400: "The body is not JSON.",
    401: "The API key is missing or wrong.",
    403: "The server has no key, and the request's Host or Origin is another site's.",
    408: "The body stopped arriving.",
    413: "The body is too large.",
    422: "The inputs have the wrong form, or are too many, or the model cannot read one.",
    429: "The queue is full.",
    500: "The model failed.",
}
_ERROR = object_of({"error": TEXT, "error_type": TEXT})


def document(task: Task, needs_key: bool) -> dict[str, Any]:
    security: list[dict[str, Any]] = [{"key": []}] if needs_key else []
    parameters = task.served_as.model_json_schema()
    answers = parameters.pop("description", "The predictions.")
    answer = task.served_as.answer_schema()
    one_or_batch = {"anyOf": [answer, list_of(answer)]}

    def post(summary: str, body: type[Body]) -> dict[str, Any]:
        schema = body.model_json_schema()
        if "parameters" in schema["properties"]:
            schema["properties"]["parameters"] = parameters
        errors = {str(code): {"description": why} | _json(_ERROR) for code, why in ERRORS.items()}
        return {
            "summary": summary,
            "security": security,
            "requestBody": {"required": True} | _json(schema),
            "responses": {"200": {"description": answers} | _json(one_or_batch)} | errors,
        }

    return {
        "openapi": "3.1.0",
        "info": {"title": "nlptrials", "version": __version__, "description": task.description},
        "components": {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
        "paths": {
            "/": {
                "get": _get("A page on which to try the model.", []),
                "post": post("Predict, as the Hugging Face Inference API does.", InferenceApiBody),
            },
            "/predict": {"post": post("Predict, as text-embeddings-inference does.", PredictBody)},
            "/health": {"get": _get("Whether the server is up.", [])},
            "/info": {"get": _get("The model, its labels and the limits.", security)},
            "/metrics": {"get": _get("Prometheus metrics.", security)},
        },
    }


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


def _get(summary: str, security: list[dict[str, Any]]) -> dict[str, Any]:
    return {"summary": summary, "security": security, "responses": {"200": {"description": "OK"}}}
