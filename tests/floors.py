"""Observers that judge availability from the pods alone, at each pod event."""

from collections import Counter

from tests.builders import is_live, is_ready, version_of


def serving(pods, needs):
    """Ready units by (set replica, member, version). `needs` has each grouped clique's minimum."""
    units, replicas = Counter(), {}
    for pod in filter(is_ready, filter(is_live, pods)):
        labels = pod["metadata"]["labels"]
        replica, name = (
            int(labels["gangop.io/podcliqueset-replica-index"]),
            labels["gangop.io/clique"],
        )
        if whole := labels.get("gangop.io/podcliquescalinggroup"):
            index = labels["gangop.io/podcliquescalinggroup-replica-index"]
            replicas.setdefault((replica, whole.rpartition("-")[2], index), []).append(pod)
        else:
            units[replica, name, version_of(pod)] += 1
    for (replica, member, _), own in replicas.items():
        counts = Counter(pod["metadata"]["labels"]["gangop.io/clique"] for pod in own)
        if all(counts[name] >= least for name, least in needs[member].items()):
            units[replica, member, max(map(version_of, own))] += 1
    return units


class Floor:
    def __init__(self, floors, needs=None, replicas=(0,)):
        """`floors` are the fewest ready units of each member, in each of the set `replicas`."""
        self.floors, self.needs, self.replicas = floors, needs or {}, replicas
        self.lowest, self.highest, self.events = {}, Counter(), 0

    def __call__(self, pods):
        self.events += 1
        ready = Counter()
        for (replica, member, _), count in serving(pods, self.needs).items():
            ready[replica, member] += count
        for replica in self.replicas:
            for member, floor in self.floors.items():
                count = ready[replica, member]
                assert count >= floor, f"{member} of replica {replica} has {count} ready"
                self.lowest[member] = min(self.lowest.get(member, count), count)
                self.highest[member] = max(self.highest[member], count)
        self.check(pods, ready)

    def check(self, pods, ready):
        pass


class TenPods(Floor):
    """With no surplus: one pod of a, one group replica and one set replica at a time."""

    def __init__(self, replicas=(0,)):
        super().__init__({"a": 1, "x": 1}, {"x": {"b": 1, "c": 3}}, replicas)

    def check(self, pods, ready):
        short = [i for i in self.replicas if min(ready[i, "a"], ready[i, "x"]) < 2]
        assert len(short) <= 1, "two set replicas at once"
