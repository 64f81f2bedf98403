"""`gangop check`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from gangop.cli import files
from gangop.cli.options import Target, emit, operator_options, output_option, styled

if TYPE_CHECKING:
    from gangop.api.podcliqueset import ComputeDomainMode
    from gangop.check.report import GangReport, Report, SetReport
    from gangop.kube.client import Client

MOST_GANGS_SHOWN = 20
# By fit: the words for a gang, the words for a set, and their colour.
_FITS = {
    "Never": ("never", "cannot start", "red"),
    "NotNow": ("not now", "does not fit now", "yellow"),
    "Unknown": ("unknown", "is valid", None),
    "WhenEmpty": ("when empty", "fits the nodes when they are empty", "green"),
    "Now": ("now", "fits now", "green"),
}


@click.command()
@files.file_options
@click.option("--offline", is_flag=True, help="Ask no cluster.")
@click.option(
    "--compute-domain-mode",
    type=click.Choice(["Auto", "Blocking", "NonBlocking"]),
    default="Auto",
    envvar="GANGOP_COMPUTE_DOMAIN_MODE",
    show_envvar=True,
    help="As the operator has it. Auto asks the cluster, and with no answer assumes Blocking.",
)
@output_option
@operator_options
def check(
    target: Target,
    filenames: tuple[str, ...],
    recursive: bool,
    offline: bool,
    compute_domain_mode: "ComputeDomainMode",
    output: str | None,
) -> None:
    """Validate manifests, print their gangs, and find deadlocks. Writes nothing.

    With a cluster, also say whether they fit now. Exits with 1 for an error or a deadlock, and
    with 3 if a valid set would have to wait for capacity.
    """
    from gangop.check.checker import Checker
    from gangop.cli import driver_mode
    from gangop.planning.model.snapshot import Config

    documents, findings = files.load(filenames, recursive)
    checker = Checker(documents, findings, Config(compute_domain_mode=compute_domain_mode))
    namespace = target.namespace or "default"

    async def against(client: "Client", namespace: str) -> "Report":
        driver = await driver_mode.read(client, target.operator_namespace)
        config = Config(compute_domain_mode=compute_domain_mode, driver=driver)
        return await Checker(documents, findings, config).against(client, namespace)

    if offline or not checker.has_sets:
        report = checker.offline(namespace, "")
    else:
        try:
            report = target.run(against)
        except click.ClickException as error:
            if target.kubeconfig or target.context:  # Whoever names a cluster wants its answer.
                raise
            report = checker.offline(namespace, error.message[:1].upper() + error.message[1:])
    if output:
        emit(report.to_json(), output)
    else:
        _print(report)
    raise SystemExit(report.exit_code)


def _print(report: "Report") -> None:
    for owner in report.sets:
        click.echo("\n".join(_lines(owner)) + "\n")
    files.show(report.findings)
    if not report.sets and not report.exit_code:
        click.echo("Valid.")


def _lines(owner: "SetReport") -> Iterator[str]:
    from gangop.cli import drawing
    from gangop.reports.words import counted

    _, fit, colour = _FITS[owner.fit]
    gangs, pods = len(owner.gangs), sum(gang.pods for gang in owner.gangs)
    title = f"PodCliqueSet {owner.namespace}/{owner.document.name}"
    yield f"{title} {styled(fit, fg=colour)}: {counted(gangs, 'gang')}, {counted(pods, 'pod')}"
    # Gangs in trouble are never the ones that are left out.
    chosen = sorted(owner.gangs, key=lambda gang: gang.fit != owner.fit)[:MOST_GANGS_SHOWN]
    names = {gang.name for gang in chosen}
    rows = [_row(gang) for gang in owner.gangs if gang.name in names]
    if rows:
        header = "GANG", "TYPE", "MIN", "PODS", "FITS", "CLIQUES"
        yield from (f"  {line}" for line in drawing.table([header, *rows]))
    if gangs > len(rows):
        yield f"  And {gangs - len(rows)} more. -o yaml lists them all."


def _row(gang: "GangReport") -> tuple[str, ...]:
    sizes: dict[str, list[int]] = {}
    for clique in gang.spec.cliques:
        sizes.setdefault(clique.name, []).append(clique.replicas)
    times = {name: f"{len(each)}x" if len(each) > 1 else "" for name, each in sizes.items()}
    cliques = ", ".join(f"{name} {times[name]}{each[0]}" for name, each in sizes.items())
    kind = "scaled" if gang.spec.base_gang else "base"
    return gang.name, kind, str(gang.minimum), str(gang.pods), _FITS[gang.fit][0], cliques
