"""A stand-in for the Determined master, on the loopback address. See cluster_check.py."""

import contextlib
import json
import re
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import yaml

Json = dict[str, Any]
HOST = "127.0.0.1"
DEFAULTS: Json = {
    "checkpoint_policy": "best", "data": {}, "debug": False, "environment": {},
    "hyperparameters": {}, "min_checkpoint_period": {"batches": 0},
    "min_validation_period": {"batches": 0}, "perform_initial_validation": False,
    "profiling": {"enabled": False}, "scheduling_unit": 100,
}  # fmt: skip
SECTION_DEFAULTS: Json = {
    "optimizations": {
        "aggregation_frequency": 1,
        "average_aggregated_gradients": True,
        "gradient_compression": False,
    },
    "reproducibility": {"experiment_seed": 0},
    "resources": {"slots_per_trial": 1},
    "searcher": {"smaller_is_better": True},
}


class Loader(yaml.SafeLoader):
    """Reads `2e-5` as a number, as the master does."""


Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


class StandIn(ThreadingHTTPServer):
    """Answers and records the REST calls of the CLI and of a single trial."""

    def __init__(self, preempt_after: int | None, stop_after: int | None = None) -> None:
        super().__init__((HOST, 0), Handler)
        self.url = f"http://{HOST}:{self.server_port}"
        self.preempt_after, self.stop_after = preempt_after, stop_after
        self.preempt = threading.Event()
        self.config: Json = {}
        self.files: list[Json] = []
        self.metrics: dict[str, list[Json]] = {"training": [], "validation": []}
        self.checkpoints: list[Json] = []
        self.progress: float | None = None
        self.calls: Counter[str] = Counter()
        self.unhandled: set[str] = set()

    def pruned_at(self) -> int | None:
        """The step of the first validation at or past `stop_after`."""
        steps = [report["step"] for report in self.metrics["validation"] if self.stop_after]
        return next((step for step in steps if step >= self.stop_after), None)

    def answer(self, path: str, query: str, body: Json) -> Json | None:
        """Return the reply to one call, or None for a 404."""
        name = re.sub(r"^/api/v1/((trials|experiments|allocations)/[^/]+/)?", "", path)
        self.calls[name] += 1
        validations = self.metrics["validation"]
        if name == "/info":
            return {"version": "0.38.1", "cluster_id": "stand-in", "master_id": "stand-in"}
        if name == "experiments":
            config = {**DEFAULTS, **yaml.load(body["config"], Loader)}
            config.update({k: {**v, **config.get(k, {})} for k, v in SECTION_DEFAULTS.items()})
            self.config, self.files = config, body["modelDefinition"]
            blanks = ["jobId", "name", "originalConfig", "searcherType", "startTime", "username"]
            experiment: Json = dict.fromkeys(blanks, "") | {"state": "STATE_ACTIVE", "config": {}}
            experiment.update(id=1, archived=False, numTrials=1, projectId=1, projectOwnerId=1)
            return {"config": {}, "experiment": experiment}
        if name == "trials/1":
            last = {"totalBatches": validations[-1]["step"]} if validations else None
            # As on a real master, a pruned trial's state changes, and it gets no signal.
            state = "STATE_STOPPING_COMPLETED" if self.pruned_at() else "STATE_ACTIVE"
            return {"trial": {"latestValidation": last, "state": state}}
        if name == "searcher/best_searcher_validation_metric":
            searcher = self.config["searcher"]
            seen = [v["metrics"].get(searcher.get("metric")) for v in validations]
            seen = [value for value in seen if isinstance(value, (int, float))]
            best = min if searcher["smaller_is_better"] else max
            return {"metric": best(seen)} if seen else None
        if name == "signals/preemption":
            return {"preempt": self.preempt.wait(float(query.rpartition("=")[2] or 0))}
        if name == "metrics":
            if self.stop_after and body["group"] == "validation":
                time.sleep(0.3)  # The verdict comes later than the trial first asks for it.
            step, values = body["metrics"].get("stepsCompleted"), body["metrics"]["metrics"]
            report = {"step": step, "metrics": values["avgMetrics"]}
            self.metrics.setdefault(body["group"], []).append(report)
            if self.preempt_after is not None and (step or 0) >= self.preempt_after:
                self.preempt.set()
        elif name == "checkpoints":
            step, files = body["metadata"]["steps_completed"], sorted(body["resources"])
            files = [f for f in files if not f.startswith("code/")]
            self.checkpoints.append({"uuid": body["uuid"], "step": step, "files": files})
        elif name == "progress":
            self.progress = body["progress"]
        elif name not in ("runs/start", "runner/metadata", "signals/ack_preemption", "early_exit"):
            self.unhandled.add(path)
            return None
        if self.preempt_after is not None and name in ("progress", "runner/metadata"):
            time.sleep(0.2)  # Lets the trial's background threads see the signal before it goes on.
        return {}


class Handler(BaseHTTPRequestHandler):
    server: StandIn

    def do_POST(self) -> None:
        path, _, query = self.path.partition("?")
        raw = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        try:
            reply = self.server.answer(path, query, json.loads(raw or "{}"))
            status = 404 if reply is None else 200
        except (KeyError, TypeError, ValueError, yaml.YAMLError) as error:
            reply, status = {"error": f"the stand-in cannot read this request: {error!r}"}, 400
        data = json.dumps({"error": "not found"} if reply is None else reply).encode()
        with contextlib.suppress(ConnectionError):  # A long poll can outlive its trial.
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_PATCH = do_POST

    def log_message(self, format: str, *args: Any) -> None:
        pass
