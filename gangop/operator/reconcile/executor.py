"""Carries out a plan's writes. Each answer goes straight into the cache for the next pass."""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeVar

from gangop.api import crds, names
from gangop.api.schema import Json
from gangop.api.status import Details, Reason
from gangop.kube import resources
from gangop.kube.client import JSON_PATCH, MERGE_PATCH, STRATEGIC_PATCH, ApiError, Client
from gangop.operator.cache import parsing
from gangop.operator.cache.cache import Cache
from gangop.operator.cache.parsing import Quota
from gangop.operator.reconcile import finalizers
from gangop.operator.reconcile.events import event
from gangop.operator.reconcile.refusals import Refusals
from gangop.planning.model import actions, trace_context
from gangop.planning.model.actions import CreatePods, NewPod, Write, subject
from gangop.planning.model.records import Claim, CliqueSet, Stored, StoredGang, Versioned
from gangop.planning.model.results import Plan
from gangop.planning.model.waits import Wait

logger = logging.getLogger(__name__)

T = TypeVar("T")

FEW_PODS = 8  # A smaller launch is over so soon that it needs no turn.
LONGEST_TURN_SECONDS = 1.0
_PREEMPTED = "Preempted by a gang of higher priority."
# A release that was cut short would leave part of a gang behind, and a request would keep nodes.
_NEVER_OUTDATED = actions.Release, actions.WithdrawRequest
_VERBS = {
    actions.Create: "create",
    actions.CreatePlaceholder: "create",
    actions.Nominate: "nominate a node for",
    actions.Delete: "delete",
    actions.RequestNodes: "create",
    actions.WithdrawRequest: "delete",
    actions.Adopt: "adopt",
    actions.CheckPod: "try out",
    actions.Release: "lift the gate of",
    actions.OpenBarrier: "open the start barrier of",
}


@dataclass
class Outcome:
    failures: dict[str, Wait] = field(default_factory=dict)
    """By set UID, a write that failed and what the server said."""
    unknown: set[str] = field(default_factory=set)
    """Sets with a write that may or may not have happened."""
    adopted: set[str] = field(default_factory=set)
    """Sets that have adopted all that the cache showed. It may not have shown everything yet."""


class Executor:
    def __init__(
        self,
        client: Client,
        cache: Cache,
        refusals: Refusals,
        clock: Callable[[], datetime],
        max_writes: int,
    ) -> None:
        self._client = client
        self._cache = cache
        self._refusals = refusals
        self._clock = clock
        # One pass never takes all the writes, so a set with a slow webhook cannot stop the rest.
        self._width = max(max_writes // 2, 1)
        self.is_stopping = False
        """While the operator stops, it begins no gang that it may have no time to finish."""
        self._launches = asyncio.Semaphore(max(max_writes // FEW_PODS, 2))
        self._lost_a_child: set[str] = set()
        """Sets that have lost a child since they were last read live."""
        for informer in cache.informers.values():
            informer.store.on_change(self._on_change)

    def _on_change(self, old: Stored | None, new: Stored | None) -> None:
        if isinstance(old or new, CliqueSet):
            if old and not (new and new.uid == old.uid):
                self._lost_a_child.discard(old.uid)
            if new and not self._cache.informers[crds.SET.name].synced.is_set():
                self._lost_a_child.add(new.uid)  # It may have lost one before that kind was listed.
        elif old and (new is None or new.deleting) and (owner := self._cache.owner_of(old)):
            self._lost_a_child.add(owner.uid)

    async def execute(self, plan: Plan, quotas: Sequence[Quota]) -> Outcome:
        outcome = Outcome()
        creates = (write for write in plan.writes if isinstance(write, actions.Create))
        growing = {write.owner.uid: write.owner for write in creates if write.owner}
        growing |= {owner.uid: owner for each in plan.creations for owner in each.owners}
        adopting = [w.owner for w in plan.writes if isinstance(w, actions.Adopt) and w.owner]
        # A deletion that orphans a set's objects can show in the cache before it shows on the set.
        for owner in {each.uid: each for each in adopting}.values():
            await self._cache.refresh(crds.SET.name, owner.namespace, owner.name)
            if len(adopting) < actions.WRITES_PER_PASS:
                outcome.adopted.add(owner.uid)
        # A deleted set's pods can vanish before the set does, so it is read before any is replaced.
        for owner in (each for each in growing.values() if each.uid in self._lost_a_child):
            self._lost_a_child.discard(owner.uid)
            try:
                await self._cache.refresh(crds.SET.name, owner.namespace, owner.name)
            except ApiError:
                self._lost_a_child.add(owner.uid)
                raise
        await self._each(plan.writes, lambda write: self._attempt(write, outcome))
        if quotas:
            await self._create_in_turn(plan.creations, quotas, outcome)
        else:
            lanes = asyncio.Semaphore(self._width)
            async with self._launch_turn(sum(len(each.pods) for each in plan.creations)):
                await self._each(plan.creations, lambda c: self._create(c, (), lanes, outcome))
        return outcome

    @contextlib.asynccontextmanager
    async def _launch_turn(self, pods: int) -> AsyncIterator[None]:
        """Lets a few sets create pods at a time, so that gangs come whole one after another.

        A turn ends after a fixed time even if the set goes on, so a slow one stops no other.
        """
        if pods < FEW_PODS:
            yield
            return
        await self._launches.acquire()
        with contextlib.ExitStack() as turn:  # The timer may close it early, which releases once.
            turn.callback(self._launches.release)
            timer = asyncio.get_running_loop().call_later(LONGEST_TURN_SECONDS, turn.close)
            turn.callback(timer.cancel)
            yield

    async def _each(self, items: Iterable[T], act: Callable[[T], Awaitable[object]]) -> None:
        """Acts on the items in order, with at most `_width` of them under way at a time."""
        remaining = iter(items)

        async def lane(first: T) -> None:
            await act(first)
            for item in remaining:
                await act(item)

        async with asyncio.TaskGroup() as group:
            for _, item in zip(range(self._width), remaining, strict=False):
                group.create_task(lane(item))

    def _exists(self, owner: CliqueSet) -> bool:
        latest = self._cache.sets_by_uid.get(owner.uid)
        return latest is not None and not latest.deleting

    def _is_current(self, owner: CliqueSet) -> bool:
        latest = self._cache.sets_by_uid.get(owner.uid)
        return latest is not None and not latest.deleting and latest.generation == owner.generation

    async def _attempt(self, write: Write, outcome: Outcome) -> None:
        owner, (kind, namespace, name) = write.owner, subject(write)
        assert owner
        if not (self._is_current(owner) or isinstance(write, _NEVER_OUTDATED)):
            return
        try:
            await self.write(write)
        except ApiError as error:
            verb = _VERBS.get(type(write), "update")
            message = f"Cannot {verb} the {kind} {name}: {_sentence(error.message)}"
            logger.warning("%s/%s: %s", owner.namespace, owner.name, message)
            if isinstance(write, actions.Dispensable) or (
                isinstance(
                    write, actions.Nominate | actions.CreatePlaceholder | actions.ReturnQuota
                )
                and not error.unjudged
            ):
                self._refusals.refused(
                    owner, write.key, name, message, error.message, self._clock()
                )
                return
            details: Details | None = Details(kind=kind, name=name, component_message=error.message)
            if (
                isinstance(write, actions.Delete)
                and write.preempted
                and namespace != owner.namespace
            ):
                message = "Cannot preempt a pod of another namespace. gangop's log says why."
                details = None
            message += " Remove the cause, and gangop will try again."
            # Of several, the same one is chosen each time, so that the status does not flap.
            failed = Wait(Reason.WRITE_FAILED, message, details)
            earlier = outcome.failures.get(owner.uid, failed)
            outcome.failures[owner.uid] = min(earlier, failed, key=lambda wait: wait.message)
            if error.transient:
                outcome.unknown.add(owner.uid)

    async def write(self, write: Write) -> None:
        """A conflict or a target that has gone is no failure, and only refreshes the cache."""
        try:
            await self._send(write)
        except ApiError as error:
            if error.status not in (404, 409, 422):
                raise
            kind, namespace, name = subject(write)
            await self._cache.refresh(kind, namespace, name)
            latest = self._cache.informers[kind].store.get(namespace, name)
            if error.status != 409 and not _has_gone(write, latest):
                raise

    async def _send(self, write: Write) -> None:
        match write:
            case actions.Create(kind=kind, body=body):
                informer = self._cache.informers[kind]
                informer.store.observed(await self._client.create(informer.resource, body))
            case actions.Update(kind=kind, target=target, values=values):
                await self._replace(kind, target, values)
                if write.event:
                    await self._announce(kind, target, *write.event)
            case actions.WriteStatus():
                await self._write_status(write)
            case actions.Release():
                await self._lift_gate(write)
            case actions.Nominate(target=pod, node=node):
                await self._patch_status(pod, {"nominatedNodeName": node})
            case actions.CreatePlaceholder(body=body):
                self._cache.pods.observed(await self._client.create(resources.PODS, body))
            case actions.RemoveFinalizer(target=pod):
                where = pod.namespace, pod.name, pod.uid
                self._cache.pods.observed(await finalizers.drop(self._client, *where))
            case actions.OpenBarrier(target=pod, annotation=annotation):
                await self._annotate(pod, {annotation: "true"})
            case actions.Protect(target=pod):
                await self._annotate(pod, {names.DO_NOT_DISRUPT: "true"})
            case actions.Annotate(target=pod, annotations=annotations):
                await self._annotate(pod, dict(annotations))
            case actions.MeetCondition(target=claim):
                await self.meet_condition(claim)
            case actions.Delete(kind=kind, target=child):
                if write.preempted:
                    await self._mark_as_victim(child)
                await self._delete(kind, child, write.grace)
                if write.preempted:
                    await self._announce(kind, child, Reason.PREEMPTED, _PREEMPTED)
            case actions.CheckPod():
                await self._check(write)

    async def _write_status(self, write: actions.WriteStatus) -> None:
        if write.is_quiet:
            self._cache.reports[write.target.uid] = write.status
        try:
            await self._replace(write.kind, write.target, {"/status": write.status}, "status")
        finally:
            self._cache.reports.pop(write.target.uid, None)
        if write.event:
            await self._announce(write.kind, write.target, *write.event)

    async def _delete(self, kind: str, target: Stored, grace: int | None) -> None:
        informer, where = self._cache.informers[kind], (target.namespace, target.name, target.uid)
        options: Json = {} if grace is None else {"gracePeriodSeconds": grace}
        if lingering := await self._client.delete(informer.resource, *where, **options):
            informer.store.observed(lingering)
        else:
            informer.store.deleted(*where)

    async def _annotate(self, pod: Stored, annotations: Json) -> None:
        patch = {"metadata": {"uid": pod.uid, "annotations": annotations}}
        path = resources.PODS.path(pod.namespace, pod.name)
        self._cache.pods.observed(await self._client.patch(path, patch, MERGE_PATCH))

    async def _patch_status(self, pod: Stored, status: Json) -> None:
        patch = {"metadata": {"uid": pod.uid}, "status": status}
        path = resources.PODS.path(pod.namespace, pod.name, "status")
        self._cache.pods.observed(await self._client.patch(path, patch, STRATEGIC_PATCH))

    async def _mark_as_victim(self, pod: Stored) -> None:
        """As kube-scheduler does, so that a Job's podFailurePolicy sees a disruption."""
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": _PREEMPTED,
            "lastTransitionTime": f"{self._clock():%Y-%m-%dT%H:%M:%SZ}",
        }
        await self._patch_status(pod, {"conditions": [condition]})

    async def _lift_gate(self, release: actions.Release) -> None:
        pod = release.target
        # Merged by name, so a gate that another controller changes meanwhile is safe.
        patch: Json = {
            "metadata": {"uid": pod.uid},
            "spec": {"schedulingGates": [{"$patch": "delete", "name": names.GATE}]},
        }
        if release.node_affinity:
            patch["spec"]["affinity"] = {"nodeAffinity": release.node_affinity}
        if release.node_selector:
            patch["spec"]["nodeSelector"] = release.node_selector
        path = resources.PODS.path(pod.namespace, pod.name)
        self._cache.pods.observed(await self._client.patch(path, patch, STRATEGIC_PATCH))

    async def meet_condition(self, claim: Claim) -> None:
        """Applies only gangop's own condition, and only to the allocation that was looked at."""
        condition = {
            "type": names.GANG_READY,
            "status": "True",
            "reason": "GangReady",
            "message": "No peer of this pod waits for a device.",
            "lastTransitionTime": f"{self._clock():%Y-%m-%dT%H:%M:%SZ}",
        }
        devices = []
        for result in claim.results:
            if names.GANG_READY in result.conditions:
                device = dict(zip(("driver", "pool", "device"), result.id, strict=True))
                share = {"shareID": result.share} if result.share else {}
                devices.append(device | share | {"conditions": [condition]})
        resource = resources.CLAIMS
        body = {
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {"name": claim.name, "resourceVersion": claim.version},
            "status": {"devices": devices},
        }
        path = resource.path(claim.namespace, claim.name, "status")
        self._cache.claims.observed(await self._client.apply(path, body, names.MANAGER))

    async def _replace(self, kind: str, target: Versioned, values: Json, part: str = "") -> None:
        """Sets fields of the object or its subresource, unless it has changed since it was read."""
        informer = self._cache.informers[kind]
        values = {"/metadata/resourceVersion": target.version} | values
        patch = [{"op": "add", "path": path, "value": value} for path, value in values.items()]
        path = informer.resource.path(target.namespace, target.name, part)
        # A CRD that is older than the operator would drop fields, and the write would never end.
        informer.store.observed(await self._client.patch(path, patch, JSON_PATCH, strict=True))

    async def _announce(self, kind: str, about: Stored, reason: str, message: str) -> None:
        fields = {"kind": kind, "namespace": about.namespace, "name": about.name, "reason": reason}
        if isinstance(about, StoredGang):
            trace = trace_context.trace_id(about.uid, about.spec.attempt)
            fields |= {"trace_id": trace, "span_id": trace_context.span_id(trace, "gang")}
        details = kind, about.namespace, about.name, reason, message
        logger.info("%s %s/%s: %s: %s", *details, extra={"fields": fields})
        try:
            body = event(kind, about, reason, message, self._clock())
            await self._client.create(resources.EVENTS, body)
        except ApiError as error:
            if error.status != 409:
                logger.warning("Cannot record an Event on %s: %s", about.name, error)

    async def _check(self, check: actions.CheckPod) -> None:
        """Creates a pod as a dry run, to learn whether it is allowed and what it will request."""
        sample = None
        try:
            answer = await self._client.create(resources.PODS, check.pod.build(), dry_run=True)
            sample = dataclasses.replace(parsing.pod(answer, None), slot=None, evictable=False)
        except ApiError as error:
            if error.unjudged:
                raise
            # A taken name or a full quota says nothing against the template.
            if error.status != 409 and not _is_quota(error):
                refusal = _refusal(check.pod, error, "a dry run for the pod"), error.message
                self._refusals.refused(check.owner, check.key, "", *refusal, self._clock())
                return
        self._refusals.passed(check.owner, check.key, remember=True, sample=sample)

    async def _create_in_turn(
        self, creations: Sequence[CreatePods], quotas: Sequence[Quota], outcome: Outcome
    ) -> None:
        """Creates one gang at a time, or two could each take half of a quota that fits one."""
        lanes = asyncio.Semaphore(self._width)
        too_large: dict[Hashable, tuple[str, str]] = {}
        for creation in creations:
            if refusal := too_large.get(creation.shape):
                owner, now = creation.owners[0], self._clock()
                self._refusals.refused(owner, creation.key, "", *refusal, now, quotas)
            elif refusal := await self._create(creation, quotas, lanes, outcome):
                too_large[creation.shape] = refusal
            else:
                namespace = creation.owners[0].namespace
                await self._cache.refresh_namespace("ResourceQuota", namespace)
                quotas = self._cache.quotas.find("namespace", namespace)

    async def _create(
        self,
        creation: CreatePods,
        quotas: Sequence[Quota],
        lanes: asyncio.Semaphore,
        outcome: Outcome,
    ) -> tuple[str, str] | None:
        """Creates one group of pods. If a quota refused, returns our message and the server's."""
        errors: list[tuple[NewPod, ApiError]] = []
        begun = False

        async def create(pod: NewPod) -> None:
            nonlocal begun
            async with lanes:
                # Like a release, a direct launch that has begun is not cut short by an edit.
                goes_on = self._exists if begun and creation.checked else self._is_current
                if errors or not all(map(goes_on, creation.owners)):
                    return
                if self.is_stopping and not begun:
                    return
                begun = True
                try:
                    await self._create_pod(pod, creation.owners[0].namespace)
                except ApiError as error:
                    errors.append((pod, error))

        # Without a dry run, one pod goes first, as a refusal most often holds for them all.
        await self._each(creation.pods[: not creation.checked], create)
        await self._each(creation.pods[not creation.checked :], create)
        owner = creation.owners[0]
        if not errors:
            self._refusals.passed(owner, creation.key)
            return None
        if any(error.transient for _, error in errors):
            outcome.unknown.update(each.uid for each in creation.owners)
        pod, error = min(errors, key=lambda failure: (failure[1].transient, failure[0].name))
        message = _refusal(pod, error)
        if error.unjudged or error.status == 409:  # This is no refusal, so nothing is undone.
            details = Details(kind="Pod", name=pod.name, component_message=error.message)
            outcome.failures[owner.uid] = Wait(Reason.WRITE_FAILED, message, details)
            return None
        # A quota that the cache has yet to see gives no headroom to wait on.
        blamed = quotas if _is_quota(error) else None
        refusal = message, error.message
        self._refusals.refused(owner, creation.key, pod.name, *refusal, self._clock(), blamed)
        return refusal if blamed else None

    async def _create_pod(self, pod: NewPod, namespace: str) -> None:
        try:
            self._cache.pods.observed(await self._client.create(resources.PODS, pod.build()))
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            await self._cache.refresh("Pod", namespace, pod.name)


def _has_gone(write: Write, latest: Stored | None) -> bool:
    if isinstance(write, actions.Create | actions.CreatePlaceholder | actions.CheckPod):
        return False
    return latest is None or latest.uid != write.target.uid


def _is_quota(error: ApiError) -> bool:
    return error.status == 403 and "exceeded quota" in error.message


def _sentence(words: str) -> str:
    return words.rstrip(". \n") + "."


def _refusal(pod: NewPod, error: ApiError, what: str = "the pod") -> str:
    return f"The API server refused {what} {pod.name}, of {pod.source}: {_sentence(error.message)}"
