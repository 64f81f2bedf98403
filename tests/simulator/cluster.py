"""Kubernetes' other controllers, in outline. They share no code with gangop's placement."""

import asyncio
import itertools
from datetime import datetime

from tests.builders import is_barred, is_live, is_ready
from tests.simulator import clock
from tests.simulator.api import is_finished, key, uid

GPU, CHANNELS = "nvidia.com/gpu", "compute-domain.nvidia.com"
_CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"
_FINALIZER = "resource.kubernetes.io/delete-protection"
_UNOWNED = ("nodes", "resourceslices", "deviceclasses", "podcliquesets")


def asks(pod, resource):
    limits = (c.get("resources", {}).get("limits", {}) for c in pod["spec"]["containers"])
    return sum(int(each[resource]) for each in limits if str(each.get(resource, "")).isdigit())


def claim_names(pod):
    status = pod["status"]
    entries = *pod["spec"].get("resourceClaims", ()), *status.get("resourceClaimStatuses", ())
    entries += (status.get("extendedResourceClaimStatus", {}),)
    return [each["resourceClaimName"] for each in entries if "resourceClaimName" in each]


def results(claim):
    return claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])


def _accepts(pod, node):
    facts = node["metadata"]["labels"] | {"metadata.name": node["metadata"]["name"]}

    def holds(each):
        found = facts.get(each["key"])
        matches = found in each["values"] if "values" in each else found is not None
        return matches == (each["operator"] in ("In", "Exists"))

    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    terms = required.get("nodeSelectorTerms", [{}])
    return (
        not node.get("spec", {}).get("unschedulable")
        and pod["spec"].get("nodeSelector", {}).items() <= facts.items()
        and any(all(map(holds, itertools.chain(*term.values()))) for term in terms)
    )


class Controllers:
    def __init__(self, api, weather):
        self.api, self._weather = api, weather
        self.stalled = set()
        """Schedulers that place nothing for now."""
        self.refusing = set()
        """Nodes to which the scheduler binds nothing, for a cause that gangop cannot see."""
        self.silent = set()
        """Nodes whose kubelet starts and stops nothing."""
        self.starts = lambda pod: True
        self._due, self._ends = None, {}
        self._gone = set()
        api.listeners.append(self._on_change)

    def _on_change(self, plural, old, new):
        if new is None:
            self._gone.add(uid(old))
        if new is None or old is None or plural in ("pods", "nodes", "resourceclaims"):
            self.wake()

    def wake(self):
        if self._due is None:
            delay = 0.01 + 0.2 * self._weather.draw("controllers") ** 3
            self._due = asyncio.get_running_loop().call_later(delay, self._step)

    def _step(self):
        self._due = None
        self._collect_garbage()
        for domain in self.api.all("computedomains"):
            self._drive(domain)
        for claim in self.api.all("resourceclaims"):
            self._tend(claim)
        for pod in sorted(self.api.all("pods"), key=lambda p: -p["spec"].get("priority", 0)):
            if "nodeName" in pod["spec"]:
                self._run(pod)
            elif is_live(pod) and not self._generate_claims(pod):
                self._schedule(pod)

    def _collect_garbage(self):
        for plural in list(self.api.tables) if self._gone else ():
            for each in () if plural in _UNOWNED else self.api.all(plural):
                owners = each["metadata"].get("ownerReferences")
                orphaned = owners and all(owner["uid"] in self._gone for owner in owners)
                if orphaned and "deletionTimestamp" not in each["metadata"]:
                    self.api.delete(plural, each)

    def _drive(self, domain):
        namespace, name = key(domain)[0], domain["spec"]["channel"]["resourceClaimTemplate"]["name"]
        if not self.api.get("resourceclaimtemplates", namespace, name):
            labels = {"resource.nvidia.com/computeDomain": uid(domain)}
            meta = {"name": name, "labels": labels, "ownerReferences": [_owner(domain)]}
            requests = [{"name": "channel", "exactly": {"deviceClassName": CHANNELS}}]
            body = {"metadata": meta, "spec": {"spec": {"devices": {"requests": requests}}}}
            self.api.create("resourceclaimtemplates", body, namespace)
        homes = {p["spec"].get("nodeName") for p in self.api.all("pods") if self._claims(p, domain)}
        nodes = [{"name": node, "status": "Ready"} for node in sorted(homes - {None})]
        self.api.change("computedomains", domain, {"status": {"nodes": nodes}})

    def _claims(self, pod, domain):
        name = domain["spec"]["channel"]["resourceClaimTemplate"]["name"]
        claimed = (
            c.get("resourceClaimTemplateName") for c in pod["spec"].get("resourceClaims", ())
        )
        return name in claimed and key(pod)[0] == key(domain)[0] and not is_finished(pod)

    def _tend(self, claim):
        if not (users := claim.get("status", {}).get("reservedFor")):
            return
        pods = ((user, self.api.get("pods", key(claim)[0], user["name"])) for user in users)
        left = [
            user for user, pod in pods if pod and uid(pod) == user["uid"] and not is_finished(pod)
        ]
        patch = {"status": {"reservedFor": left}}
        self.api.change(
            "resourceclaims",
            claim,
            patch if left else {"status": None, "metadata": {"finalizers": None}},
        )

    def _generate_claims(self, pod):
        wanted = [
            c for c in pod["spec"].get("resourceClaims", ()) if "resourceClaimTemplateName" in c
        ]
        if len(pod["status"].get("resourceClaimStatuses", ())) == len(wanted):
            return False
        namespace, statuses = key(pod)[0], []
        templates = [
            self.api.get("resourceclaimtemplates", namespace, each["resourceClaimTemplateName"])
            for each in wanted
        ]
        for each, template in zip(wanted, templates, strict=True) if all(templates) else ():
            name = self._claim(pod, each["name"], template["spec"]["spec"])
            statuses.append({"name": each["name"], "resourceClaimName": name})
        self.api.change("pods", pod, {"status": {"resourceClaimStatuses": statuses}})
        return True

    def _claim(self, pod, suffix, spec):
        meta = {"name": f"{uid(pod)}-{suffix}", "ownerReferences": [_owner(pod)]}
        meta["annotations"] = {"resource.kubernetes.io/pod-claim-name": suffix}
        return key(
            self.api.create("resourceclaims", {"metadata": meta, "spec": spec}, key(pod)[0])
        )[1]

    def _schedule(self, pod):
        spec = pod["spec"]
        if spec.get("schedulingGates") or spec.get("schedulerName") in self.stalled:
            return
        limits = spec["containers"][0].get("resources", {}).get("limits", {})
        named = [name.removeprefix(_CLASS_RESOURCE) for name in limits if _CLASS_RESOURCE in name]
        if named and not claim_names(pod):
            requests = [{"name": "gpu", "exactly": {"deviceClassName": named[0]}}]
            status = {
                "resourceClaimName": self._claim(pod, "x", {"devices": {"requests": requests}})
            }
            pod = self.api.change("pods", pod, {"status": {"extendedResourceClaimStatus": status}})
        claims = [self.api.get("resourceclaims", key(pod)[0], name) for name in claim_names(pod)]
        usable = all(claim and "deletionTimestamp" not in claim["metadata"] for claim in claims)
        for node in self.api.all("nodes") if usable else ():
            name = key(node)[1]
            suits = name not in self.refusing and _accepts(pod, node) and self._has_room(pod, node)
            if suits and (found := self._devices(claims, name)) is not None:
                self._bind(pod, name, claims, found)
                return
        if not pod["status"].get("conditions"):
            refusal = _condition("PodScheduled", False) | {"message": "0 nodes are available"}
            self.api.change("pods", pod, {"status": {"conditions": [refusal]}})

    def _has_room(self, pod, node):
        there = [p for p in self.api.all("pods") if p["spec"].get("nodeName") == key(node)[1]]
        there = [pod, *(each for each in there if not is_finished(each))]
        offered = node["status"]["allocatable"]
        return all(
            sum(asks(each, resource) for each in there) <= int(offered.get(resource, 0))
            for resource in (GPU, "cpu")
        )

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
            status = {"conditions": [_condition("PodScheduled", True)]}
            self.api.change("pods", pod, {"spec": {"nodeName": node}, "status": status})

    def _run(self, pod):
        meta = pod["metadata"]
        if not self.api.get("nodes", "", pod["spec"]["nodeName"]):
            self.api.delete("pods", pod, 0)
        elif pod["spec"]["nodeName"] in self.silent:
            return
        elif meta.get("deletionGracePeriodSeconds"):
            self._stop(pod)
        elif is_live(pod) and not is_ready(pod) and not is_barred(pod) and self.starts(pod):
            domains = (d for d in self.api.all("computedomains") if self._claims(pod, d))
            joined = all(len(d["status"]["nodes"]) >= d["spec"]["numNodes"] for d in domains)
            if joined and meta.get("annotations", {}).get("gangop.io/devices-ready") != "false":
                conditions = [*pod["status"]["conditions"][:1], _condition("Ready", True)]
                self.api.change(
                    "pods", pod, {"status": {"phase": "Running", "conditions": conditions}}
                )

    def _stop(self, pod):
        loop = asyncio.get_running_loop()
        if uid(pod) not in self._ends:
            end = datetime.fromisoformat(pod["metadata"]["deletionTimestamp"])
            left = max((end - clock.now()).total_seconds(), 0)
            deaf = "trap '' TERM" in " ".join(pod["spec"]["containers"][0].get("command", ()))
            delay = left if deaf else min(left, 2 * self._weather.draw(key(pod)))
            self._ends[uid(pod)] = loop.time() + delay
            loop.call_later(delay, self.wake)
        if loop.time() >= self._ends[uid(pod)]:
            ended = self.api.change("pods", pod, {"status": {"phase": "Failed"}})
            self.api.delete("pods", ended, 0)


def _owner(body):
    return {"apiVersion": "v1", "kind": body.get("kind", ""), "uid": uid(body), "controller": True}


def _condition(kind, holds):
    return {"type": kind, "status": str(holds), "lastTransitionTime": clock.stamp()}
