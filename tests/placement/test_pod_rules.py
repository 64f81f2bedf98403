"""Pod affinity, anti-affinity and topology spread, against a plain scheduler written out here."""

import itertools
import random
from collections import Counter

import pytest

from gangop.placement import explain, needs, search
from gangop.placement.capacity import ClusterCapacity, repelled_keys
from gangop.placement.keys import Vacancy
from gangop.placement.nodes import CORDON, Node, Occupant
from gangop.placement.query import DomainConstraint, SearchItem
from gangop.placement.trial import Trial
from tests.builders import pod_spec
from tests.rule_builders import HOST, REQUIRED, ZONE, apart, near, spread, term

GPU = "nvidia.com/gpu"


def zones(*sizes, gpus=1):
    cluster = ClusterCapacity()
    for zone, size in zip("abcdefgh", sizes, strict=False):
        for name in (f"{zone}{index}" for index in range(size)):
            room = {GPU: gpus * 1000, "pods": 110_000}
            cluster.set_node(name, Node(name, {ZONE: zone, HOST: name}, room))
    return cluster


def occupant(app, rules=None, namespace="team", gpus=1, **labels):
    labels = {"app": app, **labels}
    requests = needs.pod_requests(pod_spec(gpus, **rules or {}), namespace, labels)
    return Occupant(requests, namespace, labels)


def items_of(cluster, *cliques):
    """Each clique is a size, an app and its rules."""
    items = []
    for size, app, rules in cliques:
        pod, constraints = (
            occupant(app, rules, version="2"),
            needs.node_constraints(pod_spec(**rules)),
        )
        keys = ["app", *repelled_keys(pod.requests)]
        items.append(SearchItem(cluster.shape(pod.requests, constraints, pod, keys), size))
    return items


def landed(cluster, *cliques, evicted=()):
    """For each clique the zones of its pods, as a word."""
    found = search.place(Trial(cluster, evicted), items_of(cluster, *cliques))
    return found and ["".join(sorted(name[0] for name in nodes)) for nodes in found.nodes]


def why(cluster, *cliques):
    assert landed(cluster, *cliques) is None
    return explain.shortage(Trial(cluster), items_of(cluster, *cliques)).shortage


def test_a_spread_is_limited_by_its_smallest_domain():
    cluster, rules = zones(5, 1), spread(term("x"))
    assert landed(cluster, (3, "x", rules)) == ["aab"]
    assert f"4 pods spread over {ZONE} with a maxSkew of 1" in why(cluster, (4, "x", rules))


def test_a_spread_counts_only_pods_of_its_namespace_and_version_that_stay():
    cluster, rules = zones(1, 0), spread(term("x", matchLabelKeys=["version"]))
    cluster.set_node("full", Node("full", {ZONE: "b"}))
    same = occupant("x", gpus=0, version="2")
    for other in (occupant("x", gpus=0), same._replace(namespace="b"), same._replace(leaving=True)):
        cluster.put("other", "a0", other)
        assert landed(cluster, (1, "x", rules)) == ["a"]
    cluster.put("other", "a0", same)
    assert landed(cluster, (1, "x", rules)) is None
    assert landed(cluster, (1, "x", rules), evicted=["other"]) == ["a"]


def test_the_inclusion_policies_decide_which_domains_count():
    cluster, only_a = zones(3, 1), {"nodeSelector": {ZONE: "a"}}
    assert landed(cluster, (3, "x", spread(term("x")) | only_a)) == ["aaa"]
    assert not landed(cluster, (2, "x", spread(term("x", nodeAffinityPolicy="Ignore")) | only_a))
    cluster.set_node("b0", cluster.nodes["b0"].node._replace(taints=(CORDON,)))
    assert not landed(cluster, (2, "x", spread(term("x"))))
    assert landed(cluster, (3, "x", spread(term("x", nodeTaintsPolicy="Honor")))) == ["aaa"]


def test_min_domains_limits_each_domain_and_forbids_a_pin():
    cluster, rules = zones(3, 3), spread(term("x", minDomains=3))
    assert landed(cluster, (2, "x", rules)) == ["ab"]
    assert "minDomains is 3" in why(cluster, (3, "x", rules))
    ignoring = spread(term("x", minDomains=3, nodeAffinityPolicy="Ignore"))
    items = items_of(cluster, (1, "x", rules), (1, "x", ignoring), (1, "x", spread(term("x"))))
    assert [cluster.can_pin(item.shape) for item in items] == [False, True, True]


def test_cliques_that_share_a_spread_make_up_for_each_other():
    rules = spread(term("x", nodeAffinityPolicy="Ignore"))
    cliques = (20, "x", rules | {"nodeSelector": {ZONE: "a"}}), (20, "x", rules)
    assert landed(zones(40, 40), *cliques) == ["a" * 20, "b" * 20]


def test_replicas_that_are_each_packed_are_still_spread():
    cluster = zones(40, 40, gpus=4)
    (item,) = items_of(cluster, (4, "x", spread(term("x"))))
    items = [item._replace(constraints=(DomainConstraint(n, "host", HOST),)) for n in range(30)]
    found = search.place(Trial(cluster), items)
    assert Counter(name[0] for name in found.domains.values()) == {"a": 15, "b": 15}


def test_items_that_are_alike_keep_their_own_nodes():
    cluster = zones(4, 4)
    (item,) = items_of(cluster, (2, "x", spread(term("x"))))
    items = [item, item._replace(homes=("a3", "b2")), item._replace(size=1, homes=("a1",))]
    first, *others = search.place(Trial(cluster), items).nodes
    assert (len(set(first) - {"a1", "a3", "b2"}), others) == (2, [("a3", "b2"), ("a1",)])


def test_two_spreads_that_the_scheduler_could_not_finish_are_refused():
    def both(**policy):
        return spread(term("x", **policy), term("x", HOST, **policy))

    # Seven pods can be within both limits, but no order gets there.
    assert landed(zones(1, 2, gpus=3), (7, "x", both())) == ["aaabbbb"]
    assert not landed(zones(1, 2, gpus=3), (7, "x", both(nodeAffinityPolicy="Ignore")))


def test_pods_with_affinity_to_themselves_take_a_domain_that_holds_them_all():
    assert landed(zones(2, 30, 3), (4, "x", near(term("x")))) == ["bbbb"]
    assert "in the same" in why(zones(3, 3), (4, "x", near(term("x"))))


def test_affinity_needs_a_pod_that_does_not_wait_in_turn():
    cluster = zones(2, 3)
    assert "no such pod" in why(cluster, (1, "x", near(term("y"))))
    assert "wait for another" in why(cluster, (1, "x", near(term("y"))), (1, "y", near(term("x"))))
    cluster.put(Vacancy("set", 0), "a0", occupant("y"))
    assert not landed(cluster, (1, "x", near(term("y"))))
    cluster.put("real", "b0", occupant("y"))
    assert landed(cluster, (2, "x", near(term("y")))) == ["bb"]
    assert not landed(cluster, (2, "x", near(term("y"))), evicted=["real"])


def test_a_leader_goes_where_its_followers_fit():
    cliques = (50, "x", near(term("y"))), (1, "y", {})
    assert landed(zones(50, 50, 51, 50), *cliques) == ["c" * 50, "c"]


def test_a_leader_may_have_the_same_affinity_as_its_followers():
    cliques = (3, "x", near(term("y"))), (1, "y", near(term("y")))
    assert landed(zones(3, 4), *cliques) == ["bbb", "b"]


def test_servers_leave_room_for_their_clients():
    assert landed(zones(40, gpus=2), (40, "x", near(term("y", HOST))), (40, "y", {}))


def test_anti_affinity_holds_both_ways_across_a_domain():
    cluster = zones(2, 2, 2)
    assert landed(cluster, (3, "x", apart(term("x")))) == ["abc"]
    assert "too few domains have capacity (3)" in why(cluster, (4, "x", apart(term("x"))))
    cluster.put("secret", "a0", occupant("z", apart(term("x", namespaces=["team"])), "hidden"))
    assert landed(cluster, (4, "x", {})) == ["bbcc"]
    assert "1 ruled out by pod anti-affinity" in (words := why(cluster, (5, "x", {})))
    assert "hidden" not in words
    assert landed(cluster, (5, "y", {}))
    assert landed(cluster, (5, "x", {}), evicted=["secret"])


def test_cliques_that_repel_each_other_each_keep_to_few_domains():
    assert landed(zones(30, 30, 30), (50, "x", apart(term("y"))), (30, "y", {}))


def test_a_namespace_selector_follows_the_labels_of_namespaces():
    cluster = zones(2)
    cluster.put("other", "a0", occupant("y", namespace="far"))
    rules = apart(term("y", namespaceSelector={"matchLabels": {"tier": "noisy"}}))
    assert landed(cluster, (1, "x", rules))
    cluster.set_namespace("far", {"tier": "noisy"})
    assert not landed(cluster, (1, "x", rules))


def test_capacity_is_for_the_next_pod_and_holds_is_for_any_order():
    cluster = zones(1, 1, gpus=4)
    (shape, _, *_), trial = items_of(cluster, (1, "x", spread(term("x"))))[0], Trial(cluster)
    for order in set(itertools.permutations(["a0", "a0", "b0"])):
        assert trial.holds([(shape, name) for name in order])
    assert not trial.holds([(shape, "a0")] * 2)
    assert not trial.holds([(shape, "gone")])
    assert trial.capacity(shape, "a0") == 1
    trial.place(shape, ["a0"])
    assert (trial.capacity(shape, "a0"), trial.capacity(shape, "b0")) == (0, 1)


def test_the_work_for_a_spread_grows_with_pods_plus_nodes():
    def checkpoints(scale):
        cluster, calls = zones(*[100 * scale] * 3, gpus=4), itertools.count()
        cluster.catalog.checkpoint = lambda: next(calls)
        assert landed(cluster, *[(6, "x", spread(term("x"), term("x", HOST)))] * 10 * scale)
        return next(calls)

    assert checkpoints(8) < 9 * checkpoints(1)


class Scheduler:
    """Pods are an app, rules and a node. It shares no code with the fit."""

    def __init__(self, labels, room, bound):
        self.labels, self.room, self.bound = labels, room, bound

    def _near(self, pods, rule, node):
        key, app = rule["topologyKey"], rule["labelSelector"]["matchLabels"]["app"]
        domain = self.labels[node].get(key)
        return sum(p[0] == app and self.labels[p[2]].get(key, "-") == domain for p in pods)

    def admits(self, pods, pod, *, pinned):
        _, rules, node = pod

        def terms(of, kind):
            return of.get("affinity", {}).get(kind, {}).get(REQUIRED, ())

        if sum(p[2] == node for p in pods) >= self.room[node]:
            return False
        if any(self._near(pods, rule, node) for rule in terms(rules, "podAntiAffinity")):
            return False
        if any(self._near([pod], t, p[2]) for p in pods for t in terms(p[1], "podAntiAffinity")):
            return False
        for rule in terms(rules, "podAffinity"):
            first = not any(self._near(pods, rule, each) for each in self.labels)
            if not self._near([*pods, pod] if first else pods, rule, node):
                return False
        spreads = rules.get("topologySpreadConstraints", ())
        fit = [n for n in self.labels if all(s["topologyKey"] in self.labels[n] for s in spreads)]
        for rule in spreads:
            seen = [node] if pinned and rule["nodeAffinityPolicy"] == "Honor" else fit
            counted = [p for p in pods if p[2] in seen]
            least = min(self._near(counted, rule, each) for each in seen or [node])
            if node not in fit or self._near([*counted, pod], rule, node) - least > rule["maxSkew"]:
                return False
        return True

    def is_sure(self, gang):
        """Every order binds all, and in the end each pod's spread holds as it was written."""

        def ends(done, waiting):
            ready = [i for i, p in enumerate(waiting) if self.admits(done, p, pinned=True)]
            rests = (([*done, waiting[i]], waiting[:i] + waiting[i + 1 :]) for i in ready)
            return not waiting or (bool(ready) and all(ends(*rest) for rest in rests))

        for index, (app, rules, node) in enumerate(gang):
            alone = app, {k: v for k, v in rules.items() if k != "affinity"}, node
            if not self.admits(
                [*self.bound, *gang[:index], *gang[index + 1 :]], alone, pinned=False
            ):
                return False
        return ends(self.bound, gang)


def random_rules(rng):
    def some(**fields):
        return term(rng.choice("xxy"), rng.choice([ZONE, ZONE, HOST]), **fields)

    rules = rng.choice([{}, {}, near(some()), apart(some())])
    policy = {
        "nodeAffinityPolicy": rng.choice(["Honor", "Ignore"]),
        "maxSkew": rng.choice([1, 1, 2]),
    }
    chosen = [some(**policy) for _ in range(rng.choice([0, 0, 1, 2]))]
    return rules | spread(*{each["topologyKey"]: each for each in chosen}.values())


@pytest.mark.parametrize("seed", range(4))
def test_the_search_finds_a_placement_exactly_if_the_scheduler_is_sure_to_complete_one(seed):
    rng, outcomes = random.Random(seed), Counter()
    for _ in range(100):
        cluster, labels, room, bound = ClusterCapacity(), {}, {}, []
        for name in "1234"[: rng.randint(2, 4)]:
            labels[name] = {HOST: name} | rng.choice([{ZONE: "a"}, {ZONE: "b"}] * 3 + [{}])
            room[name] = rng.randint(1, 3)
            offered = {GPU: room[name] * 1000, "pods": 9000}
            cluster.set_node(name, Node(name, labels[name], offered))
            if rng.random() < 0.3:
                bound.append((rng.choice("xy"), rng.choice([{}, random_rules(rng)]), name))
                cluster.put(name, name, occupant(*bound[-1][:2]))
        cliques = [
            (size, rng.choice("xxy"), random_rules(rng))
            for size in rng.choice([[3], [2, 2], [1, 2], [1, 1, 2]])
        ]
        pods = [(app, rules) for size, app, rules in cliques for _ in range(size)]
        scheduler, items = Scheduler(labels, room, bound), items_of(cluster, *cliques)

        def is_sure(nodes, scheduler=scheduler, pods=pods):
            return scheduler.is_sure([(*pod, node) for pod, node in zip(pods, nodes, strict=True)])

        found = search.place(Trial(cluster), items)
        outcomes[bool(found)] += 1
        if found:
            assert is_sure([name for names in found.nodes for name in names])
        else:
            assert not any(map(is_sure, itertools.product(labels, repeat=len(pods))))
            assert explain.shortage(Trial(cluster), items).shortage.startswith("needs ")
    assert min(outcomes[True], outcomes[False]) > 15
