"""`gangop convert`."""

import click

from gangop.cli import files
from gangop.cli.options import emit, output_option


@click.command()
@files.file_options
@click.option(
    "--keep-env/--no-keep-env",
    default=True,
    help="Define the GROVE_* or LWS_* variables, for images that read them. On by default.",
)
@click.option(
    "--accept-new-names",
    is_flag=True,
    help="Nothing relies on the pods' old hostnames and labels: make no Services for them, and do "
    "not warn.",
)
@click.option("--strict", is_flag=True, help="Fail, and print nothing, if there is a warning.")
@output_option
def convert(
    filenames: tuple[str, ...],
    recursive: bool,
    keep_env: bool,
    accept_new_names: bool,
    strict: bool,
    output: str | None,
) -> None:
    """Print the gangop form of other controllers' workloads.

    It knows Grove, LeaderWorkerSet, DisaggregatedSet, JobSet and PyTorchJob. Other objects pass
    through. Whatever cannot carry over is named on stderr. Needs no cluster.
    """
    from gangop.manifests import conversion, scalars
    from gangop.manifests.documents import has_errors

    documents, findings = files.load(filenames, recursive)
    bodies, remarks = conversion.convert(
        documents, keep_env=keep_env, accept_new_names=accept_new_names
    )
    findings += remarks
    files.show(findings)
    # Nothing is printed then, so that a pipe to kubectl cannot apply a part of the whole.
    if has_errors(findings) or (strict and any(f.severity == "warning" for f in findings)):
        raise SystemExit(1)
    if output == "json":
        emit({"apiVersion": "v1", "kind": "List", "items": bodies}, output)
    else:
        click.echo(scalars.dump(bodies).encode(), nl=False)
