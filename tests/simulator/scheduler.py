"""kube-scheduler 1.34, as far as it matters to gangop: nominations, preemption and DRA devices."""

from collections import Counter

from tests.builders import condition, is_live, nominated
from tests.simulator import clock
from tests.simulator.api import is_finished, key, uid
from tests.simulator.filters import accepts, fits_beside, priority, selects

_FINALIZER = "resource.kubernetes.io/delete-protection"
PREEMPTION = "PreemptionByScheduler"


def claim_names(pod):
    status = pod["status"]
    entries = *pod["spec"].get("resourceClaims", ()), *status.get("resourceClaimStatuses", ())
    entries += (status.get("extendedResourceClaimStatus", {}),)
    return [each["resourceClaimName"] for each in entries if "resourceClaimName" in each]


def results(claim):
    return claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])


def new_condition(kind, holds):
    return {"type": kind, "status": str(holds), "lastTransitionTime": clock.stamp()}


def with_condition(pod, new):
    others = [c for c in pod["status"].get("conditions", ()) if c["type"] != new["type"]]
    return {"conditions": [*others, new]}


def is_victim(pod):
    return condition(pod, "DisruptionTarget").get("reason") == PREEMPTION


class Scheduler:
    def __init__(self, api, refusing):
        self.api, self._refusing = api, refusing
        self.heeds_gated = True
        """Kubernetes does not promise that the nomination of a gated pod counts."""
        self.on_preemption = lambda pod, victims: None
        self._forgotten = set()
        self._on_node, self._nominees = {}, {}
        api.listeners.append(self._on_change)

    def _on_change(self, plural, old, new):
        if plural != "pods":
            return
        if old:
            self._forgotten.discard(uid(old))
            self._on_node.get(old["spec"].get("nodeName"), {}).pop(uid(old), None)
            self._nominees.get(nominated(old), {}).pop(uid(old), None)
        if new and not is_finished(new):
            if node := new["spec"].get("nodeName"):
                self._on_node.setdefault(node, {})[uid(new)] = new
            elif nominated(new) and is_live(new):
                self._nominees.setdefault(nominated(new), {})[uid(new)] = new

    def restart(self):
        """It learns of a gated pod's nomination again only when that pod is next updated."""
        pods = self.api.all("pods")
        self._forgotten = {uid(pod) for pod in pods if pod["spec"].get("schedulingGates")}

    def pods_on(self, node):
        return list(self._on_node.get(node, {}).values())

    def nominees(self, node):
        return list(self._nominees.get(node, {}).values())

    def overlooks(self, nominee):
        gated = nominee["spec"].get("schedulingGates")
        return uid(nominee) in self._forgotten or bool(gated and not self.heeds_gated)

    def attempt(self, pod, claims):
        usable = all(claim and "deletionTimestamp" not in claim["metadata"] for claim in claims)
        nodes = self.api.all("nodes") if usable else []
        if nominated(pod):
            nodes.sort(key=lambda node: key(node)[1] != nominated(pod))
        full = []
        for node in (n for n in nodes if key(n)[1] not in self._refusing and accepts(pod, n)):
            name = key(node)[1]
            # Neither a nomination nor a preemption has any effect on DRA devices.
            if (found := self._devices(claims, name) if claims else []) is None:
                continue
            if self._fits(pod, node, self.pods_on(name)):
                self._bind(pod, name, claims, found)
                return
            full.append(node)
        status = {"nominatedNodeName": self._preempt(pod, full)}
        if not condition(pod, "PodScheduled"):
            words = {"reason": "Unschedulable", "message": "0 nodes are available"}
            status |= with_condition(pod, new_condition("PodScheduled", False) | words)
        self.api.change("pods", pod, {"status": status})

    def _fits(self, pod, node, bound):
        rivals = (each for each in self.nominees(key(node)[1]) if uid(each) != uid(pod))
        ahead = [p for p in rivals if priority(p) >= priority(pod) and not self.overlooks(p)]
        return fits_beside(pod, node, bound + ahead)

    def _preempt(self, pod, nodes):
        """Returns the node for which the pod is now nominated."""
        if pod["spec"].get("preemptionPolicy") == "Never":
            return nominated(pod)
        if any(key(node)[1] == nominated(pod) for node in nodes):
            lower = (p for p in self.pods_on(nominated(pod)) if priority(p) < priority(pod))
            if any(is_victim(each) and not is_live(each) for each in lower):
                return nominated(pod)
        if not (options := list(filter(None, (self._victims(pod, node) for node in nodes)))):
            return None
        _, name, victims = min(options, key=lambda option: option[0])
        self.on_preemption(pod, list(filter(is_live, victims)))
        mark = new_condition("DisruptionTarget", True) | {"reason": PREEMPTION}
        for victim in victims:
            status = {} if is_victim(victim) else with_condition(victim, mark)
            self.api.delete("pods", self.api.change("pods", victim, {"status": status}))
        for each in self.nominees(name):
            if priority(each) < priority(pod) and not self.overlooks(each):
                self.api.change("pods", each, {"status": {"nominatedNodeName": None}})
        return name

    def _victims(self, pod, node):
        """It takes all lower pods off, and puts back those that it can, the protected first."""
        there = self.pods_on(key(node)[1])
        kept = [each for each in there if priority(each) >= priority(pod)]
        if len(kept) == len(there) or not self._fits(pod, node, kept):
            return None
        lower = [each for each in there if priority(each) < priority(pod)]
        lower.sort(key=lambda each: (-priority(each), each["metadata"]["creationTimestamp"]))
        protected, victims = over_budget(self.api, lower), []
        for each in sorted(lower, key=lambda each: uid(each) not in protected):
            (kept if self._fits(pod, node, [*kept, each]) else victims).append(each)
        broken = sum(uid(each) in protected for each in victims)
        return (broken, max(map(priority, victims)), len(victims)), key(node)[1], victims

    def _devices(self, claims, node):
        """A DeviceClass stands for the driver of that name, and selectors are not read."""
        taken = {
            (r["pool"], r["device"]) for c in self.api.all("resourceclaims") for r in results(c)
        }
        free = [
            {"driver": spec["driver"], "pool": spec["pool"]["name"], "device": device["name"]}
            | {k: v for k, v in device.items() if k.startswith("binding")}
            for spec in (each["spec"] for each in self.api.all("resourceslices"))
            if spec.get("nodeName", node) == node
            for device in spec["devices"]
            if (spec["pool"]["name"], device["name"]) not in taken
        ]
        found = []
        for claim in claims:
            if results(claim) and claim["status"]["node"] != node:
                return None
            found.append(list(results(claim)))
            for request in () if results(claim) else claim["spec"]["devices"]["requests"]:
                exactly = request.get("exactly") or request["firstAvailable"][0]
                for _ in range(exactly.get("count", 1)):
                    suited = [each for each in free if each["driver"] == exactly["deviceClassName"]]
                    if not suited:
                        return None
                    free.remove(suited[0])
                    found[-1].append(suited[0] | {"request": request["name"]})
        return found

    def _bind(self, pod, node, claims, found):
        user, waits = {"name": key(pod)[1], "uid": uid(pod)}, False
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        for claim, devices in zip(claims, found, strict=True):
            status = claim.get("status", {})
            users = [each for each in status.get("reservedFor", ()) if each != user]
            where = {"nodeSelectorTerms": [term]}
            patch = {
                "node": node,
                "allocation": {"devices": {"results": devices}, "nodeSelector": where},
            }
            patch["reservedFor"] = sorted([*users, user], key=lambda each: each["uid"])
            self.api.change(
                "resourceclaims", claim, {"status": patch, "metadata": {"finalizers": [_FINALIZER]}}
            )
            met = {c["type"] for each in status.get("devices", ()) for c in each["conditions"]}
            waits |= any(set(each.get("bindingConditions", ())) - met for each in devices)
        if not waits:
            status = {
                "conditions": [new_condition("PodScheduled", True)],
                "nominatedNodeName": None,
            }
            self.api.change("pods", pod, {"spec": {"nodeName": node}, "status": status})


def over_budget(api, victims):
    """The UIDs of those that would break a PodDisruptionBudget, if they went in this order."""
    used, found = Counter(), set()
    for pod in victims:
        for budget in api.all("poddisruptionbudgets"):
            if key(budget)[0] == key(pod)[0] and selects(budget["spec"]["selector"], pod):
                used[uid(budget)] += 1
                if used[uid(budget)] > budget.get("status", {}).get("disruptionsAllowed", 0):
                    found.add(uid(pod))
    return found
