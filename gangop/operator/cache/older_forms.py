"""Converts what earlier releases stored, as it is read, so that the planner sees only one form."""

from collections.abc import Mapping

from gangop.api import names
from gangop.api.podgang import Health, PodGangSpec, PodGangStatus


def health(spec: PodGangSpec, status: PodGangStatus) -> Mapping[str, Health]:
    """A gang that has run with no `status.health` was healthy in the cliques it began with."""
    if status.health is not None or not status.milestones.running:
        return status.health or {}
    first = (clique for clique in spec.cliques if not (clique.wave and clique.wave.number))
    return {clique.key: Health(wave=0, proven_pods=clique.minimum or None) for clique in first}


def service_selector(stored: Mapping[str, str]) -> dict[str, str]:
    """Older Services also select on a label that all our pods have, which needs no rewrite."""
    return dict(each for each in stored.items() if each != (names.MANAGED_BY, names.MANAGER))
