"""A file to label. A text's embedding is made from its words, so that right answers are known."""

import contextlib
import csv
import dataclasses
import re
import threading
import zlib
from pathlib import Path

import numpy as np
import requests

from nlptrials.config.experiment import load_experiment
from nlptrials.labelling.server import LabelService
from nlptrials.labelling.start import open_session
from nlptrials.serving.access import Access
from nlptrials.serving.server import bound, http_server
from support.tiny import write_csv
from support.training import write_config

NAMES = ("card", "parcel", "login")
TOPICS = (*NAMES, "refund")


def embed(texts):
    """A direction for each topic that a text names, and noise from a first word such as w7."""
    vectors = np.zeros((len(texts), 32), np.float32)
    for vector, text in zip(vectors, texts, strict=True):
        vector[: len(TOPICS)] = [topic in text for topic in TOPICS]
        if number := re.search(r"w\d+", text):
            vector += np.random.default_rng(zlib.crc32(number[0].encode())).normal(size=32) * 0.15
    return vectors


def messages(count=120, topics=NAMES):
    return [
        {"id": f"T{n:03}", "channel": "web", "text": f"w{n} my {topics[n % len(topics)]}"}
        for n in range(count)
    ]


def topic_of(text):
    return text.split()[-1]


def read(path="labelled.csv"):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def labelled(path="labelled.csv"):
    return {row["text"]: row["label"] for row in read(path) if row["label"]}


@dataclasses.dataclass
class Project:
    """Files in the working folder."""

    encoder: str

    def write(self, rows=None, names=NAMES, **data):
        if names:
            Path("names.txt").write_text("\n".join(names), encoding="utf-8")
            data["label_names"] = "names.txt"
        data.setdefault("train", "messages.csv")
        write_csv("messages.csv", rows or messages())
        config = {"data": data, "hyperparameters": {"model_name_or_path": self.encoder}}
        return write_config(Path("messages.yaml"), config)

    @contextlib.contextmanager
    def session(self, out="labelled.csv", **options):
        experiment = load_experiment(Path("messages.yaml"))
        with open_session(experiment, Path(out), "cpu", **options) as (session, _):
            yield session

    @contextlib.contextmanager
    def page(self, key="", **options):
        access = Access(key)
        with self.session(**options) as session, bound(access, 0) as listener:
            service = LabelService(session, access)
            server = http_server(service.app, service.limits)
            listener.listen()
            thread = threading.Thread(target=server.run, args=([listener],))
            with service.learning():
                thread.start()
                try:
                    yield f"http://127.0.0.1:{listener.getsockname()[1]}"
                finally:
                    server.should_exit = True
                    thread.join()


def answer_rightly(session, count):
    """Returns the texts that were asked about."""
    asked = []
    for _ in range(count):
        question = session.ask()
        asked.append(session.texts.texts[0][question.row].as_py())
        session.answer(question, [topic_of(asked[-1])])
    return asked


class Tab:
    """What the page's script does."""

    def __init__(self, url, name="one"):
        self.url, self.name = url, name
        self.send("next")

    def send(self, path, **fields):
        reply = requests.post(f"{self.url}/{path}", json={"tab": self.name, **fields}, timeout=60)
        self.view = reply.json()
        return reply.status_code

    @property
    def text(self):
        return self.view["question"]["text"]

    def answer(self, *labels):
        return self.send("answer", row=self.view["question"]["row"], labels=labels)
