"""The alignment that a gang's pods really got, read from their allocated devices."""

from collections import Counter

from gangop.api import names
from gangop.api.podgang import Alignment
from gangop.planning.devices.device_templates import GPU, NIC
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Gang


def achieved(snapshot: Snapshot, gang: Gang) -> list[Alignment] | None:
    total, aligned = Counter[str](), Counter[str]()
    for clique in gang.cliques:
        if not (clique.devices and clique.devices.nic):
            continue
        attribute = clique.devices.nic.align_on
        for pod in (pod for pod in clique.pods.values() if pod.node):
            pairs: dict[str, list[object]] = {}
            for claim in filter(None, (snapshot.claim(pod.namespace, name) for name in pod.claims)):
                for device in claim.results if claim.generated_for == names.DEVICES_CLAIM else ():
                    kind, _, index = device.request.partition("/")[0].partition("-")
                    if kind in (GPU, NIC):
                        known = snapshot.devices.get(device.id)
                        pairs.setdefault(index, []).append(known and known.value(attribute))
            total[attribute] += len(pairs)
            aligned[attribute] += sum(len(set(v)) == 1 and None not in v for v in pairs.values())
    return [
        Alignment(attribute=name, gpus=count, aligned_gpus=aligned[name])
        for name, count in sorted(total.items())
        if count
    ] or None
