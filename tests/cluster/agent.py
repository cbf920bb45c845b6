"""A real agent on a node of stand-in GPUs, and its metrics."""

import os
import re
import stat
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from tests.standin.fixtures import wait_for

fetch = build_opener(ProxyHandler({})).open


def add_device_files(node):
    """Each stand-in GPU's is a harmless device of its own: /dev/null, then /dev/zero."""
    folder = node.folder / "dev"
    folder.mkdir()
    folder.chmod(0o755)
    for gpu, minor in zip(node.gpus, (3, 5), strict=False):
        os.mknod(folder / f"nvidia{gpu.minor}", stat.S_IFCHR, os.makedev(1, minor))
        (folder / f"nvidia{gpu.minor}").chmod(0o666)
    node.environment["SYNERGY_DEVICE_DIR"] = str(folder)
    return folder


class Agent:
    def __init__(self, node, *flags, user="root"):
        words = *node.site.synergy, "agent", "--listen", "0", *flags
        with node.log.open("w") as log:
            self.process = node.start(*words, user=user, stderr=log)

        def address():
            assert self.process.poll() is None, node.log.read_text()
            return re.search(r"metrics are at (\S+)\n", node.log.read_text())

        self.url, self._log = wait_for(address, 60)[1], node.log

    @property
    def keeper_pid(self):
        return int(re.findall(r"process (\d+) serves", self._log.read_text())[-1])

    def text(self):
        with fetch(self.url, timeout=20) as reply:
            return reply.read().decode()

    def of(self, gpu):
        """Its samples, by their names less the prefix."""
        families = text_string_to_metric_families(self.text())
        samples = [each for family in families for each in family.samples]
        own = [each for each in samples if each.labels["gpu"] == gpu.id]
        return {each.name.removeprefix("synergy_gpu_"): each.value for each in own}
