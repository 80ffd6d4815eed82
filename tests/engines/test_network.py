"""Ranks on two hosts, each a network namespace whose only link leads to the other."""

import os
import shutil
import subprocess
import sys

import pytest
import torch.distributed as dist

from nlptrials.training.determined.network import interface_variables
from support.tiny import ROOT

TWO_NODES = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1", "LOCAL_RANK": "0"}


@pytest.fixture
def hosts():
    names = [f"nlptrials-{os.getpid()}-{node}" for node in (0, 1)]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]]).returncode:
        pytest.skip("making a network namespace needs root and iproute2")
    commands = [
        f"netns add {names[1]}",
        f"link add wire0 netns {names[0]} type veth peer name wire1 netns {names[1]}",
    ]
    for node, name in enumerate(names):
        commands += [f"-n {name} address add 192.0.2.{node + 1}/24 dev wire{node}"]
        commands += [f"-n {name} link set {link} up" for link in ("lo", f"wire{node}")]
    try:
        for command in commands:
            if subprocess.run(["ip", *command.split()]).returncode:
                pytest.skip(f"this kernel refuses `ip {command}`")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


@pytest.mark.slow
def test_ranks_meet_though_the_chiefs_name_is_a_loopback_address_on_its_own_node(hosts):
    ranks = []
    for node, chief in enumerate(("127.0.1.1", "192.0.2.1")):
        place = {"RANK": str(node), "GROUP_RANK": str(node), "MASTER_ADDR": chief}
        script = ROOT / "tests" / "support" / "two_hosts.py"
        ranks.append(
            subprocess.Popen(
                ["ip", "netns", "exec", hosts[node], sys.executable, "-P", script],
                env=os.environ | TWO_NODES | place | {"MASTER_PORT": "29500"},
                stdout=subprocess.PIPE,
                text=True,
            )
        )
    try:
        printed = [rank.communicate(timeout=300)[0].split() for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert printed == [["3", "wire0"], ["3", "wire1"]]


def test_the_sites_interface_is_used_unless_the_user_has_named_one(monkeypatch):
    given = {"GROUP_RANK": "1", "MASTER_ADDR": "127.0.0.1", "NCCL_SOCKET_IFNAME": "ib0"}
    for name, value in (TWO_NODES | given | {"DET_INTER_NODE_NETWORK_INTERFACE": "eth7"}).items():
        monkeypatch.setenv(name, value)
    assert interface_variables(dist.HashStore()) == {"GLOO_SOCKET_IFNAME": "eth7"}
