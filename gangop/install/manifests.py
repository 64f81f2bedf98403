"""Renders one set of templates in two ways: as manifests, and as a Helm chart."""

import json
from collections.abc import Callable
from importlib import metadata, resources
from typing import Any

import jinja2
import yaml

from gangop.api import crds, names
from gangop.api.schema import Json
from gangop.planning.spec.barriers import restricted

_FOLDER = resources.files("gangop") / "cli" / "templates" / "install"
_TEMPLATES = ("rbac.yaml", "operator.yaml")
Caller = Callable[..., str]


def defaults() -> Json:
    values: Json = yaml.safe_load((_FOLDER / "values.yaml").read_text())
    return values


class _Literal:
    """Every value goes in as JSON, so no text can become YAML of its own."""

    def __init__(self, values: Json) -> None:
        self._values = values

    def value(self, name: str) -> str:
        return _quoted(self._values[name])

    def when(self, name: str, caller: Caller) -> str:
        return caller() if self._values[name] else ""

    def unless(self, name: str, caller: Caller) -> str:
        return "" if self._values[name] else caller()

    def each(self, name: str, caller: Caller) -> str:
        return "".join(caller(_quoted(each)) for each in self._values[name])

    def pairs(self, name: str, caller: Caller) -> str:
        # Kubernetes would expand $(NAME) in a variable.
        found = sorted((k, str(v).replace("$", "$$")) for k, v in self._values[name].items())
        return "".join(caller(*map(_quoted, pair)) for pair in found)


class _Helm:
    def value(self, name: str) -> str:
        source = "$.Release.Namespace" if name == "namespace" else f"$.Values.{name}"
        return f"{{{{ toJson {source} }}}}"

    def when(self, name: str, caller: Caller) -> str:
        return _block(f"if $.Values.{name}", caller())

    def unless(self, name: str, caller: Caller) -> str:
        return _block(f"if not $.Values.{name}", caller())

    def each(self, name: str, caller: Caller) -> str:
        return _block(f"range $.Values.{name}", caller("{{ toString . | toJson }}"))

    def pairs(self, name: str, caller: Caller) -> str:
        text = '{{ toString $text | replace "$" "$$" | toJson }}'
        return _block(f"range $name, $text := $.Values.{name}", caller("{{ toJson $name }}", text))


def _block(opening: str, body: str) -> str:
    return f"{{{{- {opening} }}}}\n{body}{{{{- end }}}}\n"


def _quoted(value: Any) -> str:
    if json.dumps(value, ensure_ascii=False).isascii():
        return json.dumps(value)
    # JSON would escape an emoji as a surrogate pair, which YAML does not allow.
    text = yaml.safe_dump([value], default_flow_style=True, default_style='"', width=1 << 30)
    return text.strip()[1:-1]


def _render(name: str, dialect: _Literal | _Helm) -> str:
    # Helm's own {{ }} has to pass through, so these templates have other delimiters.
    delimiters = "<%", "%>", "<<", ">>"
    environment = jinja2.Environment(
        *delimiters, trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    helpers = {key: getattr(dialect, key) for key in ("value", "when", "unless", "each", "pairs")}
    template = environment.from_string((_FOLDER / f"{name}.j2").read_text())
    return template.render(helpers, restricted=json.dumps(restricted()))


def text(namespace: str, values: Json) -> str:
    dialect = _Literal(defaults() | values | {"namespace": namespace})
    meta: Json = {"name": namespace}
    if namespace == names.SYSTEM_NAMESPACE:  # Any other may have pods that this would shut out.
        meta["labels"] = {"pod-security.kubernetes.io/enforce": "restricted"}
    home = yaml.safe_dump({"apiVersion": "v1", "kind": "Namespace", "metadata": meta})
    parts = (_render(name, dialect) for name in _TEMPLATES)
    return "".join([*crds.files().values(), "---\n", home, *parts])


def objects(namespace: str, values: Json) -> list[Json]:
    return list(filter(None, yaml.load_all(text(namespace, values), yaml.CSafeLoader)))


def chart() -> dict[str, str]:
    """The files of the chart, by path."""
    version = metadata.version("gangop")
    about = {
        "apiVersion": "v2",
        "name": "gangop",
        "description": metadata.metadata("gangop")["Summary"],
        "version": version,
        "appVersion": version,
        "kubeVersion": ">=1.34.0-0",
    }
    values = (_FOLDER / "values.yaml").read_text()
    files = {"Chart.yaml": yaml.safe_dump(about), "values.yaml": values}
    files |= {f"templates/{name}": _render(name, _Helm()) for name in (*_TEMPLATES, "hook.yaml")}
    for kind in crds.KINDS:
        # As templates they are upgraded, and with this they and the workloads outlast the release.
        definition = crds.definition(kind)
        definition["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}
        files[f"templates/crd-{kind.plural}.yaml"] = json.dumps(definition, indent=1) + "\n"
    return files
