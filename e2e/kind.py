"""`make e2e-kind`: builds the image, installs it on kind, and runs the suite there."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from gangop.sandbox import binaries, nodes

ROOT = Path(__file__).parent.parent
NAME, IMAGE = "gangop-e2e", "gangop:e2e"
# From the notes of kind 0.31.0. A later release may push another image under the same tag.
NODE_DIGESTS = {"1.34.3": "08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48"}
LOGS = ROOT / "kind-logs"


def run(*command, **environment):
    print("+", *command, flush=True)
    subprocess.run(command, cwd=ROOT, env=os.environ | environment, check=True)


def make_room_for_simulated_nodes(kubeconfig):
    """The suite starts operators of its own, and counts on being alone on its nodes."""
    kubectl = binaries.fetch() / "kubectl", f"--kubeconfig={kubeconfig}"
    run(sys.executable, "-m", "gangop", "uninstall", f"--kubeconfig={kubeconfig}")
    run(*kubectl, "taint", "nodes", "--all", "--overwrite", "gangop.io/real=true:NoSchedule")
    term = {"matchExpressions": [{"key": nodes.SIMULATED, "operator": "DoesNotExist"}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    patch = json.dumps({"spec": {"template": {"spec": {"affinity": {"nodeAffinity": required}}}}})
    for name in "kindnet", "kube-proxy":
        run(*kubectl, "-n", "kube-system", "patch", "daemonset", name, "-p", patch)


def main():
    if not shutil.which("docker"):
        sys.exit("make e2e-kind needs Docker. `make test test-long` needs none.")
    kind = binaries.tools("kubernetes-kind=0.31") / "kind"
    gangop, pytest = (sys.executable, "-m", "gangop"), (sys.executable, "-m", "pytest")
    with tempfile.TemporaryDirectory() as scratch:
        kubeconfig = f"{scratch}/kubeconfig"
        access, version = f"--kubeconfig={kubeconfig}", binaries.KUBERNETES_VERSION
        image = f"kindest/node:v{version}@sha256:{NODE_DIGESTS[version]}"
        run("docker", "build", "--tag", IMAGE, ".")
        try:
            # --retain leaves the nodes of a failed start, for their logs.
            options = "--config=e2e/kind.yaml", f"--image={image}", "--wait=5m", "--retain"
            run(kind, "create", "cluster", *options, access)
            run(kind, "load", "docker-image", IMAGE, f"--name={NAME}")
            run(*gangop, "install", "--apply", f"--image={IMAGE}", access)
            kubectl = binaries.fetch() / "kubectl", access, "--namespace=gangop-system"
            run(*kubectl, "rollout", "status", "deployment/gangop", "--timeout=3m")
            given = {"GANGOP_E2E_KUBECONFIG": kubeconfig, "GANGOP_E2E_PATIENCE_SECONDS": "180"}
            run(*pytest, "e2e/test_kubelets.py", GANGOP_E2E_KUBELETS="1", **given)
            make_room_for_simulated_nodes(kubeconfig)
            run(*pytest, "e2e", **given)
        except subprocess.CalledProcessError:
            subprocess.run([kind, "export", "logs", LOGS, f"--name={NAME}"], check=False)
            raise
        finally:
            run(kind, "delete", "cluster", f"--name={NAME}", access)


if __name__ == "__main__":
    main()
