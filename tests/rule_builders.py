"""Short ways to write storage objects, and the rules of a podSpec about other pods."""

ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
NO_PROVISIONER = "kubernetes.io/no-provisioner"


def term(app, key=ZONE, **fields):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **fields}


def near(*terms):
    return {"affinity": {"podAffinity": {REQUIRED: list(terms)}}}


def apart(*terms):
    return {"affinity": {"podAntiAffinity": {REQUIRED: list(terms)}}}


def spread(*terms):
    hard = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [hard | each for each in terms]}


def _storage(kind, name, **fields):
    return {"apiVersion": "storage.k8s.io/v1", "kind": kind, "metadata": {"name": name}, **fields}


def storage_class(name, provisioner=NO_PROVISIONER, zones=(), mode="WaitForFirstConsumer"):
    allowed = [{"matchLabelExpressions": [{"key": ZONE, "values": list(zones)}]}] if zones else []
    fields = {"provisioner": provisioner, "volumeBindingMode": mode, "allowedTopologies": allowed}
    return _storage("StorageClass", name, **fields)


def csi_driver(name):
    return _storage("CSIDriver", name, spec={"storageCapacity": True})


def csi_node(node, driver, limit=None, keys=()):
    entry = {"name": driver, "nodeID": node, "topologyKeys": list(keys)}
    entry |= {} if limit is None else {"allocatable": {"count": limit}}
    return _storage("CSINode", node, spec={"drivers": [entry]})


def storage_capacity(name, of, labels, **sizes):
    topology = {"matchLabels": labels}
    return _storage("CSIStorageCapacity", name, storageClassName=of, nodeTopology=topology, **sizes)


def volume(name, of, labels=None, size="1Gi", mode="ReadWriteOnce", driver="disk.example.com"):
    """`labels` are those of the nodes that reach it."""
    spec = {"capacity": {"storage": size}, "accessModes": [mode], "storageClassName": of}
    spec["csi"] = {"driver": driver, "volumeHandle": name}
    if labels:
        reach = [{"key": key, "operator": "In", "values": [value]} for key, value in labels.items()]
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": reach}]}}
    head = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}}
    return head | {"spec": spec, "status": {"phase": "Available"}}


def claim(name, of, size="1Gi", mode="ReadWriteOnce", **fields):
    spec = {"accessModes": [mode], "storageClassName": of, **fields}
    spec["resources"] = {"requests": {"storage": size}}
    head = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}}
    return head | {"spec": spec}


def using(*claims):
    return {"volumes": [{"name": c, "persistentVolumeClaim": {"claimName": c}} for c in claims]}


def ephemeral(of, *sizes):
    templates = ({"spec": claim("", of, size)["spec"]} for size in sizes or ["1Gi"])
    volumes = ({"ephemeral": {"volumeClaimTemplate": each}} for each in templates)
    return {"volumes": [each | {"name": f"v{index}"} for index, each in enumerate(volumes)]}
