"""What gangop relies on in an API server. e2e/test_contract.py holds it to the real one."""

import itertools
from datetime import datetime, timedelta

import orjson

from gangop.kube.client import JSON_PATCH, MERGE_PATCH, STRATEGIC_PATCH, ApiError
from tests.simulator import clock

_WITHOUT_STATUS = ("gpureservations",)
_WITHOUT_GENERATION = ("configmaps", "controllerrevisions", "leases", "nodes", "services")
_APPLY = "application/apply-patch+yaml"
_MUTABLE_IN_A_POD = {"activeDeadlineSeconds", "schedulingGates", "tolerations"}
_MERGE_KEYS = {"schedulingGates": "name", "conditions": "type", "devices": "device"}


def copy(value):
    return orjson.loads(orjson.dumps(value))


def merged(old, patch, strategic):
    result = dict(old) if isinstance(old, dict) else {}
    for key, value in patch.items():
        if key.startswith("$deleteFromPrimitiveList/"):
            key = key.partition("/")[2]
            value = [each for each in result.get(key, ()) if each not in value] or None
        elif isinstance(value, dict):
            value = merged(result.get(key), value, strategic)
        elif strategic and isinstance(value, list) and (by := _MERGE_KEYS.get(key)):
            entries = {each[by]: each for each in result.get(key, ())}
            entries |= {each[by]: merged(entries.get(each[by]), each, True) for each in value}
            value = [each for each in entries.values() if "$patch" not in each] or None
        result[key] = value
        if value is None:
            del result[key]
    return result


def parse(path):
    """The plural, the namespace, the name and the subresource."""
    parts = path.split("/")[3 if path.startswith("/api/") else 4 :]
    namespace = ""
    if parts[0] == "namespaces" and len(parts) > 2:
        namespace, parts = parts[1], parts[2:]
    plural, name, subresource = [*parts, "", ""][:3]
    return plural, namespace, name, subresource


class Api:
    """Stored objects are never changed in place, so readers need no copies."""

    def __init__(self):
        self.tables, self.logs, self.version = {}, {}, 1
        self.listeners, self.dry_runs = [], []
        self.admit = lambda plural, body: None
        self.mutate = lambda plural, body: None
        """Mutating admission, which sees an update as well as a creation."""
        self.actor = "world"
        self._uids = itertools.count(1)

    def all(self, plural):
        return list(self.tables.get(plural, {}).values())

    def get(self, plural, namespace, name):
        return self.tables.get(plural, {}).get((namespace, name))

    def request(self, method, path, body=None, query=None, content_type=MERGE_PATCH):
        plural, namespace, name, subresource = parse(path)
        query = query or {}
        if method == "POST":
            return self.create(plural, body, namespace, dry="dryRun" in query)
        if not name:
            return self._list(plural, namespace, query)
        if (old := self.get(plural, namespace, name)) is None:
            if content_type == _APPLY and method == "PATCH" and not subresource:
                return self.create(plural, body, namespace)
            raise ApiError(404, "NotFound", f"{plural} {name} not found")
        if method == "GET":
            return old
        if method == "DELETE":
            wanted = (body or {}).get("preconditions", {})
            for field, word in ("uid", "UID"), ("resourceVersion", "ResourceVersion"):
                if wanted.get(field) not in (None, old["metadata"][field]):
                    raise ApiError(409, "Conflict", f"the {word} in the precondition differs")
            return self.delete(plural, old, (body or {}).get("gracePeriodSeconds"))
        if subresource and plural in _WITHOUT_STATUS:
            raise ApiError(404, "NotFound", f"{plural} have no {subresource}")
        if content_type == STRATEGIC_PATCH and path.startswith("/apis/gangop.io/"):
            raise ApiError(415, "UnsupportedMediaType", "the body was in an unknown format")
        return self._patch(plural, old, copy(body), content_type, subresource)

    def _list(self, plural, namespace, query):
        """In one page, as a server may ignore `limit`."""
        terms = [each.partition("=") for each in query.get("labelSelector", "").split(",") if each]
        only = query.get("fieldSelector", "").removeprefix("metadata.name=")
        items = [
            each
            for (where, name), each in sorted(self.tables.get(plural, {}).items())
            if namespace in ("", where) and only in ("", name)
            for labels in [each["metadata"].get("labels", {})]
            if all(labels.get(k) == value if equals else k in labels for k, equals, value in terms)
        ]
        return {"metadata": {"resourceVersion": str(self.version)}, "items": items}

    def create(self, plural, body, namespace="", dry=False):
        new = copy(body)
        meta = new["metadata"]
        meta |= {"namespace": namespace} if namespace else {}
        self.mutate(plural, new)
        self.admit(plural, new)
        if plural == "pods" and new["spec"].get("nodeName") and _gates(new):
            raise ApiError(422, "Invalid", "spec.nodeName cannot be set until all gates are gone")
        if self.get(plural, *key(new)):
            raise ApiError(409, "AlreadyExists", f"{plural} {meta['name']} already exists")
        meta["uid"] = f"uid-{next(self._uids)}"
        meta |= {} if plural in _WITHOUT_GENERATION else {"generation": 1}
        meta["creationTimestamp"] = clock.stamp()
        if plural == "pods":
            new["status"] = {"phase": "Pending"}
        elif plural not in (*_WITHOUT_STATUS, "nodes"):
            new.pop("status", None)
        if dry:
            self.dry_runs.append(new)
        return new if dry else self._store(plural, None, new)

    def _patch(self, plural, old, body, content_type, subresource):
        if content_type == JSON_PATCH:
            new = copy(old)
            for operation in body:
                *parents, last = (p.replace("~1", "/") for p in operation["path"].split("/")[1:])
                place = new
                for part in parents:
                    place = place[int(part)] if isinstance(place, list) else place.get(part)
                    if place is None:
                        raise ApiError(422, "Invalid", "the server rejected our request")
                place[last] = operation["value"]
        else:
            new = merged(old, body, content_type != MERGE_PATCH)
        if new["metadata"]["resourceVersion"] != old["metadata"]["resourceVersion"]:
            raise ApiError(409, "Conflict", "the object has been modified")
        if uid(new) != uid(old):
            raise ApiError(422, "Invalid", "metadata.uid: field is immutable")
        if subresource:
            new = old | {"status": new["status"]}
        elif plural not in _WITHOUT_STATUS:
            self.mutate(plural, new)
            new.pop("status", None)
            new |= {"status": old["status"]} if "status" in old else {}
        if field := next(_forbidden(plural, old, new), None):
            raise ApiError(422, "Invalid", f"an update may not change {field} in this way")
        return self.replace(plural, old, new)

    def change(self, plural, old, patch):
        """For the controllers, which may write any part."""
        return self.replace(plural, old, merged(old, patch, False))

    def replace(self, plural, old, new):
        if new == old:
            return old
        meta = new["metadata"] = dict(new["metadata"])
        if "generation" in meta:
            counted = ("spec", "status") if plural in _WITHOUT_STATUS else ("spec",)
            meta["generation"] += any(new.get(part) != old.get(part) for part in counted)
        if "deletionTimestamp" in meta and not _lingers(meta):
            self._store(plural, old, None)
            return new
        return self._store(plural, old, new)

    def delete(self, plural, old, grace=None):
        meta, spec = old["metadata"], old.get("spec", {})
        runs = plural == "pods" and spec.get("nodeName") and not is_finished(old)
        grace = (spec.get("terminationGracePeriodSeconds", 30) if grace is None else grace) * bool(
            runs
        )
        if grace >= meta.get("deletionGracePeriodSeconds", 1e9):
            return old
        marks = {"deletionTimestamp": clock.stamp(grace), "deletionGracePeriodSeconds": grace}
        if "deletionTimestamp" in meta:  # The shorter period runs from the first deletion.
            cut = timedelta(seconds=meta["deletionGracePeriodSeconds"] - grace)
            end = datetime.fromisoformat(meta["deletionTimestamp"]) - cut
            marks["deletionTimestamp"] = f"{end:%Y-%m-%dT%H:%M:%SZ}"
        elif "generation" in meta:
            marks["generation"] = meta["generation"] + 1
        return self.replace(plural, old, old | {"metadata": meta | marks})

    def _store(self, plural, old, new):
        self.version += 1
        latest = (new or old) | {}
        latest["metadata"] = latest["metadata"] | {"resourceVersion": str(self.version)}
        table = self.tables.setdefault(plural, {})
        table[key(latest)] = latest
        if new is None:
            del table[key(latest)]
        kind = "DELETED" if new is None else "MODIFIED" if old else "ADDED"
        self.logs.setdefault(plural, []).append((self.version, {"type": kind, "object": latest}))
        for listener in self.listeners:
            listener(plural, old, new and latest)
        return latest


def _forbidden(plural, old, new):
    """The fields that an update changes and may not."""
    before, after = (set(each["metadata"].get("finalizers", ())) for each in (old, new))
    if "deletionTimestamp" in old["metadata"] and after - before:
        yield "metadata.finalizers"
    if plural == "controllerrevisions" and new.get("data") != old.get("data"):
        yield "data"
    if plural == "pods":
        if _gates(new) - _gates(old):
            yield "spec.schedulingGates"
        free = _MUTABLE_IN_A_POD | ({"affinity"} if _gates(old) and _narrows(old, new) else set())
        earlier, later = (each["spec"].get("nodeSelector", {}).items() for each in (old, new))
        free |= {"nodeSelector"} if _gates(old) and earlier <= later else set()
        for field in sorted({*old["spec"], *new["spec"]} - free):
            if old["spec"].get(field) != new["spec"].get(field):
                yield f"spec.{field}"


def _gates(pod):
    return {gate["name"] for gate in pod["spec"].get("schedulingGates", ())}


def _narrows(old, new):
    """Whether each required term for nodes is still there, with additions only at its end."""
    before, after = (
        pod["spec"]
        .get("affinity", {})
        .get("nodeAffinity", {})
        .get("requiredDuringSchedulingIgnoredDuringExecution", {})
        .get("nodeSelectorTerms", [])
        for pod in (old, new)
    )
    return not before or (
        len(before) == len(after)
        and all(
            later.get(kind, [])[: len(entries)] == entries
            for earlier, later in zip(before, after, strict=True)
            for kind, entries in earlier.items()
        )
    )


def _lingers(meta):
    return meta.get("finalizers") or meta.get("deletionGracePeriodSeconds")


def uid(body):
    return body["metadata"]["uid"]


def key(body):
    return body["metadata"].get("namespace", ""), body["metadata"]["name"]


def is_finished(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")
