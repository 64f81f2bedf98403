"""LeaderWorkerSet. Each of its groups becomes a set replica, with a leader and a worker clique."""

import re

from gangop.api import names
from gangop.api.schema import Json
from gangop.manifests.converting import hosts, lws_groups, schedulers, shapes, topology, variables
from gangop.manifests.converting.draft import Draft, Renaming
from gangop.manifests.converting.lws_groups import EXCLUSIVE, GROUP_INDEX, Groups
from gangop.manifests.documents import dig

GROUP = "leaderworkerset.x-k8s.io"
KIND = "LeaderWorkerSet"


def convert(draft: Draft) -> bool:
    """Returns whether it had a shape that can be converted."""
    if not shapes.is_sound(draft, lws_groups.SPEC):
        return False
    meta, groups = draft.body["metadata"], Groups(draft.body["spec"], ("spec",))
    label = meta.get("annotations", {}).pop(EXCLUSIVE, None)
    schedulers.leave_groups(draft, meta, ("metadata",))
    lws_groups.drop_own_marks(draft, meta, ("metadata",))
    cliques = lws_groups.to_cliques(draft, groups, 0, {GROUP_INDEX: names.SET_REPLICA})
    template = schedulers.for_kai(draft, cliques)
    if label:
        loss = "Each replica gets a domain apart from the others, but other workloads may use it."
        wanted = topology.Exclusive(template, label, ("metadata", "annotations", EXCLUSIVE), loss)
        topology.constrain(draft, schedulers.chosen(cliques), wanted)
    # Whatever the size, as this cannot be changed when the group grows.
    if groups.spec["startupPolicy"] == "LeaderReady":
        template["cliqueStartupType"] = "CliqueStartupTypeInOrder"
    if groups.restart_whole:
        template["recovery"] = {"onMemberLoss": "RestartGang"}
    template["cliques"] = cliques
    _keep_hosts(draft, groups)
    strategy = _strategy(draft, groups, cliques)
    draft.become_set({"replicas": groups.spec["replicas"], **strategy, "template": template})
    return True


def _strategy(draft: Draft, groups: Groups, cliques: list[Json]) -> Json:
    uses = [variables.mentioned(each) & variables.LWS.keys() for each in cliques]
    is_one_model = draft.settings.keep_env or all(uses) or "LWS_LEADER_ADDRESS" in uses[-1]
    if not (groups.restart_whole or groups.size == 1 or is_one_model):
        words = (
            "carries over, but a rollout and its partition then count single pods. To roll whole "
            "groups, refer to GANGOP_RANK in each podSpec."
        )
        draft.warn(("spec", lws_groups.TEMPLATE, "restartPolicy"), words)
    draft.origins["spec", "updateStrategy"] = ("spec", *lws_groups.ROLLING)
    budget = {key: value for key, value in groups.rolling.items() if value or key != "partition"}
    if not budget.keys() & {"maxUnavailable", "maxSurge"}:
        # LeaderWorkerSet's default. gangop's own may add a copy, for which no old hostname works.
        budget["maxUnavailable"] = 1
    return {"updateStrategy": budget}


def _keep_hosts(draft: Draft, groups: Groups) -> None:
    name = draft.name
    is_shared = dig(groups.spec, "networkConfig", "subdomainPolicy") != "UniquePerReplica"
    subdomain = re.escape(name) + ("" if is_shared else "-(?P=i)")
    old = rf"{re.escape(name)}-(?P<i>{hosts.INDEX})(?:-(?P<n>{hosts.INDEX}))?\.{subdomain}"

    def new(match: re.Match[str]) -> str | None:
        replica, n = f"{name}-{match['i']}", match["n"]
        if not re.fullmatch(f"[0-9]+|{hosts.VARIABLE}", match["i"]):
            return None  # The new name has it twice, which a format string cannot fill in.
        if n is None:
            return f"{replica}-leader-0.{replica}"
        return f"{replica}-worker-{int(n) - 1}.{replica}" if n.isdigit() and int(n) else None

    draft.hosts.append(Renaming(re.compile(hosts.START + old + hosts.END), new))
    computed = rf"{re.escape(name)}-(?:[0-9]+-)?{hosts.COMPUTED}\.{re.escape(name)}"
    by_variable = rf"({hosts.VARIABLE})(?:-(?:{hosts.INDEX})){{1,2}}\.\1"
    unclear = re.compile(f"{hosts.START}(?:{computed}|{by_variable}){hosts.END}")
    draft.hosts.append(Renaming(unclear, lambda _: None))
    if is_shared and not draft.settings.accepts_new_names:
        hosts.alias(draft, name, {})
    most = max(groups.spec["replicas"], draft.settings.most_replicas.get((KIND, name), 0))
    most += lws_groups.scaled(groups.rolling.get("maxSurge", 0), most, up=True)
    derived = "Hosts that an image derives from LWS_LEADER_ADDRESS do not exist. "
    if lws_groups.keep_derived_hosts(draft, groups, most):
        derived = (
            "Services keep LWS_LEADER_ADDRESS and the hosts derived from it working for "
            f"<i> below {most}: to scale further, convert again with more replicas. "
        )
    draft.warn_of_names(
        f"The pods {name}-<i> and {name}-<i>-<n> get the hostnames {name}-<i>-leader-0 and "
        f"{name}-<i>-worker-<n-1>, under the Service {name}-<i>. {derived * (groups.size > 1)}"
        "The labels and annotations of LeaderWorkerSet and its StatefulSets give way to gangop's."
    )
