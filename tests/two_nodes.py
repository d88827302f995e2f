"""Runs a Ray cluster of two nodes on loopback, and an appo job that joins it and loses a worker.

test_ray.py starts this in a network namespace of its own.
"""

import json
import os
import signal
import sys
from pathlib import Path

import psutil

from policytune.agent.appo.cluster import _PRIVATE

from .helpers import n_rows, start_cli, wait_until


def node_of(worker):
    return worker.parent().pid  # its raylet


def main():
    Path("ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(_PRIVATE, HOME=str(Path.cwd()))
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        for _ in range(2):
            cluster.add_node(
                num_cpus=1,
                resources={"TPU": 0},
                include_dashboard=False,
                node_ip_address="127.0.0.1",
            )
        job = start_cli(*sys.argv[1:], f"ray.address={cluster.address}")

        def workers():
            family = psutil.Process().children(recursive=True)
            return [child for child in family if "ray::Worker" in "".join(child.cmdline()[:1])]

        wait_until(lambda: n_rows("run") >= 5 and len(workers()) == 2, job)
        nodes = {node_of(worker) for worker in workers()}
        os.kill(workers()[0].pid, signal.SIGKILL)
        said = job.communicate()[0]
        print(json.dumps({"nodes": len(nodes), "status": job.returncode, "said": said}))
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    main()
