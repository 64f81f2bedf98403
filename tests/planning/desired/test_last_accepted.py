"""A set whose spec is not accepted goes on under the last one that was."""

import json

import pytest

from gangop import backends
from gangop.planning.rollout.accepted_spec import ANNOTATION
from tests.builders import (
    claimer,
    clique,
    clique_set,
    compute_domain,
    gang,
    group,
    hostnames,
    strategy,
    uids,
    version_of,
    versioned,
)
from tests.rig import NAMESPACE, Rig

REVISION = "ControllerRevision"
MISTAKES = {
    "unreadable": lambda spec: spec.update(future=1),
    "invalid": lambda spec: pod_of(spec).update(nodeName="n"),
    "refused": lambda spec: pod_of(spec).update(misspelt=True),
    "no such revision": lambda spec: spec.update(strategy(rollbackTo="s-gone")),
    "no such scheduler": lambda spec: pod_of(spec).update(schedulerName="volcano"),
    "a new clique": lambda spec: spec["template"]["cliques"].append(
        clique("z", pod=versioned("1", misspelt=True))
    ),
    "a clique less": lambda spec: spec["template"].update(
        cliques=[clique("a", 2, pod=versioned("1", misspelt=True))], podCliqueScalingGroups=[]
    ),
    "other cliques": lambda spec: spec["template"].update(
        cliques=[clique("z", labels={"gangop.io/x": "y"})], podCliqueScalingGroups=[]
    ),
}
every_mistake = pytest.mark.parametrize("mistake", MISTAKES)


def pod_of(spec):
    return spec["template"]["cliques"][0]["spec"]["podSpec"]


def service(version="1", **fields):
    members = clique("a", 2, pod=versioned(version)), clique("b", pod=versioned(version))
    return clique_set("s", *members, groups=[group("g", ["b"], 2)], **fields)


@pytest.fixture
def rig():
    made = Rig(nodes=16)
    made.admit = lambda pod: "unknown field" if "misspelt" in pod["spec"] else None
    return made


def change(rig, edit):
    rig.edit("PodCliqueSet", "s", lambda body: edit(body["spec"]))
    rig.converge()


def start(rig, mistake, manifest=None):
    rig.put(manifest or service())
    rig.converge()
    before = uids(rig.pods())
    change(rig, MISTAKES[mistake])
    assert rig.condition("Accepted")["status"] == "False"
    assert uids(rig.pods()) == before
    return before


def annotate(rig, edit):
    (revision,) = (each for each in rig.all(REVISION) if each["metadata"]["annotations"])
    annotations = edit(revision["metadata"]["annotations"][ANNOTATION])
    rig.put(revision | {"metadata": revision["metadata"] | {"annotations": annotations}})


@every_mistake
def test_it_heals_and_says_what_it_runs_under(rig, mistake):
    start(rig, mistake)
    rig.restart()
    rig.lose("s-0-a-0", "s-0-g-1-b-0")
    rig.converge()
    status = rig.status("PodCliqueSet", "s")
    assert (status["readyPods"], status["reason"]) == (4, "InvalidSpec")
    assert f"last accepted spec, with the revision {status['revision']}." in status["message"]
    assert rig.condition("Fallback")["status"] == "True"
    assert len(rig.all(REVISION)) == 1
    before = uids(rig.pods())
    rig.put(service())
    rig.converge()
    assert (rig.condition("Ready")["status"], rig.condition("Fallback")) == ("True", {})
    assert uids(rig.pods()) == before


@every_mistake
def test_it_scales_and_suspends(rig, mistake):
    start(rig, mistake)
    rig.scale("PodCliqueScalingGroup", "s-0-g", 3)
    change(rig, lambda spec: spec.update(replicas=2))
    assert (len(rig.released("s-0")), len(rig.released("s-1"))) == (5, 4)
    change(rig, lambda spec: spec.update(suspend=True))
    assert (rig.pods(), rig.condition("Suspended")["status"]) == ([], "True")
    change(rig, lambda spec: spec.update(suspend=False))
    assert rig.status("PodCliqueSet", "s")["readyPods"] == 9
    change(rig, lambda spec: spec.update(replicas=0))
    assert (rig.pods(), rig.condition("Accepted")["status"]) == ([], "False")
    change(rig, lambda spec: spec.update(replicas=1))
    assert rig.status("PodCliqueSet", "s")["readyPods"] == 4


def test_the_timeouts_are_those_that_were_last_accepted(rig):
    rig.put(service(terminationDelay="1h"))
    rig.converge()
    start(rig, "unreadable", service(terminationDelay="1m"))
    rig.set_pod(rig.pod("s-0-a-0"), ready=False, restarts=1)
    rig.wait(70)
    assert rig.gang("s-0")["spec"]["lastFailure"]["reason"] == "MinAvailableBreached"


def test_a_scale_of_the_set_that_is_refused_leaves_the_last_one(rig):
    start(rig, "invalid")
    change(rig, lambda spec: spec.update(replicas=2))
    before = uids(rig.pods())
    change(rig, lambda spec: spec.update(replicas=100_000))
    assert uids(rig.pods()) == before
    assert "spec.replicas of 2" in rig.condition("Fallback")["message"]


def test_a_refused_scale_of_one_child_stops_nothing_else(rig):
    rig.put(service(spec=strategy(maxSurge=1)))
    rig.converge()
    rig.scale("PodCliqueScalingGroup", "s-0-g", 3)
    rig.converge()
    rig.scale("PodCliqueScalingGroup", "s-0-g", 100_000)
    rig.scale("PodClique", "s-0-a", 3)
    rig.lose("s-0-g-2-b-0")
    rig.put(service("2", spec=strategy(maxSurge=1)))
    rig.converge()
    assert [version_of(pod) for pod in rig.released()] == ["2"] * 6
    assert "s-0-g goes on at its last accepted scale of 3" in rig.condition("Accepted")["message"]
    assert rig.objects["PodCliqueScalingGroup", "s-0-g"]["spec"]["replicas"] == 100_000


def test_a_rollout_goes_on_unless_it_is_paused(rig):
    rig.put(service())
    rig.converge()
    rig.put(service("2"))
    rig.settle()
    change(rig, lambda spec: spec.update(strategy(paused=True), future=1))
    assert {version_of(pod) for pod in rig.pods()} == {"1", "2"}
    change(rig, lambda spec: spec.update(strategy(paused=False)))
    assert {version_of(pod) for pod in rig.pods()} == {"1", "2"}
    rig.put(service("2"))
    rig.step("s")
    change(rig, MISTAKES["invalid"])
    assert {version_of(pod) for pod in rig.pods()} == {"2"}


@pytest.mark.parametrize("hold", ["paused", "rollbackTo"])
def test_a_template_that_was_held_back_is_not_what_was_accepted(rig, hold):
    rig.put(service())
    rig.converge()
    first = rig.status("PodCliqueSet", "s")["revision"]
    if hold == "rollbackTo":
        rig.put(service("2"))
        rig.converge()
    start(rig, "unreadable", service("2", spec=strategy(**{hold: hold == "paused" or first})))
    change(rig, lambda spec: spec.pop("updateStrategy"))
    rig.lose("s-0-a-0")
    assert [version_of(pod) for pod in rig.pods()] == ["1"] * 4


def test_it_keeps_the_queue_that_a_label_named(rig):
    rig.serve(backends.KAI.api.name)
    manifest = clique_set("s", clique("a", pod=versioned("1", schedulerName="kai-scheduler")))
    manifest["metadata"]["labels"] = {"kai.scheduler/queue": "q"}
    rig.put(manifest)
    rig.converge()
    rig.edit("PodCliqueSet", "s", lambda body: body["metadata"].update(labels={}))
    rig.lose("s-0-a-0")
    assert "KAI needs a queue" in rig.condition("Accepted")["message"]
    assert rig.pod("s-0-a-0")["metadata"]["labels"]["kai.scheduler/queue"] == "q"


def test_a_run_can_complete(rig):
    pod = versioned("1", restartPolicy="Never")
    start(rig, "unreadable", clique_set("s", clique("a", pod=pod), spec={"completion": {}}))
    rig.set_pod(rig.pod("s-0-a-0"), phase="Succeeded")
    rig.settle()
    assert rig.condition("Complete")["status"] == "True"


def test_the_claim_templates_of_a_refused_spec_are_made_once(rig):
    start(rig, "refused")
    change(rig, lambda spec: spec["template"]["cliques"][0].update(devices={"gpu": {}}))
    assert rig.condition("Fallback")["status"] == "True"
    rig.put(service())
    rig.settle()
    assert not rig.all("ResourceClaimTemplate")


def test_it_can_be_preempted_and_says_so():
    rig = Rig(nodes=1)
    start(rig, "unreadable", gang("s", 1))
    rig.put(gang("high", 1, priority=9))
    rig.converge()
    assert hostnames(rig.released()) == ["high-0-w-0"]
    assert rig.gang("s-0")["spec"]["setback"]["reason"] == "Preempted"
    assert rig.cache.sets.get(NAMESPACE, "s").is_managed


def test_it_stays_linked_to_the_sets_of_its_quorum(rig):
    blocking = {"computeDomainMode": "Blocking"}
    rig.put(compute_domain("rack", 2))
    rig.put(claimer("t", 1, spec=blocking))
    start(rig, "unreadable", claimer("s", 1, spec=blocking))
    change(rig, lambda spec: spec.pop("future") and spec.update(computeDomainMode="NonBlocking"))
    change(rig, lambda spec: spec.update(blocking))
    change(
        rig, lambda spec: spec.update(computeDomainMode="NonBlocking", **strategy(rollbackTo="x"))
    )
    linked = rig.cache.linked_sets(rig.cache.sets.get(NAMESPACE, "t"))
    assert {each.name for each in linked} == {"s", "t"}
    assert (
        rig.cache.as_run(rig.cache.sets.get(NAMESPACE, "s")).spec.compute_domain_mode == "Blocking"
    )


def test_a_new_set_stores_its_spec_with_no_write_of_its_own(rig):
    rig.put(service())
    rig.step("s")
    (created,) = rig.all(REVISION)
    rig.converge()
    assert rig.all(REVISION) == [created]
    assert "model:1" not in created["metadata"]["annotations"][ANNOTATION]


def edited(*path):
    def edit(text):
        place = stored = json.loads(text)
        for key in path[:-2]:
            place = place[key]
        place[path[-2]] = path[-1]
        return {ANNOTATION: json.dumps(stored)}

    return edit


@pytest.mark.parametrize(
    "edit",
    [
        lambda _: {},
        lambda _: {ANNOTATION: "{"},
        lambda _: {ANNOTATION: "[" * 100_000},
        edited("settings", {"kueue.x-k8s.io/queue-name": 1}),
        edited("spec", "replicas", -1),
        edited("spec", "template", "terminationDelay", "soon"),
        edited("spec", "template", "cliques", 0, "name", "z"),
        edited("spec", "template", "cliques", 0, "spec", "startsAfter", ["a"]),
    ],
)
def test_with_no_usable_spec_it_changes_no_pod_but_suspends(rig, edit):
    start(rig, "unreadable")
    annotate(rig, edit)
    rig.lose("s-0-a-0")
    assert len(rig.pods()) == 3
    assert "lost pods are not replaced" in rig.condition("Accepted")["message"]
    change(rig, lambda spec: spec.update(suspend=True))
    assert (rig.pods(), rig.condition("Suspended")["status"]) == ([], "True")
    change(rig, lambda spec: spec.update(suspend=False))
    assert rig.status("PodGang", "s-0")["reason"] == "InvalidSpec"
    rig.put(service())
    rig.converge()
    assert rig.condition("Ready")["status"] == "True"
    assert "restarts" not in rig.status("PodCliqueSet", "s")


def test_the_loss_of_the_latest_revision_does_not_roll_it_back(rig):
    rig.put(service())
    rig.converge()
    before = start(rig, "invalid", service("2"))
    rig.remove(REVISION, rig.status("PodCliqueSet", "s")["revision"])
    rig.converge()
    assert uids(rig.pods()) == before


def test_a_spec_too_large_to_store_is_accepted_and_leaves_no_older_one(rig):
    rig.put(service())
    rig.converge()
    check = {"name": "check", "image": "check", "args": ["x" * 300_000]}
    change(rig, lambda spec: spec["template"].update(preflight=check))
    assert rig.condition("Accepted")["status"] == "True"
    assert [each["metadata"]["annotations"] for each in rig.all(REVISION)] == [{}]
