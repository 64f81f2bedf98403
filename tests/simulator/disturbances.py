"""What users and hardware do to a running schedule. Each takes the stage and the name of a set."""

from tests.builders import clique, group, is_ready, version_of
from tests.simulator import sets
from tests.simulator.api import copy, key, uid
from tests.simulator.history import is_member, owner_of

_CHILDREN = ("podgangs", "podgangs", "services", "podcliques", "controllerrevisions")


def _any(stage, things):
    things = list(things)
    return [stage.rng.choice(things)] if things else []


def _pod_specs(manifest):
    return [each["spec"]["podSpec"] for each in manifest["spec"]["template"]["cliques"]]


def delete_set(stage, name):
    stage.world.delete("podcliquesets", name)
    del stage.manifests[name]


def recreate_set(stage, name):
    delete_set(stage, name)
    stage.create(name)


def roll(stage, name):
    """With only three versions, some edits go back to an earlier one."""
    specs = _pod_specs(stage.manifests[name])
    before = version_of({"spec": specs[0]})
    stage.rules.outdate(uid(stage.stored(name)), before)
    after = stage.rng.choice([each for each in "123" if each != before])
    for spec in specs:
        spec["containers"][0]["image"] = f"model:{after}"
    stage.apply(name)


def pause(stage, name):
    strategy = stage.manifests[name]["spec"].setdefault("updateStrategy", {})
    strategy["paused"] = not strategy.get("paused")
    stage.apply(name)


def reword(stage, name):
    """An equivalent edit."""
    for spec in _pod_specs(stage.manifests[name]):
        limits = spec["containers"][0].get("resources", {}).get("limits", {})
        limits |= {resource: str(amount) for resource, amount in limits.items()}
    stage.manifests[name]["spec"]["template"].setdefault("recovery", {})["terminationWait"] = "50s"
    stage.apply(name)


def invalidate(stage, name):
    """The next edit, or the end of the faults, makes it valid again."""
    manifest = copy(stage.manifests[name])
    _pod_specs(manifest)[0]["nodeName"] = "n0"
    stage.world.apply(manifest)


def _rescale(stage, name, before, after):
    if after < before or stage.theme is sets.training:
        stage.rules.excuse(uid(stage.stored(name)))
    if stage.has_domains:
        stage.resized.add(name)


def scale_set(stage, name):
    spec = stage.manifests[name]["spec"]
    before, spec["replicas"] = (
        spec["replicas"],
        stage.rng.choice([0, 1, 2, 3 if stage.theme is sets.fleet else 2]),
    )
    if stage.theme in (sets.in_domain, sets.training):
        spec["replicas"] = max(spec["replicas"], 1)
    _rescale(stage, name, before, spec["replicas"])
    stage.apply(name)


def scale_child(stage, name):
    plural = stage.rng.choice(["podcliques", "podcliquescalinggroups"])
    mine = (h for h in stage.api.all(plural) if owner_of(h) == uid(stage.stored(name)))
    for handle in _any(stage, mine) if stage.theme is not sets.in_domain else ():
        least = handle["spec"]["minAvailable"]
        replicas = stage.rng.choice([least, least + 1, 3, 0 if stage.theme is sets.serving else 3])
        # Waking or idling a part changes the minimum, and so the ranks.
        _rescale(stage, name, handle["spec"]["replicas"] or 99, replicas)
        stage.api.change(plural, handle, {"spec": {"replicas": replicas}})


def reshape(stage, name):
    """Adds or removes a clique or a group, or changes a minimum."""
    if stage.theme not in (sets.serving, sets.fleet, sets.contending, sets.managed):
        return
    template, rng = stage.manifests[name]["spec"]["template"], stage.rng
    cliques, groups = template["cliques"], template.setdefault("podCliqueScalingGroups", [])
    new, choice = rng.choice("xyz"), rng.random()
    if choice < 0.15:
        cliques[0]["spec"]["minAvailable"] = rng.randint(1, cliques[0]["spec"]["replicas"])
    elif choice < 0.3 and groups:
        groups[0]["minAvailable"] = rng.randint(1, groups[0]["replicas"])
    elif any(each["name"] == new for each in cliques):
        cliques[:] = [each for each in cliques if each["name"] != new]
        for each in groups:
            each["cliqueNames"] = [member for member in each["cliqueNames"] if member != new]
        groups[:] = [each for each in groups if each["cliqueNames"]]
    else:
        cliques.append(clique(new, pod=copy(cliques[0]["spec"]["podSpec"])))
        # A clique cannot change its group, so its name says where it goes.
        if new == "x":
            groups.append(group("h", [new]))
        elif new == "y" and groups and groups[0]["name"] == "g":
            groups[0]["cliqueNames"].append(new)
    _rescale(stage, name, 1, 0)
    stage.apply(name)


def stage_rollout(stage, name):
    strategy = stage.manifests[name]["spec"].setdefault("updateStrategy", {})
    strategy |= {"partition": stage.rng.randint(0, 2), "minReadySeconds": stage.rng.choice([0, 5])}
    roll(stage, name)


def suspend(stage, name):
    stage.suspend(name, not stage.manifests[name]["spec"].get("suspend"))


def delete_child(stage, _):
    plural = stage.rng.choice(_CHILDREN)
    for child in _any(stage, stage.api.all(plural)):
        stage.api.delete(plural, child)


def delete_pod(stage, _):
    for pod in _any(stage, stage.api.all("pods")):
        stage.api.delete("pods", pod, stage.rng.choice([None, None, 0]))


def end_pod(stage, _):
    for pod in _any(stage, (pod for pod in stage.world.pods() if "nodeName" in pod["spec"])):
        succeeds = stage.theme is sets.training and is_ready(pod) and stage.rng.random() < 0.7
        stage.finish(pod, "Succeeded" if succeeds else "Failed")


def remove_node(stage, _):
    for node in _any(stage, stage.api.all("nodes")):
        stage.api.delete("nodes", node)
        for each in stage.api.all("resourceslices"):
            if each["spec"].get("nodeName") == key(node)[1]:
                stage.api.delete("resourceslices", each)


def replace_node(stage, name):
    """A new machine takes a name that is free, or that has only just become so."""
    remove_node(stage, name)
    free = (f"n{k}" for k in range(4) if not stage.api.get("nodes", "", f"n{k}"))
    for each in _any(stage, free):
        stage.add_node(each)


def refuse_pod(stage, name):
    stage.refuse_pod(name)


def cordon(stage, _):
    nodes = _any(stage, stage.api.all("nodes"))
    for node in nodes:
        stage.api.change("nodes", node, {"spec": {"unschedulable": True}})
        for owner in stage.api.all("podcliquesets"):
            if "disruptionBudget" in owner["spec"]:
                stage.rules.excuse(uid(owner))
    return nodes


def silence_node(stage, name):
    """Its pods are evicted, and stay in Terminating."""
    for node in cordon(stage, name):
        stage.world.controllers.silent.add(key(node)[1])
        for pod in stage.api.all("pods"):
            if pod["spec"].get("nodeName") == key(node)[1] and is_member(pod):
                stage.api.delete("pods", pod)


def refuse_on_node(stage, _):
    stage.world.controllers.refusing.update(key(n)[1] for n in _any(stage, stage.api.all("nodes")))


def crash(stage, _):
    stage.world.link.crashed.set()


def strike_feature(stage, name):
    """The fault that is peculiar to the theme."""
    if stage.fabric:
        stage.fabric.failures += 1
    elif stage.theme is sets.in_domain:
        stage.resized.add(name)
        stage.replace_domain(name)
    elif stage.shares:
        for each in _any(stage, stage.api.all("gpureservations")):
            for owner in stage.api.all("podcliquesets"):
                stage.rules.excuse(uid(owner))
            stage.api.delete("gpureservations", each)
    else:
        end_pod(stage, name)


def restart_scheduler(stage, _):
    stage.world.controllers.scheduler.restart()
    stage.world.controllers.wake()


def add_neighbour(stage, _):
    stage.crowd.add_any()


def scale_neighbour(stage, _):
    for each in _any(stage, stage.crowd.workloads):
        each.scale(stage.rng.randint(0, 4))


def add_node(stage, _):
    stage.add_node(f"late{stage.api.version}")


AMONG_OTHERS = (
    *(roll, roll, end_pod, delete_pod, delete_pod, crash, crash, restart_scheduler),
    *(restart_scheduler, add_neighbour, add_neighbour, add_neighbour, scale_neighbour, add_node),
    *(remove_node, cordon, silence_node, suspend, recreate_set, scale_child, delete_child),
)
ALL = (
    *(delete_set, recreate_set, roll, roll, roll, pause, reword, invalidate, suspend),
    *(scale_set, scale_child, scale_child, delete_child, delete_pod, delete_pod, end_pod),
    *(remove_node, cordon, silence_node, refuse_on_node, refuse_on_node, crash, strike_feature),
    *(replace_node, refuse_pod, reshape, reshape, reshape, stage_rollout),
)


def disturb(stage):
    crowded = stage.theme in (sets.contending, sets.sharing)
    name = stage.rng.choice("st" if crowded else "sssssssst")
    if name in stage.manifests:
        act = stage.rng.choice(AMONG_OTHERS if stage.crowd else ALL)
        stage.say(f"{act.__name__} {name}")
        act(stage, name)
    else:
        stage.create(name)
