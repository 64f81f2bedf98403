"""A HorizontalPodAutoscaler for each scale target whose clique or group asks for one."""

from collections.abc import Iterator

from gangop.api import names
from gangop.api.crds import CLIQUE, SCALING_GROUP
from gangop.api.schema import Json
from gangop.planning.model import owned
from gangop.planning.model.actions import Write
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Workload

KIND = "HorizontalPodAutoscaler"
_HEAD = {"apiVersion": "autoscaling/v2", "kind": KIND}


def writes(snapshot: Snapshot, workload: Workload) -> Iterator[Write | Wait]:
    owner = workload.record
    template = owner.spec.template
    configs = {(CLIQUE.name, c.name): c.spec.auto_scaling_config for c in template.cliques}
    configs |= {(SCALING_GROUP.name, group.name): group.scale_config for group in template.groups}
    wanted = {}
    for replica in workload.replicas:
        for target in () if replica.frozen else replica.scale_targets:
            if (autoscaling := configs[target.kind, target.member]) and target.stored:
                reference = {"apiVersion": names.API_VERSION, "kind": target.kind}
                least = autoscaling.least(target.spec.template_replicas, target.spec.min_available)
                spec: Json = {"scaleTargetRef": reference | {"name": target.name}}
                spec |= {"minReplicas": least, "maxReplicas": autoscaling.max_replicas}
                spec |= {"metrics": autoscaling.metrics} if autoscaling.metrics else {}
                wanted[target.name] = owned.body(owner, replica.index, _HEAD, target.name, spec)
    return owned.keep_all(snapshot, workload, KIND, wanted)
