"""`gangop check` with no cluster."""

import hashlib
import json
import socket
import subprocess
import sys

import pytest

from gangop.check.world import LOAD, STORAGE, World, key_of
from gangop.kube import client
from gangop.manifests import rules, validation
from gangop.manifests.documents import walk
from gangop.planning.model.waits import Wait
from gangop.planning.spec.problems import Problem
from gangop.sandbox.nodes import RACK, rack
from tests.builders import (
    NAMING,
    clique,
    clique_set,
    compute_domain,
    gang,
    group,
    packed,
    pod_spec,
    segmented,
    strategy,
    topology_binding,
    twelve_plus_six,
)
from tests.commands import ROOT, check, fits, gangop, in_memory, said, text_of
from tests.rule_builders import HOST, ephemeral, near, storage_class, term, volume

CLIQUE = "spec.template.cliques[0]"


def one(**fields):
    return clique_set("s", clique("a", **fields))


# One for each CEL rule, by the field that is blamed. e2e/ shows them to the real server.
AGAINST_RULES = [
    ("metadata.name", clique_set("1s", clique("a"))),
    (f"{CLIQUE}.name", clique_set("s" * 57, clique("a", 11))),
    (f"{CLIQUE}.name", clique_set("s", clique("a.b"))),
    ("cliqueNames[1]", clique_set("s", clique("a"), groups=[group("g", ["a", "typo"])])),
    (f"{CLIQUE}.spec.minAvailable", one(replicas=2, minimum=3)),
    ("minReplicas", one(spec={"autoScalingConfig": {"minReplicas": 3, "maxReplicas": 2}})),
    ("terminationDelay", clique_set("s", clique("a"), terminationDelay="0s")),
    ("maxSurge", clique_set("s", clique("a"), spec=strategy(maxSurge="101%"))),
    ("maxUnavailable", clique_set("s", clique("a"), spec=strategy(maxUnavailable="0%"))),
    (f"{CLIQUE}.gpuShare", one(gpuShare={"fraction": 0.5}, devices={"gpu": {}})),
    (f"{CLIQUE}.gpuShare", one(gpuShare={})),
    ("gpuShare.fraction", one(gpuShare={"fraction": 1.5})),
    ("gpuShare.memory", one(gpuShare={"memory": "lots"})),
    (f"{CLIQUE}.devices", one(devices={"gpu": {"count": 17}, "nic": {}})),
    ("timeout", clique_set("s", clique("a"), deviceReadiness={"timeout": "11m"})),
    ("spec.levels", topology_binding("t", rack="a", block="a")),
]
WITHIN_RULES = [
    clique_set("s" * 57, clique("a", 10)),
    one(replicas=0, minimum=3, labels=None),
    one(devices={"gpu": {"count": 16}, "nic": {}}),
    one(gpuShare={"fraction": 1}),
    clique_set("s", clique("a"), spec=strategy(maxUnavailable=0, maxSurge="1%")),
    clique_set("s", clique("a"), deviceReadiness={"timeout": "600s"}),
]


def test_each_cel_rule_is_restated_and_tried():
    schemas = map(validation.crd_schema, ("PodCliqueSet", "ClusterTopologyBinding"))
    nodes = (each for schema in schemas for _, each in walk(schema) if isinstance(each, dict))
    written = sorted({(r["message"], r["rule"]) for n in nodes for r in rules.on_creation(n)})
    starts = [[s for s in rules.RULES if message.startswith(s)] for message, _ in written]
    assert sorted(starts) == [[start] for start in sorted(rules.RULES)]
    digest = hashlib.sha256(json.dumps([rule for _, rule in written]).encode()).hexdigest()
    assert digest[:12] == "476b3843730e", "A CEL rule has changed: restate it in manifests/rules.py"
    told = [said(check(body)[1], "error") for _, body in AGAINST_RULES]
    for (field, _), words in zip(AGAINST_RULES, told, strict=True):
        assert f"{field}: " in words
    assert all(any(start in words for words in told) for start in rules.RULES)
    assert [check(body)[0] for body in WITHIN_RULES] == [0] * len(WITHIN_RULES)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("replicas: 2", 'replicas: "2"', "spec.replicas: must be a whole number"),
        ("replicas: 2", "min_available: 2", "Did you mean minAvailable?"),
        ("image:", "imagee:", "containers[0].imagee: is not a known field. Did you mean image?"),
        ("gpu: 4", "gpu: four", "limits[nvidia.com/gpu]: must be a quantity"),
        ("- infinity", "- 3600", "command[1]: must be a string, not 3600. Put it in quotes."),
        ("restartPolicy: Always", "nodeName: a", "podSpec.nodeName: cannot be set"),
        ("kind: ComputeDomain", "kind: computedomain", "kind: is not read"),
        ("gangop.io/v1alpha1", "gangop.com/v1alpha1", "apiVersion: is not read"),
        ("gangop.io/v1alpha1", "grove.io/v1alpha1", "gangop convert"),
    ],
)
def test_an_error_has_its_file_line_and_field(tmp_path, old, new, words):
    text = text_of(compute_domain("d", 0), gang("s", 2, pod={"restartPolicy": "Always"}))
    (tmp_path / "s.yaml").write_text(text.replace(old, new))
    done = gangop("check", "-f", tmp_path)
    line = text[: text.index(old)].count("\n") + 1
    assert done.exit_code == 1
    assert done.stderr.startswith(f"{tmp_path}/s.yaml:{line}: error: ")
    assert words in done.stderr


def test_it_prints_the_gangs_and_says_that_it_asked_no_cluster():
    done = gangop("check", "-f", ROOT / "examples/nvl72.yaml")
    rows = [line.split()[:4] for line in done.stdout.splitlines()[2:5]]
    assert rows[:2] == [["nvl72-0", "base", "12", "12"], ["nvl72-0-prefill-2", "scaled", "3", "3"]]
    assert (done.exit_code, "No cluster was asked" in done.stderr) == (0, True)
    named = gangop("check", "-f", ROOT / "examples/nvl72.yaml", "--context", "absent")
    assert (named.exit_code, named.stdout) == (1, "")


def test_a_cluster_that_is_down_gets_a_note(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "TRIES", 1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        server = {"server": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": server}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        done = gangop("check", "-f", "-", given=text_of(one()), kubeconfig=tmp_path / "config")
    assert (done.exit_code, "No answer from the API server" in done.stderr) == (0, True)


def test_segments_must_each_fit_in_a_rack():
    racks = [*rack("a", 7), *rack("b", 5), *rack("c", 3)]
    code, report = check(segmented("s", 12), *racks, *rack("d", 3))
    assert (code, fits(report)) == (1, ["Never"])
    assert said(report, "error").startswith(f"{CLIQUE}.topologyConstraint.segments.pack: ")
    assert "needs 3 segments of 4 pods" in said(report, "error")
    assert check(segmented("s", 12), *racks, *rack("d", 4))[0] == 0
    assert f"{CLIQUE}.topologyConstraint.segments.size" in said(
        check(segmented("s", 6))[1], "error"
    )


def test_the_examples_pass():
    examples = ROOT / "examples"
    done = gangop("check", "--offline", "-f", examples, "-f", examples / "devices")
    assert (done.exit_code, "warning" in done.stderr) == (0, False), done.stderr


def test_a_quorum_out_of_reach():
    code, report = check(compute_domain("rack", 19), twelve_plus_six())
    assert code == 1
    assert "needs 19 nodes, but only 18 pods claim it" in said(report, "error")
    assert "ComputeDomainFull" in said(
        check(compute_domain("rack", 15), twelve_plus_six())[1], "error"
    )
    flags = ["--compute-domain-mode", "NonBlocking"]
    assert check(compute_domain("rack", 19), twelve_plus_six(), flags=flags)[0] == 0
    # Two sets can make up one quorum.
    assert check(compute_domain("rack", 36), twelve_plus_six("a"), twelve_plus_six("b"))[0] == 0
    code, report = check(twelve_plus_six())
    assert (code, "rack-channel" in said(report, "warning")) == (0, True)


def test_start_order():
    cliques = (clique(a, spec={"startsAfter": [b]}) for a, b in ("ab", "ba"))
    code, report = check(clique_set("s", *cliques, cliqueStartupType="CliqueStartupTypeExplicit"))
    assert (code, "makes a cycle" in said(report, "error")) == (1, True)
    ignored = clique_set("s", clique("a"), clique("b", spec={"startsAfter": ["a"]}))
    assert "startsAfter: None: is ignored" in said(check(ignored)[1], "warning")


def test_a_gang_larger_than_any_rack():
    site = [topology_binding("site", rack=RACK), *rack("a", 3), *rack("b", 4)]
    code, report = check(gang("s", 5, **packed("rack", topology="site")), *site)
    assert (code, fits(report)) == (1, ["Never"])
    assert "pack.required: InsufficientCapacity" in said(report, "error")
    assert "in one rack domain; the best has 4" in said(report, "error")
    fitting = gang("s", 4, **packed("rack", topology="site"))
    assert fits(check(fitting, *site)[1]) == ["WhenEmpty"]
    site[-1]["spec"] = {"unschedulable": True}
    code, report = check(fitting, *site)
    assert (code, fits(report), "1 cordoned" in said(report, "warning")) == (3, ["NotNow"], True)
    assert check(gang("s", 1, **packed("rack")))[0] == 1
    assert check(gang("s", 1, **packed("rack", topology="elsewhere")))[0] == 0


def test_sets_compete_and_surplus_only_warns():
    assert fits(check(gang("b", 2), gang("a", 2), *rack("r", 3))[1]) == ["WhenEmpty", "NotNow"]
    code, report = check(gang("a", 5, 2), *rack("r", 3))
    assert (code, "2 surplus pods" in said(report, "warning")) == (0, True)


def test_scaled_gangs_with_domains_of_their_own_wait_with_their_base():
    groups = [group("g", ["w"], 2, computeDomain={})]
    nodes = [node | {"spec": {"unschedulable": True}} for node in rack("r", 4)]
    code, report = check(gang("s", 2, groups=groups), *nodes)
    assert (code, fits(report)) == (3, ["NotNow", "NotNow"]), report
    assert "Unsatisfiable" not in json.dumps(report)


def test_what_it_cannot_tell_is_unknown():
    for body in (
        gang("s", 9, spec={"admission": "Optimistic"}),
        one(devices={"gpu": {}}),
        one(gpuShare={"fraction": 0.5}),
        one(pod=pod_spec(schedulerName="volcano")),
        one(replicas=6000),
    ):
        code, report = check(body, *rack("r", 1))
        assert (code, fits(report)) == (0, ["Unknown"]), report
        assert any("line" in each for each in report["findings"]), report


def test_help_loads_nothing_heavy():
    code = "import sys, gangop.cli.main; print({'yaml', 'pydantic', 'aiohttp'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT) == b"set()\n"


def test_sets_on_one_line_of_json_each_get_their_findings():
    sets = [gang(name, 1, **packed("nowhere")) for name in "ab"]
    sets += [gang("a", 1, **packed("nowhere"))]
    sets[2]["metadata"]["namespace"] = "other"
    for each in sets:
        each["spec"]["suspend"] = True
    done = gangop("check", "--offline", "-f", "-", given=json.dumps(sets))
    notes = [line for line in done.stderr.splitlines() if "once resumed" in line]
    assert [line.rpartition("(")[2] for line in notes] == [
        f"PodCliqueSet {name})" for name in ("a", "b", "other/a")
    ]


@pytest.mark.parametrize("kind", NAMING)
def test_a_set_whose_named_claim_is_missing_does_not_fit(monkeypatch, kind):
    api, wanted = in_memory(monkeypatch), gang("s", 1, pod=NAMING[kind])
    node = api.create("nodes", rack("r", 1)[0])

    async def survey(*_):
        return World({("Node", "", "r-node-0"): node}, frozenset({"Node", *LOAD}))

    monkeypatch.setattr("gangop.check.checker.survey", survey)
    code, report = check(wanted)
    assert (code, fits(report)) == (1, ["Never"])
    assert f"There is no {kind} mine in the namespace default" in said(report, "error")
    version = "v1" if "Volume" in kind else "resource.k8s.io/v1"
    claim = {"apiVersion": version, "kind": kind, "metadata": {"name": "mine"}, "spec": {}}
    assert "There is no" not in said(check(wanted, claim)[1], "error")
    api.create(f"{kind.lower()}s", claim, "default")
    assert "There is no" not in said(check(wanted)[1], "error")


def test_local_volumes_count_only_where_all_storage_was_seen(monkeypatch):
    api, wanted = in_memory(monkeypatch), gang("s", 2, pod=ephemeral("local"))
    made = [*rack("r", 2), storage_class("local"), volume("v", "local", {HOST: "r-node-0"})]
    objects = {key_of(b["kind"], b): b | api.create("others", b) for b in made}
    seen = {"Node", *LOAD, *STORAGE}

    async def survey(*_):
        return World(objects, frozenset(seen), frozenset(seen))

    monkeypatch.setattr("gangop.check.checker.survey", survey)
    assert "1 short of volumes" in said(check(wanted)[1], "warning")
    assert fits(check(gang("s", 1, pod=ephemeral("local")))[1]) == ["Now"]
    mistaken = gang("s", 1, pod=ephemeral("typo"))
    assert "StorageClass typo, which does not exist" in said(check(mistaken)[1], "error")
    assert fits(check(mistaken, storage_class("typo"))[1]) == ["Now"]
    seen.remove("PersistentVolume")
    assert "its fit leaves those out" in said(check(wanted)[1], "note")


def test_affinity_to_pods_that_may_yet_come_is_no_error():
    _, report = check(*rack("r", 1), gang("s", 1, pod=near(term("db"))))
    assert not said(report, "error")
    assert "no such pod" in said(report, "warning")


def sharing(**entry):
    entries = [{"name": "t", "scope": "AllReplicas", **entry}]
    return clique_set("s", clique("a"), clique("b", resourceSharing=entries))


SHARED = "spec.template.cliques[1].resourceSharing[0].name"


@pytest.mark.parametrize(
    ("bodies", "severity", "field"),
    [
        ([one(pod=pod_spec(nodeName="a"))], "error", f"{CLIQUE}.spec.podSpec.nodeName"),
        ([gang("s", 1, spec=strategy(rollbackTo="s-1"))], "error", "rollbackTo"),
        ([gang("s", 1, **packed("row"))], "error", "pack.required"),
        ([gang("s", 3, **packed("nvlink")), *rack("r", 2)], "error", "pack.required"),
        ([twelve_plus_six(prefill=2)], "error", "resourceClaimTemplateName"),
        (
            [twelve_plus_six(prefill=2), compute_domain("rack", 19)],
            "error",
            "resourceClaimTemplateName",
        ),
        ([sharing()], "error", SHARED),
        ([sharing(namespace="other")], "warning", SHARED),
    ],
)
def test_rewording_the_messages_changes_no_finding(monkeypatch, bodies, severity, field):
    async def survey(*_):
        """Of a user who may list claim templates only in the set's own namespace."""
        return World(seen_nearby=frozenset({"ResourceClaimTemplate", "ComputeDomain"}))

    def diagnosis():
        code, report = check(*bodies)
        messages = [each.pop("message") for each in report["findings"]]
        return (code, report), messages

    in_memory(monkeypatch)
    monkeypatch.setattr("gangop.check.checker.survey", survey)
    before, _ = diagnosis()
    (found,) = (each for each in before[1]["findings"] if each["severity"] != "note")
    assert (found["severity"], found["field"].endswith(field)) == (severity, True), found
    wait, problem = Wait.__new__, Problem.__new__
    monkeypatch.setattr(Wait, "__new__", lambda c, why, _, *rest: wait(c, why, "Hush.", *rest))
    monkeypatch.setattr(Problem, "__new__", lambda c, _, *rest: problem(c, "Hush.", *rest))
    after, messages = diagnosis()
    assert any(message.endswith("Hush.") for message in messages)
    assert after == before


RANKED = pod_spec(containers=[{"name": "main", "image": "i", "args": ["$(GANGOP_RANK)"]}])


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (clique_set("s", clique("a"), clique("b")), "a, b"),
        (clique_set("s", clique("a", 2, pod=RANKED), clique("b", 2)), "b"),
        (one(), None),
        (one(replicas=2, pod=RANKED), None),
        (one(replicas=2, onMemberLoss="RestartGang"), None),
        (one(replicas=2, onMemberLoss="ReplacePod"), None),
        (clique_set("s", clique("a", 2), groups=[group("g", ["a"])]), None),
        (clique_set("s", clique("a", 2), spec=strategy(type="OnDelete")), None),
    ],
)
def test_pods_that_roll_one_by_one_get_a_note(body, named):
    code, report = check(body)
    notes = said(report, "note")
    assert f"The pods of {named} roll one by one" in notes if named else "one by one" not in notes
    assert (code, said(report, "warning")) == (0, "")
