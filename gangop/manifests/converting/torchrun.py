"""The port and the variables that the Training Operator gives the pods of a PyTorchJob."""

from collections.abc import Mapping

from gangop.api.schema import Json
from gangop.manifests.converting import cliques
from gangop.manifests.converting.draft import Draft
from gangop.manifests.converting.shapes import ANY, FLAG, TEXT, count, fields, list_of
from gangop.manifests.documents import Path, entries

CONTAINER = "pytorch"
_PORT = {"name": "pytorchjob-port", "containerPort": 23456}
_OPTIONS = {
    "maxRestarts": "PET_MAX_RESTARTS",
    "nProcPerNode": "PET_NPROC_PER_NODE",
    "rdzvId": "PET_RDZV_ID",
}
ELASTIC_POLICY = fields(
    minReplicas=count(least=1),
    maxReplicas=count(least=1),
    rdzvBackend=TEXT | {"default": "c10d"},
    rdzvPort=count(),
    rdzvHost=TEXT,
    rdzvId=TEXT,
    rdzvConf=list_of(fields("key", key=TEXT, value=TEXT | {"default": ""})),
    standalone=FLAG,
    nProcPerNode=count(least=1),
    maxRestarts=count(),
    metrics=list_of(ANY),
)


def main_container(pod: Json) -> Json | None:
    return next((each for each in pod["containers"] if each["name"] == CONTAINER), None)


def service_ports(pod: Json) -> list[Json]:
    named = (each for _, each in entries(main_container(pod), "ports") if each.get("name"))
    return [{"name": each["name"], "port": each["containerPort"]} for each in named]


def node_range(elastic: Json, workers: int) -> tuple[int, int]:
    least, most = elastic.get("minReplicas"), elastic.get("maxReplicas")
    return least or most or workers, most or least or workers


def define_variables(
    draft: Draft, spec: Json, made: Mapping[str, Json], paths: Mapping[str, Path]
) -> None:
    """`made` has the cliques by name, and `paths` their roles' places in the source."""
    ports = {name: _open_port(clique["spec"]["podSpec"]) for name, clique in made.items()}
    nodes = sum(clique["spec"]["replicas"] for clique in made.values())
    per_node: str = spec.get("nprocPerNode", "auto")
    variables = {"PYTHONUNBUFFERED": "1", "PET_NPROC_PER_NODE": per_node, "PET_NNODES": str(nodes)}
    if "master" in made:
        master = {"MASTER_ADDR": "$(GANGOP_LEADER_ADDRESS)", "MASTER_PORT": str(ports["master"])}
        processes = int(per_node) if per_node.isdecimal() and len(per_node) < 10 else 1
        variables |= master | {f"PET_{name}": value for name, value in master.items()}
        variables |= dict.fromkeys(("RANK", "PET_NODE_RANK"), "$(GANGOP_RANK)")
        variables["WORLD_SIZE"] = str(nodes * processes)
    if (elastic := spec.get("elasticPolicy")) is not None:
        variables |= _elastic(draft, elastic, made["worker"]["spec"]["replicas"], ports["worker"])
    for name, clique in made.items():
        for index, container in entries(clique["spec"]["podSpec"], "containers"):
            for position, entry in entries(container, "env"):
                if variables.get(entry["name"], entry.get("value")) != entry.get("value"):
                    path = (*paths[name], "template", "spec", "containers", index, "env", position)
                    draft.note(path, "gives way, as it does under the Training Operator.")
            cliques.define(container, variables)


def _open_port(pod: Json) -> int:
    container = main_container(pod) or {}
    ports = container.setdefault("ports", [])
    if all(each.get("name") != _PORT["name"] for each in ports):
        ports.append(dict(_PORT))
    return int(next(each["containerPort"] for each in ports if each.get("name") == _PORT["name"]))


def _elastic(draft: Draft, elastic: Json, workers: int, port: int) -> dict[str, str]:
    # The pod that hosts the rendezvous knows that by its own name.
    host = elastic.get("rdzvHost", f"{draft.name}-0-worker-0.$(GANGOP_HEADLESS_SERVICE)")
    variables = {
        "PET_NNODES": "{}:{}".format(*node_range(elastic, workers)),
        "PET_RDZV_BACKEND": elastic["rdzvBackend"],
        "PET_RDZV_ENDPOINT": f"{host}:{elastic.get('rdzvPort', port)}",
    }
    variables |= {name: str(elastic[key]) for key, name in _OPTIONS.items() if key in elastic}
    if pairs := elastic.get("rdzvConf"):
        variables["PET_RDZV_CONF"] = ",".join(f"{each['key']}={each['value']}" for each in pairs)
    return variables | ({"PET_STANDALONE": "1"} if elastic.get("standalone") else {})
