"""The kubelet plugin for the virtual device."""

import signal
import subprocess
import sys

import grpc


def test_the_node_plugin_answers_the_kubelets_calls(tmp_path_factory):
    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    registry = tmp_path_factory.mktemp("r")
    socket = registry / "gang.gangop.io.sock"
    command = [sys.executable, "-m", "gangop", "node-plugin", "--registry", registry]
    with subprocess.Popen(command) as plugin, grpc.insecure_channel(f"unix:{socket}") as channel:
        try:
            info = channel.unary_unary("/pluginregistration.Registration/GetInfo")(
                b"", wait_for_ready=True, timeout=60
            )
            assert info.startswith(field(1, b"DRAPlugin") + field(2, b"gang.gangop.io"))
            assert info.endswith(str(socket).encode() + field(4, b"v1.DRAPlugin"))
            claim = field(1, field(1, b"team") + field(2, b"uid-1") + field(3, b"claim"))
            for method in ("NodePrepareResources", "NodeUnprepareResources"):
                answer = channel.unary_unary(f"/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/{method}")(
                    claim
                )
                assert answer == field(1, field(1, b"uid-1") + field(2, b""))
        finally:
            plugin.send_signal(signal.SIGTERM)
    assert (plugin.returncode, socket.exists()) == (0, False)
