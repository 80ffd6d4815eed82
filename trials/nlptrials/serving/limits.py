"""What a server refuses, and how."""

import dataclasses

KEY_VARIABLE = "NLPTRIALS_API_KEY"


@dataclasses.dataclass(frozen=True)
class Limits:
    max_body_bytes: int = 1_000_000
    max_texts: int = 256  # In one request. A pair counts once.
    max_queue: int = 256  # Requests that wait for the model.
    body_seconds: float = 30  # Without it, a stalled upload would keep a server from stopping.


class Refused(Exception):
    """A request fails, with this status. The message is for its client, and is never logged."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
