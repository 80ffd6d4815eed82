"""A server in a child process, and a client light enough to share its cores. All on loopback."""

import asyncio
import contextlib
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

HOST = "127.0.0.1"


@contextlib.contextmanager
def started(*arguments: str, **options: Any) -> Iterator[tuple[subprocess.Popen[str], int]]:
    """A Python process, and the port that it has said it listens on."""
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as child:
        try:
            assert child.stderr
            said = ""
            while not (found := re.search(rf"http://{HOST}:(\d+)", said)):
                said += (line := child.stderr.readline())
                if not line:
                    raise SystemExit(f"The server did not start:\n{said}")
            yield child, int(found[1])
        finally:
            child.kill()


def served(model: str) -> contextlib.AbstractContextManager[tuple[subprocess.Popen[str], int]]:
    return started("-m", "nlptrials", "serve", model, "--port", "0", "--device", "cpu")


def message(path: str, body: bytes) -> bytes:
    head = f"POST {path} HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


class Client:
    """One connection, which is kept alive."""

    def __init__(self, port: int) -> None:
        self.port = port

    async def connect(self) -> "Client":
        self.reader, self.writer = await asyncio.open_connection(HOST, self.port)
        return self

    async def post(self, path: str, body: bytes) -> tuple[int, Any]:
        self.writer.write(message(path, body))
        head = await self.reader.readuntil(b"\r\n\r\n")
        (length,) = re.findall(rb"content-length: (\d+)", head, re.I)
        answer = await self.reader.readexactly(int(length))
        is_json = b"application/json" in head
        return int(head.split()[1]), json.loads(answer) if is_json else answer

    async def close(self) -> None:
        self.writer.close()
        await self.writer.wait_closed()
