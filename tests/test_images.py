"""Builds the images with the manual's commands, and trains, exports and serves in them.

Buildah takes `docker build`'s arguments, and needs no daemon. `make test-images` runs this.
$BUILD_OPTIONS is added to each build, as in `--from MY_BASE` where no registry can be reached.
"""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import uuid

import pytest
import requests

import nlptrials
from support.manual import commands, lines_of, share_right, value_of
from support.tiny import ROOT, SAMPLE

pytestmark = pytest.mark.skipif(
    "TEST_IMAGES" not in os.environ, reason="`make test-images` runs it"
)
KEY = uuid.uuid4().hex


def buildah(*words):
    done = subprocess.run(["buildah", *words], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.fixture
def containers():
    """One of each image, by the manual's name for it. The user's own images stay as they are."""
    options, made = shlex.split(os.environ.get("BUILD_OPTIONS", "")), {}
    for line in commands("docker"):
        _, *words, context = shlex.split(line)
        name, tag = value_of(words, "-t"), f"nlptrials-test-{uuid.uuid4().hex}"
        words[words.index("-t") + 1] = tag
        ignored = f"--ignorefile={value_of(words, '-f')}.dockerignore"
        buildah(*words, "--format=docker", ignored, *options, context)
        made[name] = buildah("from", tag), tag
    yield {name: container for name, (container, _) in made.items()}
    for container, tag in made.values():
        buildah("rm", container)
        buildah("rmi", tag)


def test_one_image_trains_and_exports_what_the_other_serves(containers, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    project.chmod(0o777)  # For the images' own user.
    shutil.copy(SAMPLE, project / "tickets.csv")

    def in_image(line):
        mounted = ("--network=host", f"--volume={project}:/project")
        return buildah("run", *mounted, containers["nlptrials"], "--", *line.split())

    assert in_image("id -u") == "1000"
    in_image("nlptrials init tickets.csv hyperparameters.model_type=lstm --out tickets.yaml")
    result = json.loads(in_image("nlptrials run tickets.yaml --out run --json"))
    majority = result["baselines"]["majority"]["test_metrics"]["accuracy"]
    predicted = lines_of(project / "run/test_predictions.jsonl")
    rows = [{"text": row["text"], "label": row["gold"]} for row in predicted]
    accuracy = share_right(project / "run", rows)  # As this machine finds it.
    assert result["test_metrics"]["accuracy"] == pytest.approx(accuracy) and accuracy > majority
    in_image("nlptrials export run --format onnx --out export")

    server = containers["nlptrials-serve"]
    image = json.loads(buildah("inspect", server))["Docker"]["config"]
    options = [
        "--network=host",
        f"--volume={project}/export:/model",
        f"--env=NLPTRIALS_API_KEY={KEY}",
    ]
    serve = [*image["Entrypoint"], *image["Cmd"], "--host=127.0.0.1", "--port=0"]
    command = ["buildah", "run", *options, server, "--", *serve]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        try:
            addresses = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in child.stderr)
            url, body = (
                f"{next(filter(None, addresses))[0]}/predict",
                {"inputs": "My parcel is late."},
            )
            assert requests.post(url, json=body, timeout=60).status_code == 401
            headers = {"Authorization": f"Bearer {KEY}"}
            found = requests.post(url, json=body, headers=headers, timeout=60).json()
        finally:
            child.send_signal(signal.SIGTERM)
    (expected,) = nlptrials.load(project / "run").predict(body["inputs"])
    scores = {each["label"]: each["score"] for each in found}
    assert scores == pytest.approx(expected["probabilities"], abs=1e-3)
