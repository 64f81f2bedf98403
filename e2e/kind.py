"""`make e2e-kind`: builds the image, and runs the tests of real nodes and the others on kind."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from e2e.real import suite
from e2e.real.workloads import BUSYBOX, GANGOP_IMAGE, SHARED, TORCH
from gangop.sandbox import binaries, nodes
from gangop.sandbox.processes import SandboxError

ROOT = Path(__file__).parent.parent
NAME = "gangop-e2e"
# From the notes of kind 0.31.0. A later release may push another image under the same tag.
NODE_DIGESTS = {"1.34.3": "08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48"}
LOGS = ROOT / "kind-logs"
# Each is built, as kind cannot load a pulled image whose other platforms are missing.
DOCKERFILES = {
    BUSYBOX: f"FROM {BUSYBOX}\nLABEL gangop.io/e2e=true",
    TORCH: """
FROM python:3.11-slim
RUN pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu torch==2.8.0 numpy
ENV PYTHONUNBUFFERED=1
""",
}


def run(*command, stdin=None, **environment):
    print("+", *command, flush=True)
    subprocess.run(command, cwd=ROOT, env=os.environ | environment, check=True, input=stdin)


def kind():
    return binaries.tools("kubernetes-kind=0.31") / "kind"


@contextlib.contextmanager
def cluster(config, scratch):
    """Gives the settings that point the tests at it."""
    kubeconfig, version = f"{scratch}/kubeconfig", binaries.KUBERNETES_VERSION
    image = f"kindest/node:v{version}@sha256:{NODE_DIGESTS[version]}"
    # --retain leaves the nodes of a failed start, for their logs.
    options = "--config=-", f"--image={image}", "--wait=5m", "--retain"
    access = f"--kubeconfig={kubeconfig}"
    try:
        run(kind(), "create", "cluster", *options, access, stdin=json.dumps(config).encode())
        yield {"GANGOP_E2E_KUBECONFIG": kubeconfig, "GANGOP_E2E_PATIENCE_SECONDS": "180"}
    except (subprocess.CalledProcessError, SandboxError):
        subprocess.run([kind(), "export", "logs", LOGS, f"--name={NAME}"], check=False)
        raise
    finally:
        run(kind(), "delete", "cluster", f"--name={NAME}", access)


def for_real_nodes(config, shared):
    """Four workers that share a folder, and the controller that finds a lost one."""
    worker = {"role": "worker", "extraMounts": [{"hostPath": shared, "containerPath": SHARED}]}
    kept = {key: value for key, value in config.items() if key != "kubeadmConfigPatches"}
    return kept | {"nodes": [{"role": "control-plane"}, *[worker] * 4]}


def make_room_for_simulated_nodes(kubeconfig):
    """The suite counts on being alone on its nodes."""
    kubectl = binaries.fetch() / "kubectl", f"--kubeconfig={kubeconfig}"
    run(*kubectl, "taint", "nodes", "--all", "--overwrite", "gangop.io/real=true:NoSchedule")
    term = {"matchExpressions": [{"key": nodes.SIMULATED, "operator": "DoesNotExist"}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    patch = json.dumps({"spec": {"template": {"spec": {"affinity": {"nodeAffinity": required}}}}})
    for name in "kindnet", "kube-proxy":
        run(*kubectl, "-n", "kube-system", "patch", "daemonset", name, "-p", patch)


def main():
    if not shutil.which("docker"):
        sys.exit("make e2e-kind needs Docker. `make test test-long e2e-real` needs none.")
    run("docker", "build", "--tag", GANGOP_IMAGE, ".")
    for image, text in DOCKERFILES.items():
        run("docker", "build", "--tag", image, "-", stdin=text.encode())
    config = yaml.safe_load((ROOT / "e2e/kind.yaml").read_text())
    # Containers leave files there that only root can remove.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        os.mkdir(shared := f"{scratch}/shared")
        with cluster(for_real_nodes(config, shared), scratch) as given:
            run(kind(), "load", "docker-image", GANGOP_IMAGE, *DOCKERFILES, f"--name={NAME}")
            suite.prepare(given["GANGOP_E2E_KUBECONFIG"])
            run(sys.executable, "-m", "e2e.real.suite", GANGOP_E2E_NODES="kind", **given)
        with cluster(config, scratch) as given:
            make_room_for_simulated_nodes(given["GANGOP_E2E_KUBECONFIG"])
            run(sys.executable, "-m", "pytest", "e2e", **given)


if __name__ == "__main__":
    main()
