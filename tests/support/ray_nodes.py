"""Runs a Ray cluster of two nodes until SIGTERM. SIGUSR1 kills the second. See with_clusters.sh."""

import signal

from ray.cluster_utils import Cluster

NODE = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 80_000_000}

if __name__ == "__main__":
    cluster = Cluster()
    try:
        cluster.add_node(gcs_server_port=16379, include_dashboard=False, **NODE)
        second = cluster.add_node(**NODE)
        signal.signal(signal.SIGUSR1, lambda *_: cluster.remove_node(second, allow_graceful=False))
        print("started", flush=True)
        while True:
            signal.pause()  # Ray's own handler turns SIGTERM into an exit.
    finally:
        cluster.shutdown()
