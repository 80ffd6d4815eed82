"""Run one trial of an experiment against a loopback STAND-IN for the Determined master.

    python cluster_check.py CONFIG.yaml CONTEXT_DIR [--slots 2] [--preempt-after N] [--set k=v]

Real: the `det experiment create` upload, Determined's launch layer and its on-cluster harness.
Not real: the master. There is no schema validation, searcher, scheduler, Docker image, bind
mount, GPU or cloud storage, so a pass does not prove that a real cluster accepts the experiment.
Each hyperparameter takes the middle of its range, or its first listed value. `--stop-after N`
prunes the trial as a real 0.38 master does: its state changes, and no signal is sent.

The stand-in listens on 127.0.0.1 only and opens no connections. The entrypoint runs unsandboxed,
in this Python environment. Logs go to stderr and a JSON summary goes to stdout.
"""

import argparse
import base64
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path
from typing import Any

from support.stand_in import HOST, Json, StandIn

STDERR = 2  # The descriptor: under pytest, sys.stderr has none.

# Loaded by every Python process of the trial. It moves Determined's fixed /run/determined paths
# into the temporary directory and narrows the ranks' wildcard listeners to the loopback address.
SITECUSTOMIZE = """
import importlib.machinery, os, socket, sys
ROOT = os.path.dirname(os.path.dirname(__file__))

def info(m):
    for cls in (m.ClusterInfo, m.TrialInfo, m.RendezvousInfo, m.ResourcesInfo):
        load = cls._from_file.__func__
        load.__defaults__ = (load.__defaults__[0].replace("/run/determined", ROOT),)

def constants(m):
    for name in ("MANAGED_TRAINING_MODEL_COPY", "CONTAINER_STDOUT", "CONTAINER_STDERR"):
        setattr(m, name, getattr(m, name).replace("/run/determined", ROOT))

def zmq(m):
    bind = m.Socket.bind
    m.Socket.bind = lambda self, url: bind(self, url.replace("tcp://*", "tcp://127.0.0.1"))

def store(m):
    make = m.TCPStore
    m.TCPStore = lambda host, port, *args, **kwargs: make(
        "127.0.0.1", port, *args, **kwargs, use_libuv=False,  # In torch 2.6, libuv takes no socket.
        master_listen_fd=socket.create_server(("127.0.0.1", port)).detach())

PATCHES = {"determined._info": info, "determined.constants": constants, "zmq.sugar.socket": zmq,
           "torch.distributed.elastic.rendezvous.static_tcp_rendezvous": store}

class PatchOnImport:
    def find_spec(self, name, path, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in PATCHES else None
        if spec:
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda m: (run(m), PATCHES[name](m))
        return spec

sys.meta_path.insert(0, PatchOnImport())
"""


def pick(spec: Any) -> Any:
    """Choose one value for a (possibly nested) hyperparameter."""
    if not isinstance(spec, dict):
        return spec
    kind = spec.get("type")
    if kind is None:
        return {name: pick(value) for name, value in spec.items()}
    if kind in ("const", "categorical"):
        return spec["val"] if kind == "const" else spec["vals"][0]
    middle = (spec["minval"] + spec["maxval"]) / 2
    return spec["base"] ** middle if kind == "log" else round(middle) if kind == "int" else middle


def number(text: str) -> float:
    """Turn 1.0 into 1, as the master's JSON encoder does."""
    return int(float(text)) if float(text).is_integer() else float(text)


def run(command: list[str], env: dict[str, str], timeout: float, cwd: Path | None = None) -> int:
    """Run a command in its own process group and return its exit code (124 on timeout)."""
    child = subprocess.Popen(command, env=env, cwd=cwd, stdout=STDERR, start_new_session=True)
    try:
        return child.wait(timeout)
    except subprocess.TimeoutExpired:
        return 124
    finally:
        with contextlib.suppress(ProcessLookupError):  # Raised once the whole group has exited.
            os.killpg(child.pid, signal.SIGTERM)
            for _ in range(100):
                time.sleep(0.1)
                child.poll()
                os.killpg(child.pid, 0)
            os.killpg(child.pid, signal.SIGKILL)


def free_ports(*names: str) -> dict[str, str]:
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in names]
        return {name: str(held[i].getsockname()[1]) for i, name in enumerate(names)}


def unpack(files: list[Json], folder: Path) -> None:
    folder.mkdir(parents=True)
    for entry in files:
        target = (folder / entry["path"]).resolve()
        if not target.is_relative_to(folder):
            raise ValueError(f"{entry['path']} is outside the context directory")
        if entry["type"] == ord("5"):  # The tar type code of a directory.
            target.mkdir(parents=True, exist_ok=True)
        else:
            target.write_bytes(base64.b64decode(entry["content"]))
            target.chmod(entry["mode"] & 0o777)


def launch(master: StandIn, root: Path, env: dict[str, str], args: argparse.Namespace) -> Json:
    """Lay out what a trial container holds, and start it from the latest checkpoint."""
    allocation = f"stand-in-{uuid.uuid4().hex[:12]}"
    box = root / allocation
    latest = master.checkpoints[-1] if master.checkpoints else {"uuid": None, "step": 0}
    config = json.loads(json.dumps(master.config, default=str), parse_float=number)
    storage = Path(args.storage or root / "storage").resolve()
    config["checkpoint_storage"] = {"type": "directory", "container_path": str(storage)}
    slots = max(config["resources"]["slots_per_trial"], 1)
    info = {
        "cluster": {
            "master_url": master.url,
            "cluster_id": "stand-in",
            "agent_id": "stand-in",
            "task_id": "1",
            "allocation_id": allocation,
            "session_token": "stand-in",
            "task_type": "TRIAL",
            "slot_ids": list(range(slots)),
            "latest_checkpoint": latest["uuid"],
        },
        "trial": {
            "trial_id": 1,
            "experiment_id": 1,
            "trial_seed": config["reproducibility"]["experiment_seed"],
            "hparams": pick(config["hyperparameters"]),
            "config": config,
            "debug": config["debug"],
            "steps_completed": latest["step"],
            "trial_run_id": 1 + bool(latest["uuid"]),
            "inter_node_network_interface": None,
        },
        "rendezvous": {
            "container_addrs": [HOST],
            "container_rank": 0,
            "container_slot_counts": [slots],
        },
        "resources": {"gpu_uuids": []},
    }
    unpack(master.files, box / "workdir")
    unpack(master.files, box / "train" / "model")
    for folder in (box / "info", box / "shim", storage):
        folder.mkdir(parents=True, exist_ok=True)
    for name, content in info.items():
        (box / "info" / f"{name}.json").write_text(json.dumps(content))
    (box / "shim" / "sitecustomize.py").write_text(SITECUSTOMIZE)

    declared = config["environment"].get("environment_variables") or []
    declared = declared.get("cpu", []) if isinstance(declared, dict) else declared
    env = env | dict(item.partition("=")[::2] for item in declared)
    env |= free_ports("C10D_PORT", *(f"INTER_TRAIN_PROCESS_COMM_PORT_{i}" for i in (1, 2)))
    env.update(
        PYTHONPATH=os.pathsep.join(filter(None, [str(box / "shim"), env.get("PYTHONPATH")])),
        DET_ALLOCATION_ID=allocation, DET_RESOURCES_ID=allocation, DET_SESSION_TOKEN="stand-in",
        DET_MASTER=master.url, DET_SEGMENT_ENABLED="false", CUDA_VISIBLE_DEVICES="",
        GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
    )  # fmt: skip
    hook = "if [ -f startup-hook.sh ]; then . ./startup-hook.sh; fi; " if args.startup_hook else ""
    script = f'set -e; {hook}exec "$0" -m determined.exec.launch'
    try:
        code = run(["bash", "-c", script, sys.executable], env, args.timeout, box / "workdir")
    finally:
        shutil.rmtree(f"/tmp/tensorboard-{allocation}-0", ignore_errors=True)
        Path(f"/tmp/pid_server-{allocation}").unlink(missing_ok=True)
    return {"exit_code": code, "from_step": latest["step"], "from_checkpoint": latest["uuid"]}


def check(master: StandIn, root: Path, args: argparse.Namespace) -> Json:
    """Submit the experiment, run its trial, and summarise what the trial reported."""
    env = {k: v for k, v in os.environ.items() if not k.startswith("DET_") and k != "PYTHONPATH"}
    env.update(
        PATH=os.pathsep.join([str(Path(sys.executable).parent), env.get("PATH", "")]),
        DET_USER="stand-in", DET_USER_TOKEN="stand-in", DET_SEGMENT_ENABLED="false",
        DET_DEBUG_CONFIG_PATH=str(root / "cli"), no_proxy=f"{HOST},localhost",
    )  # fmt: skip
    overrides = args.set + ([f"resources.slots_per_trial={args.slots}"] if args.slots else [])
    create = ["det", "-m", master.url, "experiment", "create", args.config, args.context]
    create += [f"--config={o}" for o in overrides] + [f"--include={i}" for i in args.include]
    code = run(create, env, args.timeout)
    if code:
        return {"ok": False, "exit_code": code, "problems": ["det experiment create failed"]}

    runs = [launch(master, root, env, args)]
    preempted = master.calls["signals/ack_preemption"] > 0
    if preempted and runs[0]["exit_code"] == 0:
        master.preempt_after, master.preempt = None, threading.Event()
        runs.append(launch(master, root, env, args))

    searcher, validations = master.config["searcher"], master.metrics["validation"]

    def reported(key: str) -> bool:
        values = [v["metrics"].get(searcher.get(key)) for v in validations]
        return bool(values) and all(type(value) in (int, float) for value in values)

    needs_time = "time_metric" in searcher or searcher.get("name") == "adaptive_asha"
    timed = reported("time_metric") if needs_time else None
    training_steps = [report["step"] for report in master.metrics["training"]]
    ran_on = args.stop_after is not None and max(training_steps, default=0) != master.pruned_at()
    failures = {
        "the trial did not end where the searcher stopped it": ran_on,
        "the trial failed": runs[-1]["exit_code"] != 0,
        "searcher.metric is not a number in every validation": not reported("metric"),
        "searcher.time_metric is not a number in every validation": timed is False,
        "no checkpoint was reported": not master.checkpoints,
        "the trial was never preempted": args.preempt_after is not None and not preempted,
        "the trial made calls that the stand-in does not know": bool(master.unhandled),
    }
    has_hook = any(entry["path"] == "startup-hook.sh" for entry in master.files)
    return {
        "ok": not any(failures.values()),
        "problems": [problem for problem, failed in failures.items() if failed],
        "exit_code": runs[-1]["exit_code"], "runs": runs, "preempted": preempted,
        "searcher_metric_reported": reported("metric"), "time_metric_reported": timed,
        "steps": max(training_steps, default=0), "training_steps": training_steps,
        "progress": master.progress, "validations": validations, "checkpoints": master.checkpoints,
        "hparams": pick(master.config["hyperparameters"]),
        "uploaded": sorted(entry["path"] for entry in master.files),
        "startup_hook": ("run" if args.startup_hook else "skipped") if has_hook else None,
        "calls": dict(master.calls), "unhandled_calls": sorted(master.unhandled),
    }  # fmt: skip


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("config")
    add("context")
    add("--slots", type=int, help="number of CPU ranks (default: resources.slots_per_trial)")
    add("--preempt-after", type=int, metavar="N", help="pause once step N is reported, then resume")
    add("--stop-after", type=int, metavar="N", help="prune at the first validation from step N on")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="override a config field")
    add("--include", action="append", default=[], metavar="PATH", help="upload this path as well")
    add("--startup-hook", action="store_true", help="source startup-hook.sh, on this machine")
    add("--storage", metavar="DIR", help="keep the checkpoints here")
    add("--timeout", type=float, default=600, help="seconds allowed for each launch")
    args = parser.parse_args(arguments)
    stand_in = StandIn(args.preempt_after, args.stop_after)
    with tempfile.TemporaryDirectory() as root, stand_in as master:
        threading.Thread(target=master.serve_forever, daemon=True).start()
        try:
            summary = check(master, Path(root).resolve(), args)
        finally:
            master.shutdown()
    print(json.dumps({"master": "loopback stand-in, not a real master", **summary}, indent=2))
    return 0 if summary["ok"] else 1


if __name__ == "__main__":
    sys.exit(main())
