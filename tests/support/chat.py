"""A stand-in for an OpenAI-compatible server, which can be told to misbehave."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.labelling import topic_of
from support.loopback import serving


class Handler(BaseHTTPRequestHandler):
    """Each request first uses up a fault: a status, "stall", or the content to answer with."""

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = json.loads(body["messages"][1]["content"])["text"]
        server.asked.append((text, body, self.headers["Authorization"]))
        fault = server.faults.pop(0) if server.faults else None
        if fault == "stall":
            return server.closing.wait()
        message = {"content": fault or json.dumps({"label": server.label_of(text)})}
        usage = {"prompt_tokens": 30, "completion_tokens": 5}
        reply = {"choices": [{"message": message}], "usage": usage}
        if isinstance(fault, int):
            reply = {"error": {"message": f"no good: {self.headers['Authorization']}"}}
        content = json.dumps(reply).encode()
        self.send_response(fault if isinstance(fault, int) else 200)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Retry-After-Ms", "1")
        self.send_header("Location", server.elsewhere)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


def stand_in(label_of=topic_of):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.url, server.elsewhere = f"http://127.0.0.1:{server.server_port}/v1", ""
    server.asked, server.faults, server.closing = [], [], threading.Event()
    server.label_of = label_of
    return serving(server)
