"""A file server on the loopback address, which can be told to misbehave."""

import contextlib
import hashlib
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FileServer(ThreadingHTTPServer):
    """Serves `files`. Each GET of a name first uses up one of its `faults`.

    A fault is a status code, or "cut", "stall", "wrong" or "no ranges".
    """

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.faults = defaultdict(list)
        self.headers = defaultdict(dict)
        self.gets = []  # (name, first byte asked for)
        self.closing = threading.Event()


@contextlib.contextmanager
def serving(server=None):
    """Any other server needs a `closing` event too."""
    with server or FileServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


def sha256(content):
    return hashlib.sha256(content).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.partition("?")[0][1:]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        fault = None
        if self.command == "GET":
            server.gets.append((name, start))
            fault = server.faults[name].pop(0) if server.faults[name] else None
        if isinstance(fault, int) or name not in server.files:
            return self.send_error(fault or 404)
        content = server.files[name]
        if start >= len(content) > 0:
            return self.send_error(416)
        start = 0 if fault == "no ranges" else start
        body = bytes(len(content) - start) if fault == "wrong" else content[start:]
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        headers = {"Content-Length": len(body), "ETag": f'"{sha256(content)}"'}
        for key, value in (headers | server.headers[name]).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body[: len(body) // 2] if fault in ("cut", "stall") else body)
        if fault == "stall":
            server.closing.wait()

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
