"""Chooses the network interface on which ranks of several nodes reach each other.

Left alone, gloo binds to the address of the host's name, which is often 127.0.1.1.
"""

import os
import socket

import psutil
from torch.distributed import Store  # type: ignore[attr-defined]

SITE_INTERFACE = "DET_INTER_NODE_NETWORK_INTERFACE"


def interface_variables(store: Store) -> dict[str, str]:
    """What to add to the environment. Every rank of a trial must call it."""
    if os.environ["LOCAL_WORLD_SIZE"] == os.environ["WORLD_SIZE"]:
        return {}
    # The chief's name may be a loopback address on its own node, so there it goes by a peer's.
    if os.environ["GROUP_RANK"] == "0":
        address = _address_towards(store.get("nlptrials/peer").decode())
    else:
        address = _address_towards(os.environ["MASTER_ADDR"])
        store.set("nlptrials/peer", address)
    if site := os.environ.get(SITE_INTERFACE):
        chosen = {"GLOO_SOCKET_IFNAME": site, "NCCL_SOCKET_IFNAME": site}
    else:
        owners = {a.address: name for name, own in psutil.net_if_addrs().items() for a in own}
        chosen = {"GLOO_SOCKET_IFNAME": owners[address]} if address in owners else {}
    return {name: value for name, value in chosen.items() if name not in os.environ}


def _address_towards(host: str) -> str:
    """This node's address on the route to `host`. Connecting a UDP socket sends nothing."""
    family, kind, _, _, target = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(target)
        return str(probe.getsockname()[0])
