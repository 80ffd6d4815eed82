"""transformers' pipeline behind FastAPI, in both of the ways that people write it."""

import socket
import sys
from typing import Any

import transformers
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

from cases import SST2_MODEL
from http_load import HOST


class Body(BaseModel):
    inputs: str


def main() -> None:
    classify = transformers.pipeline("text-classification", SST2_MODEL, device="cpu")
    app = FastAPI()

    @app.post("/def")
    def in_threads(body: Body) -> Any:
        return [classify(body.inputs)]

    @app.post("/async")
    async def one_at_a_time(body: Body) -> Any:
        return [classify(body.inputs)]

    # Naming the protocol makes asyncio turn off Nagle's delay, as it does for `uvicorn --port`.
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:
        listener.bind((HOST, 0))
        listener.listen()
        print(f"http://{HOST}:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
        uvicorn.Server(uvicorn.Config(app, access_log=False, log_level="error")).run([listener])


if __name__ == "__main__":
    main()
