"""What the benchmark applies."""

from tests.builders import clique, clique_set, pod_spec

POD = pod_spec(gpus=1)


def job(name, pods, pod=POD):
    template = {"spec": pod | {"restartPolicy": "Never"}}
    spec = {"parallelism": pods, "completions": pods, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def gangs(name, pods, replicas=1, pod=POD):
    return clique_set(name, clique("w", pods, pod=pod), replicas=replicas)
