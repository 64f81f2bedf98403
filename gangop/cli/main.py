"""The command line. Each command imports what it needs, so that `--help` answers at once."""

from pathlib import Path

import click

from gangop.cli.check import check
from gangop.cli.completion import completion
from gangop.cli.convert import convert
from gangop.cli.demo import demo
from gangop.cli.explain import explain
from gangop.cli.install import install, release_holders, uninstall
from gangop.cli.options import KubectlGroup
from gangop.cli.queue import queue
from gangop.cli.rollout import rollout
from gangop.cli.run import run
from gangop.cli.sandbox import sandbox
from gangop.cli.status import status
from gangop.cli.suspension import resume, suspend
from gangop.cli.timeline import timeline

_FOLDER = click.Path(exists=True, file_okay=False, writable=True, path_type=Path)


@click.group(
    cls=KubectlGroup, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(package_name="gangop")
def main() -> None:
    """Starts the pods of multi-node GPU workloads all together or not at all."""


@main.command()
@click.option("--output", type=_FOLDER, help="Write one file for each into this folder instead.")
def crds(output: Path | None) -> None:
    """Print the CustomResourceDefinitions, for `kubectl apply -f -`."""
    from gangop.api.crds import files

    for name, text in files().items():
        if output:
            (output / name).write_text(text)
        else:
            click.echo(text, nl=False)


@main.command()
@click.option(
    "--registry",
    type=_FOLDER,
    default="/var/lib/kubelet/plugins_registry",
    envvar="GANGOP_REGISTRY",
    show_envvar=True,
    help="The kubelet's folder for plugins, at the path that it has on the node.",
)
def node_plugin(registry: Path) -> None:
    """Answer the kubelet for gangop's virtual device. Run it on each node, for bindTogether."""
    import signal

    from gangop.operator.devices.node_plugin import serving

    stops = {signal.SIGTERM, signal.SIGINT}
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    try:
        with serving(registry):
            signal.sigwait(stops)
    except (RuntimeError, OSError) as error:
        raise click.ClickException(f"Cannot listen in {registry}: {error}") from error


_FOR_SETS = check, convert, status, queue, explain, timeline, rollout, suspend, resume
_FOR_THE_OPERATOR = run, install, uninstall, release_holders
for _command in (*_FOR_SETS, *_FOR_THE_OPERATOR, sandbox, demo, completion):
    main.add_command(_command)
