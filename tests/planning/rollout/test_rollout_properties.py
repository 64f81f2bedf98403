"""Random shapes, budgets and interruptions, with the floor checked at each pod event."""

from collections import Counter

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.builders import (
    clique,
    clique_set,
    group,
    is_live,
    strategy,
    uids,
    version_of,
    versioned,
)
from tests.floors import Floor, serving
from tests.rig import Rig

EXAMPLES = settings().max_examples // 4  # Each is a whole rollout.
NEEDS = {"prefill": {"p": 2}}
sizes = st.integers(1, 2).flatmap(lambda least: st.tuples(st.integers(least, 6), st.just(least)))
budgets = st.sampled_from([(1, 0), (2, 0), (0, 1), (1, 1), (0, 3)])


def service(version, prefill, decode, kind, down, surge, **more):
    return clique_set(
        "s",
        clique("p", 2, pod=versioned(version)),
        clique("decode", *decode, pod=versioned(version)),
        groups=[group("prefill", ["p"], *prefill)],
        spec=strategy(type=kind, maxUnavailable=down, maxSurge=surge, **more),
    )


@settings(phases=[Phase.generate], max_examples=EXAMPLES)
@given(sizes, sizes, budgets)
def test_under_coherent_each_revision_can_serve_alone_at_every_step(prefill, decode, budget):
    rig, members = Rig(nodes=30), {"prefill": prefill, "decode": decode}
    steps = min(replicas // least for replicas, least in members.values())

    class Coherence(Floor):
        def check(self, pods, _):
            ready = serving(pods, NEEDS)
            can_serve = (all(ready[0, m, v] >= members[m][1] for m in members) for v in "12")
            assert any(can_serve) or (steps == 1 and not budget[1]), "no revision can serve"

    rig.put(service("1", prefill, decode, "Coherent", *budget))
    rig.converge()
    floors = {
        name: max(replicas - (budget[0] if budget[1] else max(budget[0], least)), least)
        for name, (replicas, least) in members.items()
    }
    rig.on_pod_event = Coherence(floors if steps > 1 or budget[1] else {}, NEEDS)
    rig.put(service("2", prefill, decode, "Coherent", *budget))
    while rig.tick():
        rig.settle()
        old = serving(rig.all("Pod"), NEEDS)
        left = {name: old[0, name, "1"] for name in members}
        assert not any(left.values()) or all(left[m] >= members[m][1] for m in members)
        shares = [left[name] / members[name][0] for name in members]
        assert max(shares) - min(shares) <= 1 / steps + 1 / min(prefill[0], decode[0]), "the ratio"
    assert Counter(map(version_of, rig.pods())) == {"2": 2 * prefill[0] + decode[0]}


def test_coherent_moves_four_prefill_for_each_decode():
    rig, seen = Rig(nodes=30), []
    rig.put(service("1", (8, 1), (2, 1), "Coherent", 4, 0))
    rig.converge()
    rig.on_pod_event = Floor({"prefill": 4, "decode": 1}, NEEDS)
    rig.put(service("2", (8, 1), (2, 1), "Coherent", 4, 0))
    while rig.tick():
        ready = serving(rig.all("Pod"), NEEDS)
        seen.append((ready[0, "prefill", "1"], ready[0, "decode", "1"]))
    assert list(dict.fromkeys(seen)) == [(7, 1), (4, 1), (0, 0)]


STEPS = (
    ["tick"] * 6 + ["pass"] * 3 + ["restart", "edit", "pause", "prefill", "decode", "lose", "wait"]
)


@settings(phases=[Phase.generate], max_examples=EXAMPLES)
@given(
    sizes,
    sizes,
    budgets,
    st.sampled_from(["RollingRecreate", "Coherent"]),
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9)), min_size=20, max_size=60),
)
def test_a_rollout_survives_anything_at_any_moment(prefill, decode, budget, kind, script):
    rig, members = Rig(nodes=40), {"prefill": prefill, "decode": decode}
    scale, version, paused = {name: each[0] for name, each in members.items()}, 2, False
    rig.put(service("1", prefill, decode, kind, *budget))
    rig.converge()
    last, by_the_test = Counter(scale), False

    def observe(pods):
        """gangop takes a ready unit only from what is above the minimum, or one at a time."""
        ready = Counter()
        for (_, member, _), count in serving(pods, NEEDS).items():
            ready[member] += count
        for name, (_, least) in members.items():
            if ready[name] < last[name] and not by_the_test and (kind != "Coherent" or budget[1]):
                no_surplus = not budget[1] and min(scales[name]) == least
                assert ready[name] >= least - no_surplus, name
            last[name] = ready[name]
        worlds = {}
        for pod in filter(is_live, pods):
            index = pod["metadata"]["labels"].get("gangop.io/podcliquescalinggroup-replica-index")
            worlds.setdefault(index, set()).add(version_of(pod))
        assert all(len(each) == 1 for index, each in worlds.items() if index), "a mixed replica"

    scales = {name: [count] for name, count in scale.items()}
    rig.on_pod_event = observe
    for step, number in [("edit", 0), *script]:
        if step == "tick":
            any(not rig.tick() for _ in range(number))
        elif step == "pass":
            rig.step("s", limit=number % 3 + 1)
        elif step == "restart":
            rig.restart()
        elif step == "wait":
            rig.wait(number * 60)
        elif step == "lose" and rig.pods():
            by_the_test = True
            rig.remove("Pod", rig.pods()[number % len(rig.pods())]["metadata"]["name"])
            by_the_test = False
        elif step in members:
            scale[step] = max(number % 7, members[step][1])
            scales[step].append(scale[step])
            rig.scale(
                "PodClique" if step == "decode" else "PodCliqueScalingGroup",
                f"s-0-{step}",
                scale[step],
            )
        else:
            version, paused = (number % 3 + 2, paused) if step == "edit" else (version, not paused)
            rig.put(service(str(version), prefill, decode, kind, *budget, paused=paused))
    rig.put(service(str(version), prefill, decode, kind, *budget))
    rig.converge()
    rig.wait(200)
    rig.converge()
    expected = {str(version): 2 * scale["prefill"] + scale["decode"]}
    assert Counter(map(version_of, rig.pods())) == expected
    assert rig.condition("Updated")["status"] == rig.condition("Ready")["status"] == "True"
    before = uids(rig.pods())
    rig.restart()
    rig.advance(100_000)
    assert not rig.step("s"), "writes when done"
    assert uids(rig.pods()) == before
