"""The questions that the rules about other pods ask of occupants, and of nodes."""

from collections.abc import Mapping
from typing import NamedTuple

from gangop.placement import fit
from gangop.placement.keys import Vacancy
from gangop.placement.needs import NodeConstraints
from gangop.placement.nodes import Node, NodeState, Occupant
from gangop.placement.selectors import PodTerm

# The labels of each namespace.
Namespaces = Mapping[str, Mapping[str, str]]
# In place of a label, for the one domain that has all nodes.
EVERYWHERE = ""


class Probe(NamedTuple):
    """Selects the occupants of which all this is true."""

    terms: tuple[PodTerm, ...] = ()
    staying: bool = False
    """Leaves out terminating pods, as topology spread does."""
    real: bool = False
    """Leaves out vacancies, which satisfy no one's affinity."""
    repels: PodTerm | None = None
    volume: str = ""
    unbound: bool = False
    """Whether it has a claim that waits for a volume."""

    def selects(self, occupant: Occupant, namespaces: Namespaces) -> bool:
        requests, home = occupant.requests, occupant.namespace
        if (self.staying and occupant.leaving) or (
            self.repels and self.repels not in requests.repels_widely
        ):
            return False
        if (self.volume and not any(need.id == self.volume for need in requests.storage)) or (
            self.unbound and not requests.awaits_volumes
        ):
            return False
        return all(term.selects(home, occupant.labels, namespaces.get(home)) for term in self.terms)

    def tally(self, state: NodeState, namespaces: Namespaces) -> int:
        return sum(
            self.selects(occupant, namespaces) and not (self.real and isinstance(key, Vacancy))
            for key, occupant in state.occupants.items()
        )


class Scope(NamedTuple):
    """The nodes whose pods a rule counts, and the label that divides them into domains."""

    label: str
    needed: tuple[str, ...] = ()
    """Further labels that a node must have."""
    constraints: NodeConstraints = NodeConstraints()
    honors_taints: bool = False

    def domain(self, node: Node) -> str | None:
        if not all(label in node.labels for label in self.needed):
            return None
        if fit.exclusion(
            self.constraints, node if self.honors_taints else node._replace(taints=())
        ):
            return None
        return node.labels.get(self.label) if self.label != EVERYWHERE else EVERYWHERE


class Layout(NamedTuple):
    """The domain of each node in a scope, and how many domains there are."""

    by_node: Mapping[str, str]
    size: int
