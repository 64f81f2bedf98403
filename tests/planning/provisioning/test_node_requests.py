"""When a gang asks for nodes, and when it stops."""

from datetime import timedelta

import pytest

from gangop.kube.client import ApiError
from tests.autoscaler import BUFFER, REQUEST, TEMPLATE, NodeGroup, stages_of
from tests.builders import (
    NAMING,
    claim_template,
    clique,
    clique_set,
    compute_domain,
    gang,
    group,
    packed,
    plain_pod,
    pod_spec,
    serving,
    twelve_plus_six,
)
from tests.planning.provisioning.helpers import Cloud

both_apis = pytest.mark.parametrize("api", [REQUEST, BUFFER])
SET = "PodCliqueSet"


def refuse(cloud, method, plural, status=403):
    """Returns a list, and refuses for as long as that has its first entry."""
    request, active = cloud._server.request, [True]

    async def guarded(verb, path, *more, **options):
        if active and verb == method and f"/{plural}" in path:
            raise ApiError(status, "", "not allowed")
        return await request(verb, path, *more, **options)

    cloud._server.request = guarded
    return active


@both_apis
def test_from_zero_nodes_the_whole_minimum_is_asked_for_and_nothing_binds_before_all_fits(api):
    cloud = Cloud(apis=[api])
    cloud.ask(gang("s", 5, 3, **packed("nvlink")))
    assert cloud.counts() == [[3]]
    assert f"with a {api}, in try 1 of 3" in cloud.message()

    def check():
        whole = [n for n in cloud.all("Node") if "nvidia.com/gpu" in n["status"]["allocatable"]]
        assert not cloud.released() or (len(whole) == 3 and not cloud.leftovers())

    cloud.after_write = check
    cloud.deliver()
    assert (len(serving(cloud)), len(cloud.autoscaler.bought)) == (3, 3)
    before = cloud.writes
    cloud.minutes(40)
    assert (cloud.writes, cloud.leftovers()) == (before, [])


def test_a_launch_that_fits_costs_no_more_writes():
    clouds = Cloud(nodes=3), Cloud(nodes=3, node_requests=False)
    for cloud in clouds:
        cloud.put(gang("s", 3))
        cloud.converge()
    assert (clouds[0].writes, clouds[0].record()) == (clouds[1].writes, None)


def test_a_provisioning_request_is_preferred_and_a_buffer_follows_if_nothing_answers_it():
    cloud = Cloud(apis=[REQUEST, BUFFER])
    cloud.autoscaler.kinds = [BUFFER]
    assert [each["kind"] for each in cloud.ask(gang("s", 2))] == [REQUEST]
    cloud.minutes(5)
    assert "--enable-provisioning-requests" in cloud.message()
    cloud.minutes(5)
    cloud.deliver()
    assert (len(serving(cloud)), cloud.record()["kind"]) == (2, BUFFER)


def test_scaled_gangs_ask_after_their_base_gang():
    cloud = Cloud()
    member = clique("w", 2, pod=pod_spec(4))
    cloud.ask(clique_set("s", member, groups=[group("g", ["w"], 3, 1)]))
    assert cloud.counts() == [[2]]
    cloud.deliver()
    cloud.deliver()
    assert (len(serving(cloud)), len(cloud.autoscaler.bought)) == (6, 6)


def test_a_quorum_is_asked_for_in_one_request():
    cloud = Cloud()
    cloud.put(compute_domain("rack", 18))
    template = claim_template("rack")
    template["spec"]["spec"]["devices"]["requests"] = []
    cloud.ask(template, twelve_plus_six("s"))
    assert list(map(sum, cloud.counts())) == [18]
    assert len(cloud.autoscaler.bought) == 18


@both_apis
def test_a_lost_pod_of_the_minimum_is_asked_for_where_its_peers_are(api):
    cloud = Cloud(apis=[api], nodes=3)
    cloud.put(gang("s", 3, **packed("nvlink")))
    cloud.converge()
    cloud.lose("s-0-w-1", with_node=True)
    cloud.ask()
    assert cloud.counts() == [[1]]
    assert "{'key': 'nvidia.com/gpu.clique', 'operator': 'In', 'values': ['rack']}" in str(
        cloud.template()
    )


def test_a_buffer_shrinks_when_a_part_of_the_gang_finds_nodes():
    cloud = Cloud(apis=[BUFFER], nodes=4)
    cloud.put(clique_set("s", *(clique(name, 2, pod=pod_spec(4)) for name in "ab")))
    cloud.converge()
    cloud.lose("s-0-a-0", "s-0-b-0", with_node=True)
    assert sum(map(sum, cloud.counts())) == 2
    cloud.add_rack("more", 1)
    cloud.converge()
    assert cloud.counts() == [[1]]


def kueue(cloud):
    meta = {"name": "workloads.kueue.x-k8s.io"}
    cloud.put({"kind": "CustomResourceDefinition", "metadata": meta})
    manifest = gang("s", 2)
    manifest["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "q"}
    return manifest


def volcano(cloud):
    cloud.serve("podgroups.scheduling.volcano.sh")
    return gang("s", 2, pod={"schedulerName": "volcano"})


def no_class(cloud):
    cloud.put(claim_template("x"))
    return gang("s", 2, pod={"claims": ["x"]})


def over_quota(cloud):
    cloud.limit_pods(1)
    return gang("s", 2)


def preempting(cloud):
    cloud.add_rack("full", 2)
    cloud.put(gang("low", 2))
    cloud.converge()
    return gang("s", 2, priority=10)


def surplus(cloud):
    cloud.add_rack("small", 1)
    return gang("s", 3, 1)


@pytest.mark.parametrize(
    "case",
    [
        *(kueue, volcano, no_class, over_quota, preempting, surplus),
        lambda _: gang("s", 2, pod={"schedulerName": "unknown"}),
        lambda _: gang("s", 2, pod={"schedulingGates": [{"name": "example.com/approval"}]}),
        lambda _: gang("s", 2, pod=NAMING["PersistentVolumeClaim"]),
        lambda _: gang("s", 2, spec={"admission": "Optimistic"}),
        lambda _: gang("s", 2, **packed("unknown")),
    ],
)
def test_it_asks_only_where_nodes_are_the_sole_obstacle_and_are_gangops_to_find(case):
    cloud = Cloud()
    cloud.put(case(cloud))
    cloud.schedule()
    assert cloud.record() is None
    assert not [each for each in cloud.leftovers() if each["metadata"]["name"].startswith("s-")]


@both_apis
def test_nodes_that_do_not_fit_end_in_three_tries_whatever_restarts(api):
    cloud = Cloud(NodeGroup("new", rack_size=2), apis=[api])
    cloud.ask(gang("s", 3, **packed("nvlink")))
    cloud.deliver()

    def scale_down():
        """The worst case: each try has to buy anew."""
        if not cloud.requests():
            for node in cloud.all("Node"):
                cloud.remove("Node", node["metadata"]["name"])
            cloud.autoscaler.groups[0].bought.clear()
        cloud.restart()

    cloud.minutes(130, scale_down)
    assert (len(cloud.autoscaler.seen), cloud.leftovers(), cloud.released()) == (3, [], [])
    failures = [words for _, reason, words in cloud.events if reason == "NodeRequestFailed"]
    assert (len(failures), "does not fit with the 3 nodes" in failures[0]) == (3, True)
    assert "After 3 tries it asks for no more" in cloud.message()
    before = cloud.writes
    cloud.wait(86400)
    assert (cloud.writes, cloud.deadline("s")) == (before, None)
    cloud.add_rack("late", 3)
    cloud.converge()
    assert len(serving(cloud)) == 3


@pytest.mark.parametrize(
    ("api", "condition"),
    [
        *((REQUEST, each) for each in ("Failed", "CapacityRevoked", "BookingExpired")),
        (BUFFER, "LimitedByQuotas"),
    ],
)
def test_a_failure_is_reported_and_backed_off(api, condition):
    cloud = Cloud(apis=[api])
    cloud.ask(gang("s", 2))
    for pause in 5, 15:
        cloud.answer(condition)
        assert ("(It says so)" in cloud.message(), cloud.leftovers()) == (True, [])
        cloud.wait(pause * 60 - 1)
        assert not cloud.leftovers()
        cloud.wait(1)
        assert cloud.counts() == [[2]]
    assert [reason for _, reason, _ in cloud.events].count("NodesRequested") == 2


def test_a_booking_that_expires_while_its_nodes_lack_their_gpus_is_no_failure():
    cloud = Cloud()
    cloud.ask(gang("s", 2))
    for node in cloud.autoscaler.bought:
        cloud.put(stages_of(node)[1])
    cloud.minutes(20)
    for node in cloud.autoscaler.bought:
        cloud.put(node)
    cloud.converge()
    assert (len(serving(cloud)), cloud.record()["tries"]) == (2, 1)
    assert "failure" not in cloud.record()


def test_a_request_that_the_autoscaler_keeps_trying_says_so_and_runs_out():
    cloud = Cloud(NodeGroup("new", most=1))
    cloud.ask(gang("s", 2))
    assert "does not have them yet (No capacity)" in cloud.message()
    cloud.wait(30 * 60)
    assert "has run out of time (No capacity). No node has come." in cloud.message()


def test_a_crash_between_any_two_writes_adds_no_try_and_loses_none():
    cloud = Cloud(direct_launch=False)
    cloud.put(gang("s", 2))
    for _ in range(50):
        cloud.deadline("s")  # A pass that only asks the queue.
        cloud.admit_round()
        cloud.autoscaler.loop(cloud.now)
        cloud.step("s", 1)
        cloud.restart()
        cloud.advance(150)
    assert (len(cloud.autoscaler.seen), cloud.record()["tries"], cloud.leftovers()) == (3, 3, [])
    assert "missing pod templates" not in str(cloud.events)


def exhausted():
    cloud = Cloud(NodeGroup("new", most=0))
    cloud.ask(gang("s", 2))
    cloud.wait(3 * 3600)
    assert (cloud.record()["tries"], cloud.leftovers()) == (3, [])
    return cloud


def suspend(cloud, value=True):
    cloud.edit(SET, "s", lambda body: body["spec"].update(suspend=value))
    cloud.settle()


@pytest.mark.parametrize(
    "remedy",
    [
        lambda cloud: cloud.remove("PodGang", "s-0"),
        lambda cloud: cloud.put(gang("s", 2, pod={"nodeSelector": {"a": "b"}})),
        lambda cloud: [suspend(cloud), suspend(cloud, False)],
    ],
    ids=["PodGang", "template", "suspension"],
)
def test_a_user_can_let_it_ask_again(remedy):
    cloud = exhausted()
    remedy(cloud)
    cloud.ask()
    assert (cloud.counts(), cloud.record()["tries"]) == ([[2]], 1)


@pytest.mark.parametrize(("minutes", "requests"), [(2, 3), (16, 6)])
def test_only_a_lasting_run_starts_the_count_again(minutes, requests):
    cloud = Cloud()
    cloud.put(gang("s", 1))
    for _ in range(6):
        cloud.wait(60)
        cloud.ask()
        cloud.deliver()
        cloud.wait(minutes * 60)
        if serving(cloud):
            cloud.autoscaler.bought[-1]["spec"]["unschedulable"] = True
            cloud.lose("s-0-w-0", with_node=True)
    assert len(cloud.autoscaler.seen) == requests


def turn_off(cloud):
    cloud._config = type(cloud._config)(node_requests=False)
    cloud.restart()


@both_apis
@pytest.mark.parametrize(
    "event",
    [
        lambda cloud: cloud.add_rack("elsewhere", 2),
        suspend,
        lambda cloud: cloud.scale(SET, "s", 0),
        lambda cloud: cloud.scale("PodClique", "s-0-w", 0),
        turn_off,
    ],
    ids=["started", "suspended", "scaled", "idle", "off"],
)
def test_it_is_withdrawn(api, event):
    cloud = Cloud(apis=[api])
    assert cloud.ask(gang("s", 2))
    event(cloud)
    cloud.settle()
    assert not cloud.leftovers()


def test_the_set_owns_it_and_an_orphan_is_taken_up_and_withdrawn():
    cloud = Cloud(apis=[BUFFER])
    cloud.ask(gang("s", 2))
    uid = cloud.objects[SET, "s"]["metadata"]["uid"]
    for each in cloud.leftovers():
        assert [owner["uid"] for owner in each["metadata"]["ownerReferences"]] == [uid]
        cloud.edit(
            each["kind"],
            each["metadata"]["name"],
            lambda b: b["metadata"].update(ownerReferences=[]),
        )
    suspend(cloud)
    assert not cloud.leftovers()


@pytest.mark.parametrize(
    ("settings", "forbidden", "words"),
    [
        ({"apis": []}, None, "turn on its ProvisioningRequest or CapacityBuffer API"),
        ({}, REQUEST, "may not list and watch provisioningrequests.autoscaling.x-k8s.io"),
        ({}, TEMPLATE, "may not list and watch podtemplates"),
        ({"node_requests": False}, None, "or ask for less."),
    ],
)
def test_where_it_cannot_ask_it_says_what_to_do_and_starts_when_it_fits(settings, forbidden, words):
    cloud = Cloud(**settings)
    if forbidden:
        cloud.cache.informers[forbidden].forbidden = True
    cloud.ask(gang("s", 2))
    assert (words in cloud.message(), cloud.leftovers(), cloud.record()) == (True, [], None)
    cloud.add_rack("more", 2)
    cloud.converge()
    assert len(serving(cloud)) == 2


@pytest.mark.parametrize("plural", ["podtemplates", "provisioningrequests"])
def test_a_refused_request_is_no_try_and_holds_nothing_up(plural):
    cloud = Cloud(node_request_timeout=timedelta(minutes=2))
    refusing = refuse(cloud, "POST", plural)
    cloud.ask(gang("s", 2))
    cloud.wait(150)
    assert "It cannot ask for nodes. Cannot create" in cloud.message()
    refusing.clear()
    cloud.wait(30)
    assert (cloud.counts(), cloud.record()["tries"]) == ([[2]], 1)


def test_a_refused_withdrawal_is_reported_while_the_gang_starts():
    cloud = Cloud(apis=[BUFFER])
    cloud.ask(gang("s", 2))
    refusing = refuse(cloud, "DELETE", "capacitybuffers")
    cloud.add_rack("more", 2)
    cloud.converge()
    assert (len(serving(cloud)), cloud.status(SET, "s")["reason"]) == (2, "WriteFailed")
    refusing.clear()
    cloud.wait(30)
    assert (cloud.leftovers(), cloud.status(SET, "s").get("reason")) == ([], None)


def test_a_gang_that_is_tied_to_a_full_host_buys_no_nodes_for_its_other_pods():
    rig = Cloud(NodeGroup("gpu", 8), nodes=1)
    rig.put(plain_pod("other", gpus=4, nodeName="rack-node-0"))
    tied = pod_spec(4, nodeSelector={"kubernetes.io/hostname": "rack-node-0"})
    assert not rig.ask(clique_set("s", clique("a", pod=tied), clique("b", 2, pod=pod_spec(4))))


def test_a_set_that_a_finalizer_keeps_withdraws_its_request_all_the_same():
    rig = Cloud(NodeGroup("gpu", 8), apis=(BUFFER,))
    assert rig.ask(gang("s", 2))
    rig.edit("PodCliqueSet", "s", lambda b: b["metadata"].update(deletionTimestamp="now"))
    rig.settle()
    assert not rig.leftovers()


def on_pool(pool, surge=0):
    strategy = {"updateStrategy": {"maxSurge": surge, "maxUnavailable": 1 - surge}}
    member = clique("w", 2, pod=pod_spec(4, nodeSelector={"pool": pool}))
    return clique_set("s", member, groups=[group("g", ["w"])], spec=strategy)


def on_the_old_pool(surge=0, most=100):
    pools = NodeGroup("old", labels={"pool": "old"}), NodeGroup("new", most, labels={"pool": "new"})
    cloud = Cloud(*pools)
    cloud.ask(on_pool("old", surge))
    cloud.deliver()
    return cloud


@pytest.mark.parametrize("surge", [0, 1])
def test_a_rollout_asks_for_the_nodes_of_another_group(surge):
    cloud = on_the_old_pool(surge)
    cloud.ask(on_pool("new", surge))
    cloud.minutes(15, cloud.deliver)
    assert [pod["spec"]["nodeName"][:3] for pod in cloud.pods()] == ["new"] * 2
    assert (len(cloud.autoscaler.bought), cloud.leftovers()) == (4 + 2 * surge, [])


def test_a_rollout_that_gets_no_nodes_stops_asking_though_its_gang_runs():
    cloud, seen = on_the_old_pool(most=0), set()
    old = serving(cloud)
    cloud.minutes(20)  # Until then, the try for its first start would count.
    cloud.after_write = lambda: seen.update(each["metadata"]["uid"] for each in cloud.requests())
    cloud.ask(on_pool("new"))
    cloud.minutes(180, cloud.restart)
    assert (len(seen), cloud.leftovers(), serving(cloud)) == (3, [], old)
    assert "After 3 tries" in cloud.condition("Updated")["message"]
