"""Our server on loopback, in a thread of the test's process."""

import contextlib
import dataclasses
import threading
import time

import requests
import torch
import transformers

import nlptrials
from nlptrials import console
from nlptrials.serving.access import Access
from nlptrials.serving.app import Service
from nlptrials.serving.limits import Limits
from nlptrials.serving.server import bound, http_server
from support.tiny import build

LABELS = ("billing", "delivery", "account")
TEXTS = ["I was charged twice", "where is my parcel", "reset my password", "refund", "my card"]


@dataclasses.dataclass
class Running:
    service: Service
    port: int
    connections: set

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def predictor(self):
        return self.service.predictor

    def post(self, path, inputs, headers=None, **more):
        body = {"inputs": inputs, **more}
        return requests.post(self.url + path, json=body, headers=headers, timeout=60)

    def get(self, path, **options):
        return requests.get(self.url + path, timeout=60, **options)


@contextlib.contextmanager
def running(model, key="", names=(), **limits):
    predictor = nlptrials.load(model, "cpu") if isinstance(model, str) else model
    access = Access(key, names=names)
    service = Service(predictor, "the model", Limits(**limits), access)
    server = http_server(service.app, service.limits)
    with bound(access, 0) as listener, console.muted(), service.batcher:
        listener.listen()
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield Running(service, listener.getsockname()[1], server.server_state.connections)
        finally:
            server.should_exit = True
            thread.join()


def classifier(tiny, labels=LABELS, **settings):
    """Its weights are large, so that different texts get clearly different scores."""
    return tiny("bert", labels, initializer_range=0.5, **settings)


def tagger(folder):
    """A random one. Its logits are centred, or it would give every word the same tag."""
    build(folder, "bert", ("O", "B-product", "B-place"))
    model = transformers.AutoModelForTokenClassification.from_pretrained(folder)
    logits = model(torch.arange(5, 100)[None]).logits
    model.classifier.bias.data -= logits.mean((0, 1)).detach()
    model.save_pretrained(folder)
    return str(folder)


class Gate:
    """Holds a predictor in its first call until `open`, and records each call's texts."""

    def __init__(self, predictor):
        self.calls, self.entered, self._opened = [], threading.Event(), threading.Event()
        self._predictions, predictor.predictions = predictor.predictions, self

    def __call__(self, examples, logits):
        self.calls.append(examples.texts[0].to_pylist())
        self.entered.set()
        assert self._opened.wait(60)
        return self._predictions(examples, logits)

    def open(self):
        self._opened.set()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.01)
