"""`gangop install`, `gangop uninstall` and `gangop release-holders`."""

import json
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from gangop.api.names import SYSTEM_NAMESPACE
from gangop.cli import install_env
from gangop.cli.options import Target, context_option, kubeconfig_option, plain_errors
from gangop.cli.run import namespaces

if TYPE_CHECKING:
    from gangop.kube.client import Client


def _namespace(context: object, option: object, value: str) -> str:
    if namespaces(context, option, (value,)) != (value,):
        raise click.BadParameter(f"{value!r} is not the name of a namespace.")
    return value


_namespace_option = click.option(
    "-n", "--namespace", default=SYSTEM_NAMESPACE, callback=_namespace, help="The operator's own."
)


def _values(given: dict[str, Any], installed: dict[str, Any]) -> dict[str, Any]:
    """The options, over what is installed, over the defaults."""
    from gangop.install import manifests

    options = {
        "image": given["image"] or None,
        "imagePullSecrets": [{"name": name} for name in given["image_pull_secret"]] or None,
        "replicas": given["replicas"],
        "nodeRequests": given["node_requests"],
        "watchNamespaces": list(given["watch_namespace"]) or None,
    }
    defaults = manifests.defaults()
    chosen = {key: value for key, value in options.items() if value is not None}
    values = defaults | installed | chosen
    values["env"] = {k: v for k, v in (values["env"] | given["env"]).items() if v is not None}
    inherited = sorted(values["env"].keys() - given["env"].keys())
    if words := install_env.objection(values["env"], values["replicas"]):
        if any(name in words for name in inherited):
            words += " It is in the installed Deployment, from which --env NAME- removes it."
        raise click.BadParameter(words, click.get_current_context(), param_hint="'--env'")
    kept = [
        f"{key} {json.dumps(value)}"
        for key, value in installed.items()
        if key not in (*chosen, "env") and value != defaults[key]
    ]
    # Only the names of variables are printed, as a value may be a collector's token.
    if kept := kept + [f"env {name}" for name in inherited]:
        click.echo(f"Kept as installed: {', '.join(kept)}.", err=True)
    if "image" not in chosen and values["image"] == defaults["image"]:
        warning = f"Warning: {values['image']} is not published. Build it, or pass --image."
        click.echo(warning, err=True)
    return values


def _write_chart(folder: Path) -> None:
    from gangop.install import manifests

    context = click.get_current_context()
    sources = (context.get_parameter_source(name) for name in context.params if name != "chart")
    if ParameterSource.COMMANDLINE in sources:
        words = "--chart takes no other option: give Helm the values and the namespace."
        raise click.UsageError(words)
    with plain_errors():
        for name, text in manifests.chart().items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)


def _follow(target: Target, lines: "Callable[[Client], AsyncIterator[str]]") -> None:
    from gangop.install.cluster import InstallError

    async def echo(client: "Client", _: str) -> None:
        async for line in lines(client):
            click.echo(line)

    try:
        target.run(echo)
    except InstallError as error:
        raise click.ClickException(str(error)) from error


@click.command()
@click.option(
    "--image", help="The operator's image. None is published: see docs/reference/install.md."
)
@click.option("--image-pull-secret", multiple=True, help="A Secret for pulling it.")
@click.option("--replicas", type=click.IntRange(0, 9), help="One leads. A new install has 2.")
@click.option(
    "--watch-namespace",
    multiple=True,
    callback=namespaces,
    help="Act, and have the right to write, only in this namespace. It can be repeated.",
)
@click.option(
    "--node-requests",
    type=bool,
    help="Whether gangop asks node autoscalers for nodes, and has the right to. By default, yes.",
)
@click.option(
    "--env",
    multiple=True,
    metavar="NAME=VALUE",
    callback=install_env.parse,
    help="A setting of `gangop run`, or of OpenTelemetry. It can be repeated. NAME- removes one.",
)
@click.option("--apply", is_flag=True, help="Apply the manifests, in place of printing them.")
@click.option("--reset-values", is_flag=True, help="Keep no value of an earlier install.")
@click.option(
    "--chart",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write a Helm chart into this folder instead.",
)
@_namespace_option
@context_option
@kubeconfig_option
def install(
    apply: bool, reset_values: bool, chart: Path | None, namespace: str, **given: Any
) -> None:
    """Print or apply the CRDs, the roles and the operator's Deployment.

    --apply keeps the values of an earlier install, except those that are given.
    """
    from gangop.install import manifests

    if chart:
        _write_chart(chart)
        return
    if not apply:
        click.echo(manifests.text(namespace, _values(given, {})), nl=False)
        return
    from gangop.install import cluster, installed

    async def lines(client: "Client") -> AsyncIterator[str]:
        earlier = {} if reset_values else await installed.values(client, namespace)
        objects = manifests.objects(namespace, _values(given, earlier))
        async for line in cluster.apply(client, namespace, objects):
            yield line

    _follow(Target(given["kubeconfig"], given["context"]), lines)


@click.command()
@click.option(
    "--delete-workloads",
    is_flag=True,
    help="Delete the CRDs too, and with them every PodCliqueSet and its pods.",
)
@click.option("--yes", is_flag=True, help="Do not ask before that.")
@_namespace_option
@context_option
@kubeconfig_option
def uninstall(delete_workloads: bool, yes: bool, namespace: str, **access: str | None) -> None:
    """Remove the operator and its roles. Workloads keep running."""
    from gangop.install import cluster

    if delete_workloads and not yes:
        click.confirm("Delete every PodCliqueSet of the cluster, with its pods?", abort=True)
    _follow(Target(**access), lambda client: cluster.uninstall(client, namespace, delete_workloads))
    kept = "" if delete_workloads else ", as do the CRDs and all workloads"
    click.echo(f"gangop is not installed. The namespace {namespace} stays{kept}.")


@click.command()
@kubeconfig_option
@context_option
@click.option(
    "-n",
    "--namespace",
    multiple=True,
    callback=namespaces,
    help="Only in this namespace. It can be repeated. Defaults to all.",
)
def release_holders(namespace: tuple[str, ...], **access: str | None) -> None:
    """Take gangop's finalizer off the holders, once no operator is left.

    It also withdraws gangop's requests for nodes.
    """
    from gangop.install.cluster import withdraw_node_requests
    from gangop.operator.reconcile.finalizers import drop_all

    async def job(client: "Client", _: str) -> int:
        count = sum([await drop_all(client, each) for each in namespace or ("",)])
        for each in namespace or ("",):
            async for line in withdraw_node_requests(client, each):
                click.echo(line)
        return count

    click.echo(f"Took the finalizer off {Target(**access).run(job)} holders.")
