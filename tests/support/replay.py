"""Replays, on the loopback address, what a real Determined 0.38.1 master answered to its SDK.

recorded/ has a pruned search, three seeds, and a paused grid with a restarted and a failed trial,
all on MRPC. Each line is one reply, without the fields that the SDK does not need, and with only
the first and last training reports. Any other call gets 418.
"""

import contextlib
import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit


def recording(name):
    with (Path(__file__).with_name("recorded") / f"{name}.jsonl").open() as lines:
        return [json.loads(line) for line in lines]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length") or 0))
        url, body, status = urlsplit(self.path), io.BytesIO(), 418
        if url.path.startswith("/checkpoints/"):
            self.server.downloads.append(url.path.rpartition("/")[2])
            with tarfile.open(fileobj=body, mode="w:gz", compresslevel=1) as tar:
                for item in self.server.checkpoint.iterdir():
                    tar.add(item, item.name)
            status = 200
        for reply in self.server.replies:
            if (reply["path"], reply["query"]) == (url.path, dict(parse_qsl(url.query))):
                status = reply["status"]
                body.write("\n".join(map(json.dumps, reply["lines"])).encode())
                break
        self.send_response(status)
        self.send_header("Content-Length", str(body.tell()))
        self.end_headers()
        self.wfile.write(body.getvalue())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def replaying(replies, checkpoint):
    """The folder `checkpoint` is sent in place of each of the recording's."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.replies, server.checkpoint, server.downloads = replies, checkpoint, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
