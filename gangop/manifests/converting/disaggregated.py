"""DisaggregatedSet. Each slice becomes a set replica, and each role a scaling group."""

from gangop.api import crds, names
from gangop.api.schema import Json
from gangop.manifests.converting import cliques, lws_groups, schedulers, shapes, topology
from gangop.manifests.converting.draft import Draft, PodLabels
from gangop.manifests.converting.lws_groups import EXCLUSIVE, GROUP_INDEX, Groups
from gangop.manifests.converting.shapes import TEXT, choice, count, fields
from gangop.manifests.documents import Path, dig

GROUP = "disaggregatedset.x-k8s.io"
KIND, SCALER = "DisaggregatedSet", "DisaggregatedSetRoleScaler"
_MOVED = {f"{GROUP}/slice": names.SET_REPLICA, GROUP_INDEX: names.GROUP_REPLICA}
# These tell the same pods apart by other values, which will do for a pod that reads its own.
_ALIKE = {f"{lws_groups.PREFIX}name": names.SCALING_GROUP}
_ROLE = fields(
    "name",
    "spec",
    name=TEXT,
    scaling=fields(mode=choice("Static", "External")),
    metadata=shapes.METADATA,
    spec=lws_groups.SPEC,
)
_SPEC = fields(
    "roles",
    roles=shapes.named_list(_ROLE),
    slices=count(1, least=1) | {"maximum": 100},
    placementPolicy=fields(
        type=choice("None", "ExclusiveSlice", "ExclusiveTopology"), topology=TEXT
    ),
)


def convert(draft: Draft) -> bool:
    """Returns whether it had a shape that can be converted."""
    if not shapes.is_sound(draft, _SPEC):
        return False
    old = draft.body["spec"]
    schedulers.leave_groups(draft, draft.body["metadata"], ("metadata",))
    roles = [
        Groups(role["spec"], ("spec", "roles", index, "spec"), role["name"])
        for index, role in enumerate(old["roles"])
    ]
    made, groups, inner = list[Json](), list[Json](), list[topology.Exclusive]()
    for index, (source, role) in enumerate(zip(old["roles"], roles, strict=True)):
        groups.append(_group(draft, source, role))
        draft.origins["spec", "template", "podCliqueScalingGroups", index] = role.path
        inner += _role_metadata(draft, source, groups[-1], (*role.path[:-1], "metadata"))
        made += _cliques(draft, role, len(made), old["slices"])
    template = schedulers.for_kai(draft, made)
    topology.constrain(draft, schedulers.chosen(made), _placement(draft, old, template), inner)
    # Whatever the sizes, as this cannot be changed when a group grows.
    if any(role.spec["startupPolicy"] == "LeaderReady" for role in roles):
        template["cliqueStartupType"] = "CliqueStartupTypeExplicit"
    template |= {"podCliqueScalingGroups": groups, "cliques": made}
    budget = _budget(draft, roles)
    _keep_hosts(draft, roles, old["slices"], budget["maxSurge"])
    strategy = {"type": "Coherent", **budget}
    draft.become_set({"replicas": old["slices"], "updateStrategy": strategy, "template": template})
    return True


def _group(draft: Draft, source: Json, role: Groups) -> Json:
    if dig(source, "scaling", "mode") == "External":
        # That is what its scaler starts with.
        role.spec["replicas"] = 1
        target = crds.SCALING_GROUP.name, names.join(draft.name, 0, role.role)
        draft.scale_targets[SCALER, names.join(draft.name, role.role)] = target
        words = f"The role starts with 1 replica, and its scale target is the {' '.join(target)}."
        draft.note((*role.path[:-1], "scaling"), words)
    group = {"name": role.role, "cliqueNames": role.clique_names, "replicas": role.spec["replicas"]}
    return group | ({"onMemberLoss": "RestartGang"} if role.restart_whole else {})


def _role_metadata(draft: Draft, source: Json, group: Json, path: Path) -> list[topology.Exclusive]:
    meta = source.get("metadata", {})
    label = meta.get("annotations", {}).pop(EXCLUSIVE, None)
    lws_groups.drop_own_marks(draft, meta, path)
    schedulers.move_to_set(draft, meta, path, "LeaderWorkerSets")
    loss = "Other roles and other workloads may use a replica's domain too."
    at = (*path, "annotations", EXCLUSIVE)
    return [topology.Exclusive(group, label, at, loss)] if label else []


def _cliques(draft: Draft, role: Groups, first: int, slices: int) -> list[Json]:
    leader, *workers = made = lws_groups.to_cliques(draft, role, first, _MOVED | _ALIKE)
    kept = {f"{GROUP}/name": draft.name, f"{GROUP}/role": str(role.role)}
    cliques.mark(leader, "labels", kept | {f"{lws_groups.PREFIX}worker-index": "0"})
    for clique in workers:
        cliques.mark(clique, "labels", kept)
        if role.spec["startupPolicy"] == "LeaderReady":
            clique["spec"] = {"startsAfter": [leader["name"]], **clique["spec"]}
    draft.pod_labels += (PodLabels(clique["labels"], _MOVED) for clique in made)
    for index in range(slices):
        app = "app", names.join(draft.name, index, role.role)
        draft.equivalents[app] = kept | {names.SET_REPLICA: str(index)}
    return made


def _placement(draft: Draft, old: Json, template: Json) -> topology.Exclusive | None:
    policy, path = old.get("placementPolicy", {"type": "None"}), ("spec", "placementPolicy")
    if policy["type"] == "None":
        return None
    if not policy.get("topology"):
        draft.fail((*path, "topology"), f"is required with {policy['type']}: add a node label.")
        return None
    loss = "The slices of other sets may use a slice's domain too."
    is_exact = policy["type"] == "ExclusiveSlice"
    return topology.Exclusive(template, policy["topology"], path, None if is_exact else loss)


def _budget(draft: Draft, roles: list[Groups]) -> Json:
    """With no budget, or one that rounds to nothing, a role surges by one group."""
    budgets = []
    for role in roles:
        is_given = dig(role.spec, *lws_groups.ROLLING) is not None
        down = role.rolling.get("maxUnavailable", int(is_given))
        surge, replicas = role.rolling.get("maxSurge", 0), max(role.spec["replicas"], 1)
        if not lws_groups.scaled(down, replicas, up=False):
            down, surge = 0, surge if lws_groups.scaled(surge, replicas, up=True) else 1
        budgets.append({"maxUnavailable": down, "maxSurge": surge})
        path = (*role.path, *lws_groups.ROLLING)
        draft.origins.setdefault(("spec", "updateStrategy"), path)
        if role.rolling.get("partition"):
            draft.fail((*path, "partition"), f"cannot be set in a {KIND}: remove it.")
        if budgets[-1] != budgets[0]:
            draft.warn(path, f"gives way to that of {roles[0].role}, as a set has one budget.")
    return budgets[0]


def _keep_hosts(draft: Draft, roles: list[Groups], slices: int, surge: int | str) -> None:
    derived = ""
    for role in roles:
        most = draft.settings.most_replicas.get((SCALER, names.join(draft.name, role.role)), 0)
        most = max(most, role.spec["replicas"])
        most += lws_groups.scaled(surge, most, up=True)
        if lws_groups.keep_derived_hosts(draft, role, slices, most):
            derived += (
                f"In {role.role}, Services keep LWS_LEADER_ADDRESS and the hosts derived from it "
                f"working for <j> below {most} in these slices: to scale further, "
                "convert again with more. "
            )
        elif role.size > 1:
            derived += f"In {role.role}, hosts derived from LWS_LEADER_ADDRESS do not exist. "
    draft.warn_of_names(
        f"The hostnames become {draft.name}-<slice>-<role>-<j>-<role>-leader-0 and "
        f"-worker-<n-1>, under the Service {draft.name}-<slice>. {derived}There is no Service for "
        "each revision. The labels app, slice and revision, and LeaderWorkerSet's, give way to "
        "gangop's."
    )
