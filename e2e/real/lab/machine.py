"""One node: a kubelet, containerd and runc, with their own network, mounts and processes."""

import json
import os
import select
import signal
from pathlib import Path

from e2e.real.lab import images, network, packages
from gangop.sandbox import binaries
from gangop.sandbox.processes import spawn

_CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/{pause}"
disable_apparmor = true
disable_cgroup = true
restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{tools}/usr/lib/cni"
conf_dir = "{disk}/cni"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "{disk}/container.json"
options.BinaryName = "{disk}/runc"
"""


class Machine:
    """Its state is in files, so that any process of the lab can switch it off and on."""

    def __init__(self, lab, name):
        self._lab, self.name, self._index = Path(lab), name, int(name.rpartition("-")[2])
        self._disk = self._lab / "state" / name

    def assemble(self):
        disk, tools = self._disk, packages.debian() / "node"
        (disk / "cni").mkdir(parents=True)
        settings = _CONTAINERD.format(pause=images.PAUSE, tools=tools, disk=disk)
        (disk / "containerd.toml").write_text(settings)
        # Only as rootless does runc go on when it cannot write to the cgroups.
        (disk / "runc").write_text('#!/bin/sh\nexec runc --rootless=true "$@"\n')
        (disk / "runc").chmod(0o755)
        (disk / "container.json").write_text(json.dumps(self._container()))
        (disk / "cni/pods.conflist").write_text(json.dumps(self._cni()))
        (disk / "kubelet.json").write_text(json.dumps(self._kubelet()))
        network.attach(self.name, self._index)

    def _container(self):
        spec = json.loads(packages.run("ctr", "oci", "spec"))
        del spec["process"]["rlimits"]
        spec["mounts"] = [each for each in spec["mounts"] if each["destination"] != "/run"]
        torch = {"source": str(self._lab / "torch"), "destination": images.TORCH_MOUNT}
        spec["mounts"].append(torch | {"type": "bind", "options": ["bind", "ro"]})
        return spec

    def _cni(self):
        addresses = {"type": "host-local", "subnet": network.pod_range(self._index)}
        bridge = {"type": "bridge", "isDefaultGateway": True, "ipam": addresses}
        return {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}

    def _kubelet(self):
        return {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"x509": {"clientCAFile": str(self._lab / "state/pki/ca.crt")}},
            "clusterDNS": [network.DNS],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "nodeLeaseDurationSeconds": 8,  # It is renewed four times as often.
            "volumePluginDir": "/var/lib/kubelet/volume-plugins",
            # The machine's cgroups, settings, firewall, disk and memory are not the node's own.
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "protectKernelDefaults": True,
            "oomScoreAdj": 0,
            "makeIPTablesUtilChains": False,
            "failSwapOn": False,
            "localStorageCapacityIsolation": False,
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "1Mi"},
        }

    def power_on(self):
        network.plug(self.name, True)
        private = "unshare", "--mount", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child"
        boot = Path(__file__).with_name("boot.sh"), self.name, network.address(self._index)
        command = ["nsenter", f"--net=/run/netns/{self.name}", *private, *boot]
        command += self._disk, self._lab, binaries.fetch() / "kubelet"
        process = spawn(command, self._lab / "logs" / f"{self.name}.log", when_orphaned=None)
        (self._disk / "pid").write_text(str(process.pid))
        return process

    def _first_process(self):
        parent = (self._disk / "pid").read_text()
        pids = (path.parent.name for path in Path("/proc").glob("[0-9]*/stat"))
        return int(next(pid for pid in pids if _parent_of(pid) == parent))

    def power_off(self):
        """The cable goes first, so that peers hear nothing, as when a real machine dies."""
        network.plug(self.name, False)
        handle = os.pidfd_open(self._first_process())
        signal.pidfd_send_signal(handle, signal.SIGKILL)
        select.select([handle], [], [])
        os.close(handle)

    def load(self, archive):
        socket = f"/proc/{self._first_process()}/root/run/containerd/containerd.sock"
        packages.run("ctr", "--address", socket, "-n", "k8s.io", "images", "import", archive)


def _parent_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1]
    except OSError:
        return None
