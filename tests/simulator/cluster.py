"""Kubernetes' other controllers, in outline. They share no code with gangop's placement."""

import asyncio
from datetime import datetime

from tests.builders import is_barred, is_live, is_ready
from tests.simulator import clock
from tests.simulator.api import is_finished, key, uid
from tests.simulator.filters import priority
from tests.simulator.scheduler import Scheduler, claim_names, new_condition, with_condition

CHANNELS = "compute-domain.nvidia.com"
_CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"
_UNOWNED = ("nodes", "resourceslices", "deviceclasses", "podcliquesets")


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
        self.domains_block = True
        """Whether NVIDIA's driver holds pods until their ComputeDomain is full."""
        self.stop_seconds = 0, 2
        """The least and the most time that a pod takes to stop."""
        self.scheduler = Scheduler(api, self.refusing)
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
        for earlier in sorted(self.api.all("pods"), key=lambda each: -priority(each)):
            if not (pod := self.api.get("pods", *key(earlier))) or uid(pod) != uid(earlier):
                continue  # It was preempted a moment ago.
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
        self.scheduler.attempt(pod, claims)

    def _run(self, pod):
        meta = pod["metadata"]
        if not self.api.get("nodes", "", pod["spec"]["nodeName"]):
            self.api.delete("pods", pod, 0)
        elif pod["spec"]["nodeName"] in self.silent:
            return
        elif meta.get("deletionGracePeriodSeconds"):
            self._stop(pod)
        elif is_live(pod) and not is_ready(pod) and not is_barred(pod) and self.starts(pod):
            blocking = self.api.all("computedomains") if self.domains_block else ()
            domains = (d for d in blocking if self._claims(pod, d))
            joined = all(len(d["status"]["nodes"]) >= d["spec"]["numNodes"] for d in domains)
            if joined and meta.get("annotations", {}).get("gangop.io/devices-ready") != "false":
                status = with_condition(pod, new_condition("Ready", True))
                self.api.change("pods", pod, {"status": status | {"phase": "Running"}})

    def _stop(self, pod):
        loop = asyncio.get_running_loop()
        if uid(pod) not in self._ends:
            end = datetime.fromisoformat(pod["metadata"]["deletionTimestamp"])
            left = max((end - clock.now()).total_seconds(), 0)
            deaf = "trap '' TERM" in " ".join(pod["spec"]["containers"][0].get("command", ()))
            least, most = self.stop_seconds
            delay = least + (most - least) * self._weather.draw(key(pod))
            delay = left if deaf else min(left, delay)
            self._ends[uid(pod)] = loop.time() + delay
            loop.call_later(delay, self.wake)
        if loop.time() >= self._ends[uid(pod)]:
            ended = self.api.change("pods", pod, {"status": {"phase": "Failed"}})
            self.api.delete("pods", ended, 0)


def _owner(body):
    return {"apiVersion": "v1", "kind": body.get("kind", ""), "uid": uid(body), "controller": True}
