"""The kubectl verbs that remedies use. e2e/test_remedies.py holds them to the real kubectl."""

import json
import re
import shlex

from gangop.kube.client import MERGE_PATCH, STRATEGIC_PATCH
from tests.builders import condition
from tests.simulator.api import key

READ_ONLY = ("get", "describe", "logs", "events")
_PLURALS = {
    "pcs": "podcliquesets",
    "pclq": "podcliques",
    "pcsg": "podcliquescalinggroups",
    "priorityclass": "priorityclasses",
}
_CLUSTER_WIDE = ("nodes", "priorityclasses")
_WITH_VALUE = ("-n", "-p", "-f", "-o", "-l", "-c")


def pipeline(line):
    stages = [[]]
    for word in shlex.split(line):
        stages.append([]) if word == "|" else stages[-1].append(word)
    return stages


def split(words):
    """The verb, the other words, and the flags."""
    words, rest, flags = iter(words), [], {}
    for word in words:
        if word in _WITH_VALUE:
            flags[word] = next(words)
        elif word.startswith("-"):
            name, _, value = word.partition("=")
            flags[name] = value
        else:
            rest.append(word)
    return rest[0], rest[1:], flags


def targets(words):
    """The objects that a command names, each as its plural, namespace and name."""
    verb, rest, flags = split(words)
    if verb in ("cordon", "uncordon"):
        rest = ["node", *rest]
    if verb == "taint":
        rest = rest[:-1]
    if not rest:
        return []
    pairs = [w.split("/") for w in rest] if "/" in rest[0] else [(rest[0], n) for n in rest[1:]]
    named = [(_PLURALS.get(kind, f"{kind}s"), name) for kind, name in pairs]
    return [(p, "" if p in _CLUSTER_WIDE else flags["-n"], name) for p, name in named]


def run(shell, words, given):
    """Returns what it prints for the next command of a pipeline."""
    (verb, rest, flags), api = split(words), shell.api
    if "-f" in flags:
        assert (verb, "--force" in flags) in (("create", False), ("replace", True))
        return _create(shell, json.loads(given), flags["-n"], replaces=verb == "replace")
    for plural, namespace, name in targets(words):
        if verb == "create":
            fields = {"value": int(flags["--value"])} if "--value" in flags else {}
            api.create(plural, {"metadata": {"name": name}, **fields}, namespace)
            continue
        old = api.get(plural, namespace, name)
        assert old, f"There is no {plural} {name}"
        if verb == "get":
            return json.dumps(old)
        if verb == "delete":
            _delete(shell, plural, old, waits=flags.get("--wait") != "false")
        elif verb == "wait":
            _wait(shell, plural, old, flags["--for"].removeprefix("condition="))
        else:
            path = f"/apis/{'gangop.io' if plural.startswith('podcl') else 'any'}/v1"
            path += f"/namespaces/{namespace}" if namespace else ""
            kind = STRATEGIC_PATCH if verb == "patch" and "--type" not in flags else MERGE_PATCH
            api.request(
                "PATCH", f"{path}/{plural}/{name}", _patch(verb, rest, flags, old), {}, kind
            )
    return None


def _patch(verb, rest, flags, old):
    match verb:
        case "cordon" | "uncordon":
            return {"spec": {"unschedulable": verb == "cordon" or None}}
        case "scale":
            return {"spec": {"replicas": int(flags["--replicas"])}}
        case "patch":
            assert flags.get("--type", "merge") == "merge"
            return json.loads(flags["-p"])
        case "taint":
            pair, effect = rest[-1].removesuffix("-").split(":")
            name, _, value = pair.partition("=")
            before = old.get("spec", {}).get("taints", [])
            taints = [each for each in before if (each["key"], each["effect"]) != (name, effect)]
            if rest[-1].endswith("-"):
                assert taints != before, "There is no such taint"
            else:
                taints.insert(0, {"key": name, "value": value, "effect": effect})
            return {"spec": {"taints": taints or None}}
    raise AssertionError(f"kubectl {verb} is not known here")


def _create(shell, body, namespace, *, replaces):
    plural = f"{body['kind'].lower()}s"
    if replaces:
        _delete(shell, plural, shell.api.get(plural, *key(body)), waits=True)
    shell.api.create(plural, body, namespace)


def _delete(shell, plural, old, *, waits):
    shell.api.delete(plural, old)
    shell.until(lambda: not (waits and shell.api.get(plural, *key(old))))


def _wait(shell, plural, old, kind):
    def holds():
        new = shell.api.get(plural, *key(old))
        found = condition(new, kind)
        is_current = found.get("observedGeneration") == new["metadata"]["generation"]
        return is_current and found["status"] == "True"

    shell.until(holds, 600)


def form(line):
    """A command line with no names or values: each stage's verb, kind and flags."""
    stages = []
    for program, *words in pipeline(line):
        if program != "kubectl":
            stages.append(program)
            continue
        verb, rest, flags = split(words)
        kind = [] if verb in ("cordon", "uncordon") else [w.split("/")[0] for w in rest[:1]]
        kind = ["pod"] if verb == "logs" and rest and "/" not in rest[0] else kind
        removal = ["-"] if verb == "taint" and rest[-1].endswith("-") else []
        # The set's schema has rules of its own for each field.
        fields = (
            re.findall(r'"(\w+)":', flags["-p"])[-1:] if kind == ["pcs"] and "-p" in flags else []
        )
        stages.append(" ".join([verb, *kind, *sorted(flags.keys() - {"-n"}), *removal, *fields]))
    return " | ".join(stages)
