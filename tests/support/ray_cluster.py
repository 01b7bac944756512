"""A Ray cluster of two node processes on loopback, held by a process of its own."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress

import psutil

from harnessopt.evaluate.ray.cluster import LOOPBACK, discreet_ray


class Cluster:
    def __init__(self):
        self.folder = tempfile.mkdtemp(prefix="ray-", dir="/tmp")  # short, for its sockets
        self.env = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        self._holder = subprocess.Popen(
            [sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | self.env | {"RAY_TMPDIR": self.folder, "ON_THE_NODES": "theirs"},
        )
        self.address, nodes = json.loads(self._holder.stdout.readline())
        self.head, self.second = map(psutil.Process, nodes)
        self.flags = ["--executor", "ray", "--ray-address", self.address]
        self.whole = True

    def workers(self, node):
        found = []
        for child in node.children():
            with suppress(psutil.Error):
                found += [child] * "".join(child.cmdline()).startswith("ray::RayActor")
        return found

    def kill_second_node(self):
        self.whole = False
        _kill([self.second, *self.second.children(recursive=True)])

    def stop(self):
        holder = psutil.Process(self._holder.pid)
        _kill([holder, *holder.children(recursive=True)])
        self._holder.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)


def _kill(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    with discreet_ray({}):
        from ray import cluster_utils

        cluster = cluster_utils.Cluster()
        options = {"node_ip_address": LOOPBACK, "resources": {"TPU": 0}}
        options |= {"no_monitor": True, "include_log_monitor": False}
        nodes = [cluster.add_node(**options) for _ in range(2)]
        raylets = [node.all_processes["raylet"][0].process.pid for node in nodes]
        print(json.dumps([cluster.address, raylets]), flush=True)
        sys.stdin.read()
