"""What a clique with a `gpuShare` asks for. Each of its pods is a fraction of a GPU."""

from collections.abc import Iterator, Sequence

from gangop.api import names
from gangop.api.reservation import GpuShare
from gangop.api.schema import Json
from gangop.backends.base import Backend
from gangop.planning.model import owned
from gangop.planning.model.records import CliqueSet
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique, Gang
from gangop.planning.spec.problems import Problem, at

_NODE_CONSTRAINTS = ("nodeSelector", "affinity", "tolerations", "priorityClassName")


def share_of(clique: Clique) -> GpuShare | None:
    return clique.parsed.template.gpu_share if clique.parsed else None


def problems(
    snapshot: Snapshot, owner: CliqueSet, backends: Sequence[Backend]
) -> Iterator[Problem]:
    """The problems of a `gpuShare` that depend on the cluster, and not on the spec alone."""
    for clique in owner.parsed_cliques.values():
        if not (share := clique.template.gpu_share):
            continue
        path, templates = f"{clique.path}.gpuShare", snapshot.claim_templates
        if templates is None:
            message = "needs resource.k8s.io/v1, which the cluster lacks: use Kubernetes 1.34."
            yield at(path, message)
        elif names.RESERVATION_CRD not in snapshot.installed:
            yield at(path, f"needs the CRD {names.RESERVATION_CRD}: apply gangop's CRDs again.")
        elif any(backend.gates for backend in backends):
            yield at(path, "gives pods a named claim, which Kueue does not admit: drop one.")
        for name in clique.claim_templates:
            needs = templates[name].devices if templates and name in templates else ()
            if any(need.device_class == share.device_class_name for need in needs):
                yield at(path, f"is beside whole GPUs, from the claim template {name}: drop one.")


def pod_spec(clique: Clique) -> Json:
    assert clique.parsed
    spec = clique.parsed.template.spec.pod_spec
    priority_class = spec.get("priorityClassName") or clique.parsed.priority_class
    return spec | {"priorityClassName": priority_class}


def terms(gang: Gang, clique: Clique) -> str:
    """A hash of what must stay the same for a share to pass from a pod to its successor."""
    share, template = share_of(clique), pod_spec(clique)
    assert share
    amount = share.device_class_name, str(share.part), str(share.bytes)
    # Without gangop's fit, nothing would notice that the pod has outgrown its node.
    sizes = [] if gang.is_fitted else [each.get("resources") for each in template["containers"]]
    return owned.digest([amount, sizes, *map(template.get, _NODE_CONSTRAINTS)])
