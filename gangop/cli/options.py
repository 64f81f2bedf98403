"""kubectl's flags and habits, for every command that talks to a cluster."""

import contextlib
import functools
import json
import os
import shlex
import sys
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from gangop.kube.client import Client

T = TypeVar("T")
Command = Callable[..., None]
Decorator = Callable[[Command], Command]

CONNECT_SECONDS = 10
COMPLETION_SECONDS = 3
# Exit codes, beside click's 1 for a failure and 2 for wrong usage.
WAITING = 3
INTERRUPTED = 130

output_option = click.option(
    "-o", "--output", type=click.Choice(["json", "yaml"]), help="Print data, for programs."
)
kubeconfig_option = click.option("--kubeconfig", help="Defaults to KUBECONFIG, or ~/.kube/config.")
context_option = click.option("--context", help="Defaults to the kubeconfig's current context.")
all_namespaces_option = click.option(
    "-A", "--all-namespaces", is_flag=True, help="Look in every namespace."
)


@contextlib.contextmanager
def plain_errors(version: str = "kubectl version") -> Iterator[None]:
    """No traceback for a user's mistake, or for a cluster that is down."""
    from gangop.kube.client import ApiError
    from gangop.kube.credentials import CredentialsError
    from gangop.terminal import clean

    try:
        yield
    except ApiError as error:
        remedy = f" Check the cluster with `{version}`." if error.transient else ""
        raise click.ClickException(f"{clean(error.message).rstrip('. ')}.{remedy}") from error
    except BrokenPipeError:
        raise  # click ends quietly on this one.
    except (CredentialsError, OSError) as error:
        raise click.ClickException(str(error)) from error


@dataclass(frozen=True)
class Target:
    kubeconfig: str | None = None
    context: str | None = None
    namespace: str | None = None
    operator_namespace: str | None = None

    @property
    def flags(self) -> tuple[str, ...]:
        """For a command that is to reach the same cluster."""
        given = {"kubeconfig": self.kubeconfig, "context": self.context}
        return tuple(f"--{flag}={value}" for flag, value in given.items() if value)

    def command(self, *words: str) -> str:
        return shlex.join([*words, *self.flags])

    def run(self, job: "Callable[[Client, str], Awaitable[T]]") -> T:
        """The job gets a client that has had an answer, and the namespace to work in."""
        import asyncio

        from gangop.kube.client import ApiError, Client
        from gangop.kube.credentials import Credentials

        async def connected() -> T:
            credentials = Credentials(self.kubeconfig, self.context)
            async with Client(credentials) as client:
                try:
                    await asyncio.wait_for(client.request("GET", "/version"), CONNECT_SECONDS)
                except TimeoutError as error:
                    raise ApiError.unanswered(error) from error
                return await job(client, self.namespace or credentials.namespace)

        with plain_errors(self.command("kubectl", "version")):
            try:
                return asyncio.run(connected())
            except KeyboardInterrupt:
                raise click.exceptions.Exit(INTERRUPTED) from None


def live_names(context: click.Context, api_version: str, plural: str, start: str) -> list[str]:
    """For completion, which must neither hang nor print an error into the user's line."""
    import asyncio

    from gangop.kube.client import Client
    from gangop.kube.credentials import Credentials
    from gangop.kube.resources import Resource

    given = context.params
    resource = Resource(api_version, "", plural, namespaced=plural != "namespaces")

    async def names() -> list[str]:
        credentials = Credentials(given.get("kubeconfig"), given.get("context"), quiet=True)
        async with asyncio.timeout(COMPLETION_SECONDS), Client(credentials) as client:
            found = await client.items(resource, given.get("namespace") or credentials.namespace)
            return [each["metadata"]["name"] for each in found]

    try:
        with plain_errors():
            return [name for name in asyncio.run(names()) if name.startswith(start)]
    except click.ClickException:
        return []


class KubectlGroup(click.Group):
    """Takes kubectl's flags before the subcommand too, and hands them on to it."""

    _WITH_VALUE = ("-n", "--namespace", "--context", "--kubeconfig", "-o", "--output")
    _JOINED = ("-n", "-o", "--namespace=", "--context=", "--kubeconfig=", "--output=")
    _SWITCHES = ("-A", "--all-namespaces")

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = 0
        known = self._JOINED + self._WITH_VALUE
        while end < len(args) and (args[end] in self._SWITCHES or args[end].startswith(known)):
            end += 2 if args[end] in self._WITH_VALUE else 1
        if end > len(args) and not ctx.resilient_parsing:
            raise click.UsageError(f"Option {args[-1]!r} requires an argument.", ctx)
        flags, rest = args[:end], args[end:]
        if rest and not rest[0].startswith("-"):
            rest[1:1] = flags
        return super().parse_args(ctx, rest)


def cluster_options(command: Command) -> Command:
    """Passes them to the command as `target`."""

    @click.option(
        "-n",
        "--namespace",
        help="Defaults to that of the context.",
        shell_complete=lambda context, _, start: live_names(context, "v1", "namespaces", start),
    )
    @context_option
    @kubeconfig_option
    @functools.wraps(command)
    def wrapped(**given: Any) -> None:
        target = Target(given.pop("kubeconfig"), given.pop("context"), given.pop("namespace"))
        command(target=target, **given)

    return wrapped


def operator_options(command: Command) -> Command:
    """The cluster's options, for a command that also asks whether the operator runs."""

    @cluster_options
    @click.option(
        "--operator-namespace",
        envvar="GANGOP_OPERATOR_NAMESPACE",
        show_envvar=True,
        help="Where the operator keeps its Lease. Defaults to where it is installed.",
    )
    @functools.wraps(command)
    def wrapped(target: Target, operator_namespace: str | None, **others: Any) -> None:
        command(target=replace(target, operator_namespace=operator_namespace), **others)

    return wrapped


def duration(_context: object, _option: object, value: str) -> timedelta:
    from gangop.api.units import parse_duration

    try:
        return parse_duration(value)
    except ValueError as error:
        raise click.BadParameter(f"{value!r} {error}.") from error


def emit(data: object, output: str) -> None:
    if output == "json":
        click.echo(json.dumps(data, indent=2))
    else:
        import yaml

        click.echo(yaml.safe_dump(data, sort_keys=False), nl=False)


def has_colour() -> bool:
    refused = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return sys.stdout.isatty() and not refused


def styled(text: str, **style: Any) -> str:
    return click.style(text, **style) if has_colour() else text
