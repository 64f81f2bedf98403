"""etcd is restored from a snapshot, under a running operator."""

import shutil
import subprocess

import pytest

from e2e.cluster import until
from e2e.conftest import Operator, install
from gangop.api.names import SET
from gangop.sandbox import binaries
from gangop.sandbox.controlplane import ControlPlane
from tests.builders import clique, clique_set
from tests.commands import text_of


class Restorable(ControlPlane):
    """Only etcd and the API server."""

    def kubectl(self, *arguments, given=None):
        access = f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self._directory / 'cache'}"
        command = [self._binaries / "kubectl", *access, *arguments]
        return subprocess.run(command, input=given, capture_output=True, text=True, check=False)

    def back_up(self):
        flags = self._etcd_flags()
        names = {"endpoints": "listen-client-urls", "cacert": "trusted-ca-file"}
        names |= {"cert": "cert-file", "key": "key-file"}
        self._snapshot("save", *(f"--{name}={flags[flag]}" for name, flag in names.items()))

    def restore(self):
        flags = self._etcd_flags()
        for name in "kube-apiserver", "etcd":
            self._processes[name].kill()
            self._processes[name].wait()
        shutil.rmtree(flags["data-dir"])
        names = "data-dir", "initial-cluster", "initial-advertise-peer-urls"
        self._snapshot("restore", *(f"--{name}={flags[name]}" for name in names))
        self._start("etcd", *self._processes["etcd"].args[1:])
        self.restart_api()

    def _etcd_flags(self):
        return dict(each[2:].partition("=")[::2] for each in self._processes["etcd"].args[1:])

    def _snapshot(self, verb, *flags):
        tool = self._binaries / "etcdutl"
        if verb == "save" or not tool.exists():
            tool = self._binaries / "etcdctl"
        subprocess.run([tool, "snapshot", verb, self._directory / "backup", *flags], check=True)


@pytest.fixture
def plane(tmp_path):
    (tmp_path / "logs").mkdir()
    with Restorable(tmp_path, binaries.fetch(), "", audit=False) as started:
        started.start_api()
        until(lambda: started.kubectl("get", "namespace", "default").returncode == 0, longer=30)
        install(started.kubeconfig)
        yield started


def test_the_operator_follows_the_cluster_back(plane, tmp_path):
    def create(name):
        body = clique_set(name, clique("worker"))
        return plane.kubectl("create", "-f", "-", given=text_of(body)).returncode == 0

    def has_a_gang(name):
        return plane.kubectl("get", "podgangs", "-o", "name", f"-l{SET}={name}").stdout

    assert create("saved")
    plane.back_up()
    operator = Operator(plane.kubeconfig, tmp_path / "operator.log").start()
    try:
        until(lambda: has_a_gang("saved"), "the first gang")
        # The cluster is not to catch up with the operator's version by itself.
        filler = [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "f"}}]
        plane.kubectl("create", "-f", "-", given=text_of(*filler * 100))
        assert create("lost")
        until(lambda: has_a_gang("lost"), "the second gang")
        plane.restore()
        until(lambda: has_a_gang("saved"), "the gang to be made again", longer=30)
        assert not has_a_gang("lost")
        assert "gone back in time" in operator.log.read_text()
    finally:
        operator.stop()
        print(operator.log.read_text())
    assert "Traceback" not in operator.log.read_text()
