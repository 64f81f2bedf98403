"""The workloads of NVIDIA's ComputeDomain driver, with the fields that show its mode."""

from gangop.kube import resources
from gangop.kube.resources import Json, Resource
from gangop.sandbox.nvidia_objects import DOMAIN_MARK

NAMESPACE = "nvidia-dra-driver-gpu"
CONTROLLER = f"{NAMESPACE}-controller"
GATE = "IMEXDaemonsWithDNSNames"
_ACCOUNT = "compute-domain-daemon-service-account"
_IMAGE = "nvcr.io/nvidia/k8s-dra-driver-gpu:v25.12.0"


def _workload(kind: Resource, name: str, labels: Json, pod: Json, **spec: int) -> Json:
    template = {"metadata": {"labels": labels}, "spec": pod}
    whole = {"selector": {"matchLabels": labels}, "template": template, **spec}
    return kind.manifest(name, NAMESPACE, spec=whole)


def _container(name: str, program: str, **variables: str) -> Json:
    env = [{"name": key, "value": value} for key, value in variables.items()]
    return {"name": name, "image": _IMAGE, "command": [program], "env": env}


def binding() -> Json:
    role = {"kind": "ClusterRole", "name": "compute-domain-daemon-role"}
    return resources.CLUSTER_ROLE_BINDINGS.manifest(
        "compute-domain-daemon-role-binding",
        roleRef=role | {"apiGroup": "rbac.authorization.k8s.io"},
        subjects=[{"kind": "ServiceAccount", "name": _ACCOUNT, "namespace": NAMESPACE}],
    )


def controller(blocking: bool) -> Json:
    """It has no pods, which would take room on the simulated nodes."""
    gates = {"FEATURE_GATES": f"{GATE}=false,"} if blocking else {}
    container = _container(
        "compute-domain", "compute-domain-controller", LOG_VERBOSITY_CD_DAEMON="4", **gates
    )
    labels, pod = {f"{NAMESPACE}-component": "controller"}, {"containers": [container]}
    return _workload(resources.DEPLOYMENTS, CONTROLLER, labels, pod, replicas=0)


def installed(blocking: bool) -> list[tuple[Resource, Json]]:
    return [
        (resources.NAMESPACES, resources.NAMESPACES.manifest(NAMESPACE)),
        (resources.SERVICE_ACCOUNTS, resources.SERVICE_ACCOUNTS.manifest(_ACCOUNT, NAMESPACE)),
        (resources.CLUSTER_ROLE_BINDINGS, binding()),
        (resources.DEPLOYMENTS, controller(blocking)),
    ]


def daemon_set(domain_uid: str, blocking: bool) -> Json:
    program, marks = "compute-domain-daemon", {DOMAIN_MARK: domain_uid}
    gates = f"{GATE}={str(not blocking).lower()},MPSSupport=false,"
    pod = {
        "serviceAccountName": _ACCOUNT,
        "nodeSelector": marks,
        "tolerations": [{"operator": "Exists"}],
        "containers": [_container(program, program, FEATURE_GATES=gates)],
    }
    return _workload(resources.DAEMON_SETS, daemon_set_name(domain_uid), marks, pod)


def daemon_set_name(domain_uid: str) -> str:
    return f"computedomain-daemon-{domain_uid}"


def is_blocking(workload: Json) -> bool:
    variables = workload["spec"]["template"]["spec"]["containers"][0].get("env", ())
    return any(f"{GATE}=false" in each.get("value", "") for each in variables)
