"""The phase of a PodGang, and the conditions of its set."""

from tests.builders import clique, clique_set, condition
from tests.rig import both_paths


@both_paths
def test_phases_follow_the_minimum(rig):
    rig.put(clique_set("s", clique("a", 2)))
    seen = []
    for advance in (
        rig.settle,
        rig.schedule,
        rig.run,
        lambda: rig.set_pod(rig.pod("s-0-a-0"), ready=False),
    ):
        advance()
        rig.settle()
        status = rig.status("PodGang", "s-0")
        seen.append((status["phase"], status.get("reason")))
    assert seen == [
        ("Admitted", "WaitingForScheduler"),
        ("Scheduled", "WaitingForReadiness"),
        ("Running", None),
        ("Degraded", "MinAvailableBreached"),
    ]
    owner = rig.objects["PodCliqueSet", "s"]
    assert condition(owner, "Scheduled")["status"] == "True"
    assert "a has 1 of 2" in condition(owner, "Ready")["message"]
