"""Finds segments and model replicas that have lost a pod, and cannot be mended where they are."""

from collections.abc import Iterator, Mapping
from datetime import timedelta

from gangop.api.podgang import Cause
from gangop.planning.admission import requests
from gangop.planning.admission.results import Admitted
from gangop.planning.model import compute_domains, model_replicas, segments
from gangop.planning.model.admission_groups import PodBatch
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique, Gang, Replica, Workload
from gangop.planning.moves import move
from gangop.planning.moves.move import Move
from gangop.planning.scheduling.topology import Topologies, Topology

# A replacement waits this long for capacity in its own domain, as a move restarts its peers.
PATIENCE = timedelta(seconds=30)


def denied(admitted: Admitted, clock: Clock) -> dict[Clique, PodBatch]:
    """The cliques whose replacements have been denied capacity for long enough."""
    groups = (group for group, admission in admitted.by_group.items() if admission.denial)
    found: dict[Clique, PodBatch] = {}
    for batch in (b for group in groups for b in group.batches if not b.surplus):
        if requests.replaces_pods(batch) and _has_waited(batch, clock):
            found |= dict.fromkeys((slot.clique for slot in batch.slots), batch)
    return found


def _has_waited(batch: PodBatch, clock: Clock) -> bool:
    since = min((slot.pod.created for slot in batch.slots if slot.pod), default=None)
    return since is not None and clock.has_passed(since + PATIENCE)


def segments_in_full_domains(
    topologies: Topologies, admitted: Admitted, clock: Clock
) -> Iterator[Move]:
    """The segments whose missing pods do not fit beside the rest.

    Of those that are alike it takes one, as if that fits in no other domain then none does.
    """
    groups = (group for group, admission in admitted.by_group.items() if admission.denial)
    seen = set[tuple[Clique, int, bool]]()
    for batch in (b for group in groups for b in group.batches if _moves_alone(b)):
        gang, (clique, index) = batch.gang, batch.slots[0]
        own = segments.peers(clique, index)
        if (kind := (clique, len(own), batch.surplus)) in seen or _is_held_back(batch):
            continue
        constraints = topologies[gang.owner.uid].constraints(gang, clique, index)
        if any(c.is_segment and c.value for c in constraints) and _has_waited(batch, clock):
            seen.add(kind)
            yield Move([(gang, clique)], segment=own, is_surplus=batch.surplus)


def _moves_alone(batch: PodBatch) -> bool:
    """Whether its pods are of one segment, which can start again while the others run."""
    gang, (clique, index) = batch.gang, batch.slots[0]
    if not (segments.of(clique) and clique.started and clique.wave in gang.assembled_waves):
        return False
    return not (gang.cannot_rejoin(clique) and index < clique.spec.minimum)


def _is_held_back(batch: PodBatch) -> bool:
    updating = any(s.handover and s.handover.cause != Cause.RESTART for s in batch.slots)
    # Kueue might not grant its quota again.
    return updating or any(each.gates for each in batch.gang.backends)


def in_full_domains(
    snapshot: Snapshot, topology: Topology, replica: Replica, denied: Mapping[Clique, PodBatch]
) -> tuple[list[Move], Move | None]:
    """The model replicas that could move alone, and the move of the set replica if none can."""
    parts = [part for world in replica.worlds.values() for part in world]
    batches = dict.fromkeys(denied[clique] for _, clique in parts if clique in denied)
    coming = {c for g, c in parts if c not in denied and g.has_been_scheduled(c)}

    def is_up(clique: Clique) -> bool:
        return clique.minimum_scheduled or clique in coming

    short, alone, needed = replica.shortfall(is_up), dict[Clique, Move](), set[Clique]()
    for batch in (each for each in batches if _is_stranded(topology, each)):
        gang, clique = batch.gang, batch.slots[0].clique
        own = model_replicas.of(gang, clique)
        if short[clique.spec.group] > 0 and clique not in needed:
            short[clique.spec.group] -= 1
            needed.update(own)
        if any(c.released for c in own) and not model_replicas.is_tied(snapshot, gang, clique):
            alone[own[0]] = Move([(gang, each) for each in own])
    # The rest goes along only if it cannot serve without these.
    whole = move.of_replica(replica, needed) if needed else None
    return list(alone.values()), None if alone and len(replica.worlds) == 1 else whole


def _is_stranded(topology: Topology, batch: PodBatch) -> bool:
    gang, clique = batch.gang, batch.slots[0].clique
    own = () if _moves_alone(batch) else {segments.first(*slot) for slot in batch.slots}
    constraints = (c for k in own or [None] for c in topology.constraints(gang, clique, k))
    confined = any(each.required and each.value for each in constraints)
    known = gang.stored.health.get(clique.key) if gang.stored else None
    has_grown = known and (known.proven_pods or clique.spec.minimum) < clique.spec.minimum
    return confined and gang.has_been_scheduled(clique) and not (has_grown or _is_held_back(batch))


def in_resized_domains(snapshot: Snapshot, workload: Workload) -> Iterator[Move]:
    """A blocking domain's size is fixed, so a loss is the time to make a resized one again.

    If it has shrunk no replacement could start, and if it has grown its new pods are kept out.
    """
    members: dict[str, list[tuple[Gang, Clique]]] = {}
    for gang in workload.active_gangs if workload.observed.domains else ():
        for clique in gang.cliques:
            if clique.domain and clique.spec.replicas and not gang.spec.halt:
                members.setdefault(clique.domain, []).append((gang, clique))
    for name, own in members.items():
        domain, size = workload.observed.domains.get(name), sum(c.spec.replicas for _, c in own)
        if not domain or domain.num_nodes in (0, size) or not any(c.released for _, c in own):
            continue
        lost = (c for g, c in own if not c.minimum_scheduled and g.has_been_scheduled(c))
        # A rollout's successor can join a domain that has grown, and its peers serve meanwhile.
        is_due = any(size < domain.num_nodes or not clique.is_handed_over for clique in lost)
        if is_due and compute_domains.is_known_to_block(workload.record, snapshot.config, domain):
            parts = dict.fromkeys((g, peer) for g, c in own for peer in model_replicas.of(g, c))
            yield Move(list(parts), with_surplus=True)
