"""What a set replica or a scaled gang costs while it waits, and how many must be built together.

A blocking ComputeDomain needs all the pods that could make up its quorum. A limit, on a managed
domain or a shared claim, can be checked only if one more than it allows is built.
"""

from collections.abc import Iterable, Mapping
from math import ceil

from gangop.api import names
from gangop.planning.devices.shared_claims import MOST_USERS
from gangop.planning.model import compute_domains
from gangop.planning.model.records import CliqueSet
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.spec import domain_scopes

# A gang's own objects cost about as much as this many pods, and so does each ten of its cliques.
GANG_WEIGHT = 20
_CLIQUE_WEIGHT = 2


class Demands:
    def __init__(self, snapshot: Snapshot, owner: CliqueSet) -> None:
        self._template, self._cliques = owner.spec.template, owner.parsed_cliques
        self._groups = {group.name: group for group in self._template.groups}
        self._group_of = owner.parsed.group_of if owner.parsed else {}
        self._blocks = compute_domains.blocks(owner, snapshot.config)
        domains = snapshot.domains.items() if self._blocks else ()
        self._quorums = {name: min(d.num_nodes, names.MAX_QUORUM) for name, d in domains}

    def of_replica(self) -> tuple[int, int]:
        """A replica's weight, with all that is built along with it, and the fewest to build."""
        copies = {c.name: 1 for c in self._template.standalone_cliques}
        extra = 0
        for group in self._template.groups:
            in_base = min(group.min_available, group.replicas)
            copies |= dict.fromkeys(group.clique_names, in_base)
            weight, least, _ = self.of_group(group.name)
            extra += weight * min(least, group.replicas - in_base) if least > 1 else 0
        shared = any(each.scope == "AllReplicas" for each in self._template.resource_sharing or ())
        least = max(self._for_quorums(copies), MOST_USERS + 1 if shared else 1)
        return self._weight(copies) + extra, least

    def of_group(self, name: str) -> tuple[int, int, int]:
        """A scaled gang's weight, and the fewest to build in each replica, and in all of them."""
        group = self._groups[name]
        copies = dict.fromkeys(group.clique_names, 1)
        least = MOST_USERS + 1 if self._template.resource_sharing or group.resource_sharing else 1
        wide = [each for each in copies if (scope := self._scope(each)) and not scope[1]]
        if pods := min(filter(None, map(self._replicas, wide)), default=0):
            least = max(least, names.MAX_QUORUM // pods + 1)
        return self._weight(copies), least, self._for_quorums(copies)

    def of_surplus(self, name: str) -> tuple[int, int]:
        """The fewest surplus pods to build for each clique of that name, and for all of them."""
        clique = self._cliques[name]
        group = self._group_of.get(name)
        wider = self._template.resource_sharing or (group and group.resource_sharing)
        shares = wider or clique.template.resource_sharing
        least = names.MAX_QUORUM if self._scope(name) else MOST_USERS if shares else 1
        return least, max((self._quorums.get(t, 0) for t in clique.claim_templates), default=0)

    def _scope(self, name: str) -> tuple[str, bool] | None:
        return domain_scopes.scope_of(self._cliques[name].template) if self._blocks else None

    def _replicas(self, name: str) -> int:
        return self._cliques[name].template.spec.replicas

    def _minimum(self, name: str) -> int:
        return min(self._cliques[name].template.spec.minimum, self._replicas(name))

    def _weight(self, copies: Mapping[str, int]) -> int:
        def pods(name: str) -> int:
            least = self.of_surplus(name)[0]
            return min(self._minimum(name) + (least if least > 1 else 0), self._replicas(name))

        weights = (max(pods(name), _CLIQUE_WEIGHT) * count for name, count in copies.items())
        return max(sum(weights), GANG_WEIGHT)

    def _for_quorums(self, copies: Mapping[str, int]) -> int:
        """How many gangs of these cliques would fill the largest quorum that they claim."""

        def claiming(template: str) -> Iterable[str]:
            return (name for name in copies if template in self._cliques[name].claim_templates)

        claimed = {template for name in copies for template in self._cliques[name].claim_templates}
        counts = [0]
        for template in claimed & self._quorums.keys():
            pods = sum(self._minimum(name) * copies[name] for name in claiming(template))
            counts.append(ceil(self._quorums[template] / pods) if pods else 0)
        return max(counts)
